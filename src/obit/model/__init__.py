"""Typed data that checks its fields, and the ways it is written. Imports nothing else of obit's."""
