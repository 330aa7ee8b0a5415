import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)
    # The ranks talk through shared memory alone, and open no port.
    monkeypatch.setenv("UCX_TLS", "self,sm")


def built_with(compiler, folders):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    program = folders.mktemp("mpi") / "program"
    subprocess.run([compiler, Path(__file__).with_name("program.c"), "-o", program], check=True)
    return os.fspath(program)


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    return built_with("mpicc.mpich", tmp_path_factory)


@pytest.fixture(scope="session")
def open_mpi_program(tmp_path_factory):
    return built_with("mpicc.openmpi", tmp_path_factory)
