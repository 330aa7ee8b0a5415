"""The engine that runs attempts on this machine.

In the daemon:    engine, worker_link, report, journal_recovery, resumer
In its children:  zygote, worker, rescuer
In both:          messages
"""
