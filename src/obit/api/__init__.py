"""The Python API. Its public names are exported by the obit package."""
