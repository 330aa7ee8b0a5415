import pytest

from guest import USER, Guest, can_be_built

# It notes each signal, takes 4 s to save at SIGTERM, and goes on from what it saved.
TRAINER = """
import os, signal, sys, time
name = sys.argv[1]
def note(words):
    with open(name, "a") as file:
        print(words, file=file, flush=True)
        os.fsync(file.fileno())
def stop(number, _):
    note(signal.Signals(number).name)
    time.sleep(4)
    note("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, stop)
signal.signal(signal.SIGHUP, stop)
note("attempt " + os.environ["OBIT_ATTEMPT"])
for _ in range(3000):
    if os.path.exists("finish"):
        break
    time.sleep(0.2)
"""
# The kernel fills each mapping itself, which spares an emulated machine minutes of thrashing.
HOG = """
import mmap
held = [mmap.mmap(-1, 600 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) for _ in range(4)]
"""
# `sh scoped SCRIPT OPTION...` is obit run, begun again until the job has a cgroup in a scope. An
# emulated manager may answer more slowly than obit will wait, above all just after it has started.
SCOPED = """
script="grep -q 'obit-.*scope/obit-' /proc/self/cgroup || exit 99; $1"
shift
while obit run "$@" -- sh -c "$script"; [ $? = 99 ]; do rm -f "$XDG_RUNTIME_DIR/obit-no-scope"; done
"""


def pytest_configure(config):
    config.addinivalue_line("markers", "short: CI runs it")


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    if not can_be_built():
        pytest.skip("needs root, QEMU and mmdebstrap")
    with Guest(tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture
def guest(booted):
    """With a user who is logged out, has no linger, and has only the workloads in their home."""
    files = {"train.py": TRAINER, "hog.py": HOG, "scoped": SCOPED}
    booted.ssh("".join(f"cat >{name} <<'END'{text}END\n" for name, text in files.items()) + "sync")
    yield booted
    log = booted.ssh("touch finish; cat .local/state/obit/daemon.log", check=False)
    log += booted.ssh(
        f"journalctl -q _UID=$(id -u {USER}); loginctl disable-linger {USER};"
        f" systemctl stop user-$(id -u {USER}).slice; find /home/{USER} -mindepth 1 -delete",
        user="root",
    )
    assert "Traceback" not in log, log
