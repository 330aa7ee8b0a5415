"""Sweeps: arrays whose tasks have named values, from a grid or from a CSV file's rows."""
