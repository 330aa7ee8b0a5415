"""Slurm: its commands."""
