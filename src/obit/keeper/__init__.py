"""The process that is a job's parent: it spawns, signals, reaps, enforces and journals.

main.py is the process, attempt.py joins the parts of one attempt, and each folder is one part.
"""
