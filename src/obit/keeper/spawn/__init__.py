"""Starts the job's processes and obit's helpers, and reaps them."""
