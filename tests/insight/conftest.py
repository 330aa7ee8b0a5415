import runpy

import pytest

from harness import ROOT

_QUEUE_FIXTURES = runpy.run_path(str(ROOT / "tests/queue/conftest.py"))
make_queue, queue = _QUEUE_FIXTURES["make_queue"], _QUEUE_FIXTURES["queue"]


@pytest.fixture(autouse=True)
def actors_end_with_the_test(tmp_path):
    yield
    (tmp_path / "over").touch()
