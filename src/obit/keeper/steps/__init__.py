"""Runs a job's steps, each as a leader with its tree."""
