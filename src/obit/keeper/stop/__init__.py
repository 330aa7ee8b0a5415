"""Finds a job's processes, signals each once, and kills what is left when the grace ends."""
