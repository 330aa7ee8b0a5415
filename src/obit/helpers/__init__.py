"""Names by which running keepers start their helpers."""
