"""Whatever is killed or suspended, nothing is lent twice and no lease outlives its job."""

import json
import os
import random
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from harness import OBIT, needs_root, obit, until

KILLS = int(os.environ.get("POOL_KILLS", 12))


def test_while_the_arbiter_is_away_jobs_run_on_and_nothing_starts(pool, ann, bob):
    pool.serve()
    ann.holds("running", gpus=2)
    pool.started(1)
    pool.kill()
    waiting = bob.holds("waiting")
    bob.waits(waiting, "pool = false")
    pool.send(daemon := ann.daemon(), signal.SIGSTOP)  # so that only the record tells of its job
    try:
        pool.restart()
        bob.waits(waiting, "waiting for GPUs")
    finally:
        pool.send(daemon, signal.SIGCONT)
    Path("running.go").touch()
    assert pool.started(2) == ["running", "waiting"]


def test_a_queue_can_leave_a_pool_that_is_away(pool, ann):
    id = ann.do("submit", "true")
    assert "does not answer" in ann.run("ls").stderr
    ann.configure("pool = false\n")
    ann.do("wait", id)


def test_a_lease_ends_with_its_job_though_the_daemon_was_killed_and_nobody_comes_back(
    pool, ann, bob
):
    pool.serve()
    ann.holds("first", gpus=2)
    pool.started(1)
    bob.holds("second")
    pool.send(ann.daemon())
    pool.send(ann.daemon())
    Path("first.go").touch()
    assert pool.started(2) == ["first", "second"]


def test_a_suspended_member_delays_nobody(pool, ann, bob):
    pool.serve()
    bob.holds("first", gpus=2)
    pool.started(1)
    ann.waits(ann.holds("asleep", gpus=2), "waiting for GPUs")
    bob.holds("second", gpus=2)
    pool.send(daemon := ann.daemon(), signal.SIGSTOP)
    Path("first.go").touch()
    try:
        assert pool.started(2) == ["first", "second"]
    finally:
        pool.send(daemon, signal.SIGCONT)
    Path("second.go").touch()
    assert pool.started(3)[2] == "asleep"


@pytest.mark.timeout(120 + 3 * KILLS)
def test_random_kills_lend_nothing_twice_and_leak_no_lease(pool, ann, bob):
    chance = random.Random(KILLS)
    pool.serve()
    for account in (ann, bob):
        account.holds("task", "--array", f"1-{20 * KILLS}", "--grace", 0.2, ticks=4)
    pool.started(2)
    for _ in range(KILLS):
        time.sleep(chance.uniform(0.05, 0.6))  # the instant of each kill is what is varied
        kind, account = chance.choice(["arbiter", "daemon", "keeper"]), chance.choice([ann, bob])
        keepers = [part for part in account.parts() if part.command == "obit-keeper"]
        if kind == "arbiter":
            pool.restart()
        else:
            pool.send(chance.choice(keepers) if kind == "keeper" and keepers else account.daemon())
    pool.started(len(pool.started()) + 4)
    for account in (ann, bob):
        account.do("hold", 1)
    until(lambda: not pool.status()["leases"], "every lease to end")


def answer(pool, data):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(30)
        sock.connect(pool.socket)
        with suppress(ConnectionError):  # it was refused before all was sent
            sock.sendall(data)
        return json.loads(sock.makefile().readline())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"hello\n", "JSON object"),
        (b'{"op": "status", "v": 2}\n', "speaks protocol 1"),
        (b'{"op": "standing", "holds": [], "wants": []}\n', "takes no request"),
        (b'{"op": "reserve", "size": {"gpus": -1}, "start": 0, "end": 1}\n', "gpus"),
        (b'{"op": "join", "queue": "../x"}\n', "letters and digits"),
        (b"x" * (2 << 20), "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_and_the_arbiter_goes_on(pool, data, words):
    pool.serve()
    assert words in answer(pool, data)["error"]
    assert pool.status()["devices"] == [0, 1]


def test_requests_that_come_too_often_are_refused(pool):
    pool.serve()
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(pool.socket)
        sock.sendall(b'{"op": "status"}\n' * 3000)
        assert any("too often" in line for line in sock.makefile())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gpu = 2", "there is no key gpu"),
        ("[users.ann]\nweight = 0", "users.ann.weight"),
        ("[users.ann]\nmax = { gpus = 'many' }", "users.ann.max.gpus"),
        ("users = 3", "[users.NAME]"),
        ("cpus = ", "pool.toml"),
    ],
)
def test_a_bad_file_is_refused_with_its_key(text, words):
    Path("pool.toml").write_text(text)
    done = obit("pool", "serve", "--socket", "socket", "--config", "pool.toml")
    assert (done.returncode, words in done.stderr) == (125, True), done.stderr


@needs_root
def test_a_stranger_s_pool_is_trusted_only_once_it_is_named(pool, ann, bob):
    serve = [*bob.prefix, OBIT, "pool", "serve", "--socket", pool.socket]
    pool.arbiter = subprocess.Popen(serve, env=bob.env, stderr=subprocess.PIPE, text=True)
    assert "serves" in pool.arbiter.stderr.readline()
    id = ann.do("submit", "true")
    ann.waits(id, f"run by {bob.name}, who is not trusted")
    ann.configure(f'pool = "{pool.socket}"\npool_owner = "{bob.name}"\n')
    ann.do("wait", id)
