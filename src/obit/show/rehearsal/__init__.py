"""`obit rehearse`: what a stop would do to each process, and what to change."""
