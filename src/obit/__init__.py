"""Run a batch job, stop its whole process tree properly, and say why it ended."""

__version__ = "0.1.0"
