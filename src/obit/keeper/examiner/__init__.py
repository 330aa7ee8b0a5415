"""The keeper's end of the helper that finds a cause: see link.py."""
