import json
from pathlib import Path

import pytest

from obit.formats import read_job_file

from harness import obit


def save(text, name):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


@pytest.fixture
def read():
    """A text's JobFile. The file's name says nothing of its dialect."""
    return lambda text, **options: read_job_file(save(text, "job"), **options)


@pytest.fixture
def job(read):
    def only_job(text, **options):
        (spec,) = read(text, **options).jobs
        return spec

    return only_job


@pytest.fixture
def check():
    def checked(text):
        result = obit("check", save(text, "job"), "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return checked


@pytest.fixture
def run():
    return lambda text, *words, **options: obit(
        "run", "--file", save(text, "job"), *words, **options
    )
