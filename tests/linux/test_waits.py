"""What real processes wait for, as /proc shows it."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from obit.linux import pidfd, procfs, waits
from obit.model.waits import Wait
from obit.model.waits import WaitKind as W

from harness import needs_root, until
from stage import needs

# Each ends by itself, should the test fail to end it.
PRELUDE = "import fcntl, os, select, signal, socket, struct, threading; signal.alarm(60)\n"
OFD_LOCK = (
    "fcntl.fcntl(f := open('data', 'w'), fcntl.F_OFD_SETLKW, struct.pack('hhqqi4x', 1, *[0]*4))"
)
LOCKS = {
    "flock": "fcntl.flock(f := open('data', 'w'), fcntl.LOCK_EX)",
    "posix": "fcntl.lockf(f := open('data', 'w'), fcntl.LOCK_EX)",
    "ofd": OFD_LOCK,
}
SERVER = "server = socket.create_server(('127.0.0.1', 0)); "
CLIENT = SERVER + "client = socket.create_connection(server.getsockname()); "


def tree(*roots):
    return {p.pid: p for p in procfs.walk(lambda: [root.pid for root in roots])}


@pytest.fixture
def start():
    started = []

    def start(command, **popen):
        argv = [sys.executable, "-Sc", PRELUDE + command] if isinstance(command, str) else command
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        started.append(subprocess.Popen(argv, **streams | popen))
        return started[-1]

    yield start
    for process in tree(*started).values():
        pidfd.send(*process.identity, signal.SIGKILL)
    for process in started:
        process.communicate()


@pytest.fixture(params=[(), ("syscall", "mem"), ("wchan",)], ids=["all", "no-syscall", "no-wchan"])
def hidden(request, monkeypatch):
    """As under Yama, and on a kernel that cannot unwind a stack."""
    hide(monkeypatch, *request.param)
    return request.param


def hide(monkeypatch, *names):
    def contents(path, *rest, real=procfs.contents, **options):
        return b"" if path.rpartition("/")[2] in names else real(path, *rest, **options)

    monkeypatch.setattr(procfs, "contents", contents)


def waiting(process, on, *others):
    def look():
        found = waits.read_waits(tree(process, *others))
        return next((wait for wait in found if wait.pid == process.pid and wait.on is on), None)

    return until(look, f"a wait on {on}", patience=10)


def pids(wait):
    return [peer.pid for peer in wait.peers]


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_is_named_with_its_holder_inside_or_outside_the_tree(start, hidden, lock):
    holder = start(LOCKS[lock] + "; print(flush=True); signal.pause()", stdout=subprocess.PIPE)
    holder.stdout.readline()
    waiter = start(LOCKS[lock])
    for wait in (waiting(waiter, W.LOCK, holder), waiting(waiter, W.LOCK)):
        assert (wait.target, pids(wait)) == (os.path.abspath("data"), [holder.pid])


def test_a_lock_is_held_by_whoever_has_its_descriptor_now(start):
    shell = start(["bash", "-c", "exec 9>data; flock 9; timeout 60 flock data true 9>&-; :"])
    wait = until(lambda: [w for w in waits.read_waits(tree(shell)) if w.on is W.LOCK])[0]
    assert [(peer.pid, peer.command) for peer in wait.peers] == [(shell.pid, "bash")]


def test_a_full_pipe_names_its_reader_and_an_empty_one_its_writer(start, hidden):
    writer = start(["seq", "999999"], stdout=subprocess.PIPE)
    reader = start("os.read(0, 1)", stdin=subprocess.PIPE)
    assert pids(waiting(writer, W.FULL_PIPE)) == [os.getpid()]
    assert pids(waiting(reader, W.EMPTY_PIPE)) == [os.getpid()]


def test_a_fifo_is_named_and_its_opener_is_left_waiting(start, hidden):
    os.mkfifo("reads.fifo")
    process = start(["timeout", "60", "cat", "reads.fifo"], stdout=subprocess.PIPE)
    # Listed before its exec, it would still bear its parent's name.
    until(lambda: any(p.command == "cat" for p in tree(process).values()), "cat to start")
    wait = until(lambda: [w for w in waits.read_waits(tree(process)) if w.on is W.FIFO])[0]
    assert (wait.command, wait.target) == ("cat", "reads.fifo")
    Path("reads.fifo").write_text("undisturbed")
    assert process.stdout.read() == b"undisturbed"


def test_a_terminal_is_named(start, hidden):
    ours, theirs = pty.openpty()
    assert waiting(start("os.read(0, 1)", stdin=theirs), W.TERMINAL).target == os.ttyname(theirs)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    ("code", "on", "target"),
    [
        ("import time; time.sleep(60)", W.SLEEP, ""),
        ("threading.Event().wait()", W.FUTEX, ""),
        ("signal.pause()", W.EVENT, ""),
        (SERVER + "server.accept()", W.CONNECTION, "127.0.0.1:"),
        (CLIENT + "peer = server.accept(); server.close(); client.recv(1)", W.SOCKET, "127.0.0.1:"),
        ("signal.raise_signal(signal.SIGSTOP)", W.SUSPENDED, ""),
    ],
)
def test_each_wait_is_known_by_either_file(start, hidden, code, on, target):
    assert (waiting(start(code), on).target or "").startswith(target)


@pytest.mark.parametrize(
    ("code", "on"),
    [
        ("select.select([0], [], [])", W.EMPTY_PIPE),
        ("p = select.poll(); p.register(0, select.POLLIN); p.poll()", W.EMPTY_PIPE),
        ("p = select.epoll(); p.register(0, select.EPOLLIN); p.poll()", W.EMPTY_PIPE),
        (CLIENT + "client.settimeout(60); client.recv(1)", W.SOCKET),
        ("select.select([], [], [], 60)", W.SLEEP),
        ("select.select([os.pipe()[0]], [], [])", W.EVENT),
        ("(t := threading.Thread(target=os.read, args=(0, 1))).start(); t.join()", W.EMPTY_PIPE),
    ],
)
def test_a_poll_or_a_join_shows_what_lies_behind_it(start, code, on):
    wait = waiting(start(code, stdin=subprocess.PIPE), on)
    assert on is not W.SOCKET or wait.target.startswith("127.0.0.1:")
    assert on is not W.EMPTY_PIPE or pids(wait) == [os.getpid()]


@pytest.mark.parametrize(
    "shell", [pytest.param(s, marks=needs(s)) for s in ("bash", "dash", "zsh")]
)
def test_a_shell_waits_for_its_child(start, hidden, shell):
    process = start([shell, "-c", "sleep 60 & wait"])
    until(lambda: [peer.command for peer in waiting(process, W.CHILD).peers] == ["sleep"])


def test_with_both_files_hidden_the_state_locks_pipes_and_children_still_show(start, monkeypatch):
    hide(monkeypatch, "syscall", "wchan")
    with open("data", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        wait = waiting(start(LOCKS["flock"]), W.LOCK)
        assert (wait.target, pids(wait)) == (os.path.abspath("data"), [os.getpid()])
    waiting(start(["seq", "999999"], stdout=subprocess.PIPE), W.FULL_PIPE)
    waiting(start(["sh", "-c", "sleep 60; :"]), W.CHILD)
    assert "cannot see" in waiting(start(["sleep", "60"]), W.UNKNOWN).describe()


def test_a_second_look_tells_spinning_from_work_and_stillness(start):
    ready = "print(flush=True)\n"
    spinner = start(ready + "while True: pass", stdout=subprocess.PIPE)
    worker = start(ready + "while True: os.write(2, b'x')", stdout=subprocess.PIPE)
    sleeper = start(["sleep", "60"])
    spinner.stdout.readline(), worker.stdout.readline(), waiting(sleeper, W.SLEEP)
    table = tree(spinner, worker, sleeper)
    earlier = waits.activity(table)

    def look():
        return [(wait.on, wait.still) for wait in waits.read_waits(table, earlier)]

    until(lambda: look() == [(W.SPINNING, False), (W.RUNNING, False), (W.SLEEP, True)])


def test_an_uninterruptible_wait_is_the_disks_unless_it_is_for_a_child(start, monkeypatch):
    """posix_spawn(3) sleeps uninterruptibly until its child has opened its files."""
    os.mkfifo("fifo")
    opens = "[(os.POSIX_SPAWN_OPEN, 0, 'fifo', os.O_RDONLY, 0)]"
    process = start(f"os.posix_spawn('/bin/true', ['true'], {{}}, file_actions={opens})")
    try:
        waiting(process, W.CHILD)
        hide(monkeypatch, "wchan")
        assert "uninterruptibly" in waiting(process, W.DISK).describe()
    finally:
        os.close(os.open("fifo", os.O_RDWR))


def test_a_process_that_has_gone_is_left_out(start):
    process = start(["sleep", "60"])
    table = tree(process)
    earlier = waits.activity(table)
    pidfd.send(*table[process.pid].identity, signal.SIGKILL)
    process.wait()
    assert waits.read_waits(table, earlier) == []


def test_a_wait_survives_its_journal_whatever_the_file_is_called(start):
    os.mkfifo(b"\xff\n")
    wait = waiting(start("open(b'\\xff\\n')"), W.FIFO)
    assert Wait.from_data(json.loads(json.dumps(wait, default=vars))) == wait
    assert wait.target == "\\xff\n"


@needs_root
def test_another_users_process_is_no_error(start):
    theirs = start(["sleep", "60"])
    waiting(theirs, W.SLEEP)
    code = f"""import os
from obit.linux import procfs, waits
os.setuid(65534)
table = {{{theirs.pid}: procfs.read({theirs.pid})}}
print(*(wait.on for wait in waits.read_waits(table, waits.activity(table))))"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"unknown\n"
