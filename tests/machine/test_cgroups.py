"""An ordinary user's jobs each get a cgroup, with nothing to type."""

import json

import pytest

from guest import USER

HOG = "sh -c 'python3 hog.py | cat'"
WITH_AND_WITHOUT_UNIT = pytest.mark.parametrize("set_up", ["true", "obit daemon install"])


@pytest.mark.short
def test_the_kernel_holds_the_memory_of_a_job_in_the_foreground(guest):
    guest.ssh("sh scoped 'python3 hog.py | cat' --memory 100M --report r.json")
    report = json.loads(guest.ssh("cat r.json"))
    assert (report["reason"], report["enforcement"]) == ("memory-limit", "cgroup")
    assert report["usage"]["peak_memory"] <= 101 << 20


@WITH_AND_WITHOUT_UNIT
def test_each_queued_job_has_a_scope_of_its_own_and_is_held_by_the_kernel(guest, set_up):
    where = "sh -c 'cat /proc/self/cgroup; touch $0; until [ -e a -a -e b ]; do sleep .1; done'"
    guest.ssh(f"{set_up}; obit submit -- {where} a; obit submit -- {where} b; obit wait 1 2")
    scopes = {line.rpartition("/")[0] for line in guest.ssh("obit logs 1; obit logs 2").split()}
    assert [scope.endswith(".scope") and "/obit-" in scope for scope in scopes] == [True, True]
    guest.ssh(f"obit wait $(obit submit --memory 100M -- {HOG})", check=False)
    report = json.loads(guest.ssh("obit why 3 --json"))
    assert (report["reason"], report["enforcement"]) == ("memory-limit", "cgroup")
    assert json.loads(guest.ssh("obit doctor --json"))["enforcement"] == "cgroup"


def test_a_job_stays_under_the_limit_that_obit_was_started_under(guest):
    inside = guest.ssh(
        "systemd-run -q --user --scope -p MemoryMax=300M obit run cat /proc/self/cgroup"
    )
    assert "/run-" in inside


def test_a_job_in_a_job_stays_in_its_cgroup(guest):
    script = "cat /proc/self/cgroup; obit run cat /proc/self/cgroup"
    outer, inner = guest.ssh(f"obit run sh -c '{script}'").split()
    assert inner.startswith(outer)


def test_stopping_a_job_s_scope_is_an_orderly_stop(guest):
    guest.ssh(
        "obit submit -- sh -c 'python3 train.py a | cat'; until [ -e a ]; do sleep .2; done;"
        " systemctl --user stop 'obit-*.scope'; obit wait 1 || true"
    )
    assert guest.ssh("cat a").splitlines() == ["attempt 1", "SIGTERM", "saved"]
    assert json.loads(guest.ssh("obit why 1 --json"))["reason"] == "stop-requested"


def test_without_a_bus_a_job_is_sampled_and_the_doctor_says_why(guest):
    no_bus = "export XDG_RUNTIME_DIR=$HOME;"
    report = guest.ssh(f"{no_bus} obit run --memory 1G --report - true 2>&1")
    assert json.loads(report)["enforcement"] == "proc"
    assert f"cannot use the bus at /home/{USER}/bus" in guest.ssh(f"{no_bus} obit doctor")


def test_a_bus_that_hangs_is_waited_for_once_and_the_doctor_names_it(guest):
    script = """
import os, socket, subprocess
os.environ["XDG_RUNTIME_DIR"] = os.getcwd()
bus = socket.socket(socket.AF_UNIX)
bus.bind("bus"), bus.listen(), bus.setblocking(False)
for _ in range(3):
    subprocess.run(["obit", "run", "true"], check=True)
bus.accept()
try:
    bus.accept()
except BlockingIOError:
    subprocess.run(["obit", "doctor"])
"""
    assert "gave no answer within 1 s" in guest.ssh("python3", input=script.encode())
