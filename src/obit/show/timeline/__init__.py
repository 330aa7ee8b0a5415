"""A report as bars on a time axis, drawn as text or as HTML."""
