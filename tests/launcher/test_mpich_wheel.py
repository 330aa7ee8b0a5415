"""A current MPICH, which speaks PMIx too. .ci/clients installs it."""

import sys
from importlib.metadata import distributions

import pytest

from harness import obit
from stage import needs


@needs("ompi_info")
@pytest.mark.skipif(not any(distributions(name="mpich")), reason="needs MPICH's wheel")
def test_its_ranks_meet_where_open_mpi_is_installed_too(monkeypatch):
    monkeypatch.setenv("UCX_TLS", "self,sm")
    monkeypatch.setenv("FI_PROVIDER", "shm")
    rank = "from mpi4py.MPI import *; print(f'{get_vendor()[0]}:{COMM_WORLD.allreduce(1)} ')"
    done = obit("mpiexec", "-n", 2, sys.executable, "-c", rank)
    assert done.stdout.split() == ["MPICH:2"] * 2, done.stderr
