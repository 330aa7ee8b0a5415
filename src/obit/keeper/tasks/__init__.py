"""The task manager: processes that the keeper starts for a client, such as MPI ranks."""
