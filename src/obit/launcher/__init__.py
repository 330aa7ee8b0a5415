"""The launcher behind `obit mpiexec` and `srun`: a client of the keeper's task manager."""
