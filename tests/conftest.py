import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

# Under nohup, `&` or perf these are inherited as ignored, and obit would rightly leave them so.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_configure(config):
    words = "it kills a keeper or a node, or damages the queue's files, so a job may be lost"
    config.addinivalue_line("markers", f"destructive: {words}")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """Every test works in a folder of its own, and never sees the user's queue or job."""
    for name in [name for name in os.environ if name.startswith("OBIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OBIT_HOME", str(tmp_path / "obit-home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def actors_end_with_the_test(tmp_path):
    yield
    (tmp_path / "over").touch()


@pytest.fixture(autouse=True)
def daemon_faults(request, private_folders, tmp_path):
    """Every test fails by a traceback in a queue's daemon.log. Unless it is marked `destructive`,
    it fails by a lost job too, even one that was retried or cleaned, and by a report of damage.
    """

    def faults(destructive=False):
        homes = {Path(os.environ.get("OBIT_HOME", tmp_path)), *tmp_path.glob("*/")}
        sought = {"daemon.log*": "Traceback"}
        if not destructive:
            sought = {"daemon.log*": r"Traceback|job \S+ is lost", "damage.log": "."}
        logs = [(log, sought[name]) for name in sought for home in homes for log in home.glob(name)]
        found = (re.search(f"(?s)({words}).*", log.read_text("latin-1")) for log, words in logs)
        return [match[0][:4000] for match in found if match]

    yield faults
    found = faults(request.node.get_closest_marker("destructive") is not None)
    assert not found, found[0]
