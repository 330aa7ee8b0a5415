"""A home folder that machines share. Each Python is told that it is NFS, and on which host."""

import fcntl
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from obit.linux import mounts
from obit.queue.history import History
from obit.queue.home import Home

PRETEND = """
import os
from obit.linux import mounts
mounts.MOUNTINFO = os.environ["TEST_MOUNTINFO"]
real = os.uname()
os.uname = lambda: os.uname_result((real[0], os.environ["TEST_HOST"], *real[2:]))
"""


@pytest.fixture
def usual(tmp_path, monkeypatch):
    monkeypatch.delenv("OBIT_HOME")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "our home/state"))
    return tmp_path / "our home/state/obit"


@pytest.fixture
def log_in(usual, tmp_path, monkeypatch):
    point = str(tmp_path.resolve() / "our home").replace(" ", "\\040")
    lines = [("/", "ext4"), (point, "autofs"), (point, "nfs4"), (point + "/local", "tmpfs")]
    Path("mountinfo").write_text("".join(f"9 1 0:3 / {at} rw - {fs} x rw\n" for at, fs in lines))
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(PRETEND)
    real = os.uname()

    def log_in(host):
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        monkeypatch.setenv("TEST_MOUNTINFO", str(tmp_path / "mountinfo"))
        monkeypatch.setenv("TEST_HOST", host)
        monkeypatch.setattr(mounts, "MOUNTINFO", str(tmp_path / "mountinfo"))
        monkeypatch.setattr(os, "uname", lambda: os.uname_result((real[0], host, *real[2:])))

    return log_in


def journal_mode(queue):
    with closing(sqlite3.connect(queue.home / "queue.db")) as db:
        return db.execute("PRAGMA journal_mode").fetchone()[0]


def test_the_deepest_and_latest_mount_decides(log_in):
    log_in("a")
    paths = ("our home/not yet made", "our home/local/x", "our homework")
    assert list(map(mounts.is_on_network, paths)) == [True, False, False]


def test_each_machine_has_its_own_queue_and_unit_without_wal(usual, log_in, make_queue):
    usual.mkdir(parents=True)
    (usual / "config.toml").write_text("cpus = 7\n")
    for host in ("a", "b"):
        log_in(host)
        queue = make_queue()
        assert queue.ending(queue.shell("true"))["id"] == "1"
        assert (queue.home, journal_mode(queue)) == (usual / "machines" / host, "delete")
        assert queue.client.status()["capacity"]["cpus"] == 7
    assert "\nConditionHost=b\n" in queue.do("daemon", "unit")
    assert "network file system" in queue.do("doctor")
    queue.ending(queue.shell("true"))
    half_read = History(queue.client.home).attempts()
    next(half_read)
    assert queue.ending(queue.shell("true"))["state"] == "succeeded"
    assert [attempt.job for attempt in half_read] == [2, 3]


def test_an_existing_queue_stays_where_it_is_for_its_machine(usual, log_in, make_queue):
    queue = make_queue()
    id = queue.gated("old")
    queue.started("old")
    assert (queue.home, journal_mode(queue)) == (usual, "wal")
    queue.kill(queue.daemon())
    with open(queue.client.home.daemon_lock) as lock:  # as its daemon looks from another machine
        fcntl.flock(lock, fcntl.LOCK_EX)
        log_in("b")
        assert Home().path == str(usual / "machines/b")
    log_in("a")
    queue.open("old")
    queue.do("wait", id)
    assert journal_mode(queue) == "delete"
    queue.do("daemon", "stop")
    log_in("b")
    assert Home().path == str(usual / "machines/b")
