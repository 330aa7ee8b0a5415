"""The daemon's life, and what it refuses."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from obit.linux import procfs
from obit.model.errors import BadInput
from obit.queue import health
from obit.queue.protocol import MAX_REQUEST

from harness import OBIT, needs_root, obit, until


def test_twenty_racing_clients_start_exactly_one_daemon(queue):
    words = [OBIT, "submit", "--hold", "true"]
    clients = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(20)]
    assert sorted(int(client.communicate()[0]) for client in clients) == list(range(1, 21))
    assert (queue.home / "daemon.log").read_text().count("the daemon starts") == 1
    assert [part.pid for part in queue.parts()] == [queue.daemon()]


def test_status_starts_no_daemon_and_stop_waits_for_its_end(queue):
    absent = obit("daemon", "status", "--json")
    assert (absent.returncode, json.loads(absent.stdout)["pid"], queue.parts()) == (3, None, [])
    pid = json.loads(queue.do("daemon", "start", "--json"))["pid"]
    assert json.loads(queue.do("daemon", "status", "--json"))["pid"] == pid
    assert "0 of 2 reserved" in queue.do("daemon", "status")
    queue.do("daemon", "stop")
    assert not queue.alive(pid)


def test_the_daemon_keeps_nothing_of_its_first_client(queue):
    def odd_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)

    reader, writer = os.pipe()
    queue.do("daemon", "start", pass_fds=[writer], preexec_fn=odd_signals)
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)
    assert os.readlink(f"/proc/{queue.daemon()}/cwd") == "/"
    ids = queue.submit("grep", "^Sig[BI]", "/proc/self/status"), queue.shell("ls /proc/$$/fd")
    queue.do("wait", *ids)
    assert [int(word, 16) % 2**31 for word in queue.do("logs", ids[0]).split()[1::2]] == [0, 0]
    assert queue.do("logs", ids[1]).split() == ["0", "1", "2"]


def test_an_idle_daemon_sleeps_with_no_timer_set(queue):
    queue.do("wait", queue.submit("--array", "1-20", "true"))
    pid = queue.daemon()
    until(lambda: len(queue.parts()) == 2 and not any((queue.home / "journals").iterdir()))
    if not procfs.contents(f"/proc/{pid}/syscall"):
        pytest.skip("this user may not see which system call a process is in")
    # epoll_wait's fourth argument is its timeout, and -1 is none.
    until(lambda: procfs.contents(f"/proc/{pid}/syscall").split()[4:5][-1:] in FOREVER)


FOREVER = ([b"0xffffffff"], [b"0xffffffffffffffff"])


def test_the_daemon_ends_when_its_home_is_deleted(queue):
    queue.do("wait", queue.submit("true"))
    shutil.rmtree(queue.home, ignore_errors=True)
    until(lambda: not queue.parts())


def test_a_long_home_works_and_is_private(make_queue, monkeypatch, tmp_path):
    monkeypatch.setenv("OBIT_HOME", str(tmp_path / ("long " * 40) / ("é\udcff" * 40)))
    queue = make_queue()
    queue.do("wait", queue.submit("echo", "hello", umask=0))
    assert queue.do("logs", "1") == "hello\n"
    for name in ("", "run", "logs", "journals", "queue.db"):
        assert stat.S_IMODE((queue.home / name).stat().st_mode) & 0o077 == 0


def exchange(queue, data, sock=None):
    queue.daemon()
    with socket.socket(fileno=(sock or queue.client.home.connect()).detach()) as sock:
        try:
            sock.sendall(data)
        except ConnectionError:  # it was refused before all of it had been sent
            pass
        return json.loads(sock.makefile("rb").readline())


@needs_root
def test_another_user_is_refused_even_if_the_folder_lets_them_in(queue):
    queue.daemon()
    (queue.home / "run").chmod(0o777)
    (queue.home / "run/socket").chmod(0o777)
    code = (
        "import os, socket; os.setuid(65534); s = socket.socket(socket.AF_UNIX);"
        " s.connect('socket'); print(s.recv(1000))"
    )
    assert b"another user" in subprocess.check_output(
        [sys.executable, "-c", code], cwd=queue.home / "run"
    )


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (b"hello\n", "one JSON object"),
        (b"[" * 100_000 + b"\n", "one JSON object"),
        (b'{"v": 2, "op": "status"}\n', "version 1"),
        (b'{"v": 1, "op": ["x"]}\n', "no request"),
        (b'{"v": 1, "op": "stop", "chosen": {"ids": 7}}\n', "chosen.ids"),
        (b'{"v": 1, "op": "stop", "chosen": {"all": true}, "grace": NaN}\n', "grace"),
        (None, "longer than"),
    ],
    ids=["text", "deep", "version", "op", "type", "nan", "oversized"],
)
def test_a_malformed_request_is_refused_and_the_daemon_lives(queue, request_, words):
    pid = queue.daemon()
    assert words in exchange(queue, request_ or b"x" * (MAX_REQUEST + (1 << 20)))["error"]
    assert queue.daemon() == pid


def test_a_malformed_spec_stores_nothing(queue):
    good = queue.spec("true")
    changes = [{"cpus": -1.0}, {"grace": "long"}, {"steps": ()}, {"scope": "all"}, {"colour": 1}]
    context = {"folder": "/", "environ": {}, "umask": 0}
    for bad in (*(vars(good) | change for change in changes), queue.spec("a\0b")):
        with pytest.raises(BadInput):
            queue.client.request("submit", specs=[good, bad], context=context, token="t")
    assert queue.ls() == []


def test_a_stalled_client_blocks_nobody(queue):
    queue.client.submit([queue.spec("true", hold=True)] * 500)
    silent, deaf = queue.client.home.connect(), queue.client.home.connect()
    silent.sendall(b'{"v": 1, "op"')
    deaf.sendall(b'{"v": 1, "op": "list"}\n' * 10)
    queue.do("wait", queue.submit("true"))
    assert exchange(queue, b': "status"}\n', silent)["ok"]
    deaf.close()


def test_what_can_never_run_or_does_not_exist_is_refused(queue):
    held = queue.submit("--hold", "true")
    for words, cause in {
        "submit --cpus 3 true": "3 of the queue's 2 CPUs",
        "submit --memory 2G true": "2 GiB of the queue's 1 GiB",
        "submit --gpus 1 true": "0 GPUs",
        "submit --queue defualt true": "did you mean default",
        "wait --queue defualt": "did you mean default",
        "submit --after 9 true": "no job 9",
        "submit --each-line nowhere true": "nowhere",
        "submit --at-once 2 true": "--array",
        f"update {held} --cpus 3": "never start",
        f"stop {held} 9": "no job 9",
        f"rerun {held}": "is held",
        "wait 1.5": "no job 1.5",
        "logs one": "not a job's id",
        "why 99": "no job 99",
        "ls --state done": "no state",
        "signal 1": "and then a signal",
    }.items():
        assert cause in queue.refusal(*words.split())
    assert [(row["state"], row["cpus"]) for row in queue.ls()] == [("held", 1)]


def test_a_bad_config_refuses_jobs_by_name_and_running_ones_can_still_be_stopped(queue):
    id = queue.gated("job")
    for text, cause in {
        "cpus = ": "line 1",
        "cpu = 2": "did you mean cpus",
        'memory = "lots"': "not a size",
        "gpus = true": "wrong type",
        "grace = 3": "[defaults]",
        "queues = 3": "[queues.NAME]",
        '[queues.a.max]\ntime = "soon"': "queues.a.max: time",
        '[defaults]\nqueue = "b"': "no queue 'b'",
    }.items():
        queue.configure(text + "\n")
        refusal = queue.refusal("submit", "true")
        assert cause in refusal and "config.toml" in refusal
    queue.do("daemon", "stop")
    assert "config.toml" in queue.refusal("daemon", "start")
    assert not all(fine for _, fine, _ in health.findings())
    queue.do("stop", id, "--wait")
    queue.configure("")
    queue.do("wait", queue.submit("true"))


def test_the_config_may_be_in_the_users_config_folder(make_queue):
    path = Path(os.environ["XDG_CONFIG_HOME"], "obit/config.toml")
    path.parent.mkdir(parents=True)
    path.write_text("cpus = 7.5\n")
    assert make_queue().client.request("status")["capacity"]["cpus"] == 7.5


def test_a_database_from_a_newer_version_is_refused_and_left_as_it_is(queue):
    path = queue.home / "queue.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    assert "newer obit" in queue.refusal("submit", "true")
    assert path.read_bytes() == before
    path.write_bytes(b"not a database, but long enough to be taken for one" * 9)
    assert "queue.db" in queue.refusal("ls")


FULL_DISK = """
mount -t tmpfs -o size=4m obit "$OBIT_HOME" || exit 77
obit=$1
running=$($obit submit -- sh -c 'touch started; exec sleep 60')
until [ -e started ]; do sleep 0.02; done
cat /dev/zero > "$OBIT_HOME/filler" 2> /dev/null
$obit submit -- touch never 2> refusal; echo "submit $?"
$obit stop $running --wait; echo "stop $?"
$obit daemon stop
$obit why $running --json > report
rm "$OBIT_HOME/filler"
$obit wait $($obit submit true); echo "afterwards $?"
$obit ls --json > rows
$obit daemon stop
"""


def test_on_a_full_disk_submission_fails_cleanly_and_jobs_can_be_stopped(queue):
    private = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    done = subprocess.run(
        [*private, "sh", "-c", FULL_DISK, "sh", OBIT], capture_output=True, text=True
    )
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("no small file system can be mounted here")
    assert done.stdout == "submit 125\nstop 0\nafterwards 0\n", done.stderr
    assert "full; the job was not queued" in Path("refusal").read_text()
    assert json.loads(Path("report").read_text())["reason"] == "stop-requested"
    assert len(json.loads(Path("rows").read_text())) == 2 and not Path("never").exists()


def test_the_unit_runs_the_daemon_and_its_stop_spares_the_keepers(queue):
    queue.do("daemon", "unit", "--install")
    path = Path(os.environ["XDG_CONFIG_HOME"], "systemd/user/obit.service")
    assert path.read_text() == queue.do("daemon", "unit")
    assert "\nKillMode=process\n" in path.read_text()
    if shutil.which("systemd-analyze"):
        checked = subprocess.run(
            ["systemd-analyze", "verify", path], capture_output=True, text=True
        )
        assert "obit.service" not in checked.stderr
    with subprocess.Popen([OBIT, "daemon", "run"], stderr=subprocess.DEVNULL) as service:
        assert until(queue.client.status)["pid"] == service.pid
        assert "already" in queue.refusal("daemon", "run")
        id = queue.gated("job")
        queue.started("job")
        service.terminate()
    assert service.returncode == 0
    queue.open("job")
    queue.do("wait", id)


@pytest.mark.parametrize(
    ("place", "lingers", "kills", "advice"),
    [
        ("service", False, False, "enable-linger"),
        ("session", True, True, "will kill"),
        ("session", False, None, "may kill"),
        ("service", True, True, None),
        ("session", False, False, None),
        (None, False, True, None),
    ],
)
def test_doctor_warns_where_logging_out_would_kill_the_keepers(place, lingers, kills, advice):
    fine, words = health.logging_out(place, lingers, lambda: kills)
    assert fine == (advice is None) and (advice or "outlive") in words
