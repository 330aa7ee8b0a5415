import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

# Under nohup or `&` these are inherited as ignored, and obit would rightly leave them so.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """Every test works in a folder of its own, and never sees the user's queue or job."""
    for name in [name for name in os.environ if name.startswith("OBIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OBIT_HOME", str(tmp_path / "obit-home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
