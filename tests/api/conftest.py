import runpy

from harness import ROOT

_QUEUE_FIXTURES = runpy.run_path(str(ROOT / "tests/queue/conftest.py"))
make_queue, queue = _QUEUE_FIXTURES["make_queue"], _QUEUE_FIXTURES["queue"]
