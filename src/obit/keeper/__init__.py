"""The process that is a job's parent: it spawns, signals, reaps, enforces and journals."""
