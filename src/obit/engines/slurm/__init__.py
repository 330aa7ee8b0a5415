"""The engine that runs attempts on a Slurm cluster. See docs/slurm.md and docs/queue-internals.md.

In the daemon:  engine, batch, poller, controller, request, verdict
On a node:      node, node_runner, spread, allocation, keeper_link, step, step_cascade
In both:        spool, commands
"""
