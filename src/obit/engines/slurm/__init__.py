"""Slurm. docs/slurm.md says what it does, and docs/internals.md how.

In the daemon:  engine, batch, liaison, controller, request, verdict
On a node:      node, spread, attendant, allocation, link, step
In both:        spool, commands
"""
