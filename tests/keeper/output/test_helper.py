"""The output helper, driven over its socket as a keeper drives it."""

import contextlib
import json
import os
import random
import resource
import select
import signal
import socket
import sys
import termios
import threading
import tty
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.keeper.output import console
from obit.keeper.output.logfile import LogFile
from obit.keeper.output.outlet import Outlet

from harness import PATIENCE, until
from stage import send

START = "from obit.helpers.output import main; main()"


class Helper:
    def __init__(self, out, err, descriptors=None, **environ):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(PATIENCE)
        self.replies = self.socket.makefile()
        self.notes = []
        code = START
        if descriptors:
            code = f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, {descriptors})\n"
            code += START
        with theirs:
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-c", code],
                {"TERM": "xterm", **environ},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, fd, place)
                    for place, fd in enumerate((out, err, theirs.fileno()), 1)
                ],
                setsigmask=signal.valid_signals(),
            )
        self.ended = False

    def relay(self, fd, **options):
        message = {"op": "relay", "fds": 1, "console": 1, **options}
        socket.send_fds(self.socket, [json.dumps(message).encode() + b"\n"], [fd])
        os.close(fd)

    def stream(self, **options):
        source, sink = os.pipe()
        self.relay(source, **options)
        return open(sink, "wb", buffering=0)

    def step(self, data, **options):
        with self.stream(**options) as stream:
            stream.write(data)

    def idle(self):
        self.socket.sendall(b'{"op": "idle", "seq": 7}\n')
        while "seq" not in (reply := json.loads(self.replies.readline())):
            self.notes.append(reply["message"])
        assert reply["seq"] == 7
        return reply["idle"]

    def finish(self):
        self.socket.shutdown(socket.SHUT_WR)
        self.notes += [json.loads(line)["message"] for line in self.replies]
        self.wait()

    def wait(self):
        status = os.waitpid(self.pid, 0)[1]
        self.ended = True
        assert status == 0

    def close(self):
        self.replies.close()
        self.socket.close()


@pytest.fixture
def start():
    helpers = []

    def start(out, err=None, **options):
        helpers.append(Helper(out, out if err is None else err, **options))
        for fd in {out, err} - {None}:
            os.close(fd)
        return helpers[-1]

    yield start
    for helper in helpers:
        helper.close()
        if not helper.ended:
            send(helper.pid, signal.SIGKILL)
            os.waitpid(helper.pid, 0)


def file(name):
    return os.open(name, os.O_WRONLY | os.O_CREAT)


@pytest.fixture
def pipe():
    source, sink = os.pipe()
    with open(source, "rb", buffering=0) as reader:
        yield reader, sink


@pytest.fixture
def terminal():
    master, slave = os.openpty()
    tty.setraw(slave)
    with open(master, "rb", buffering=0) as screen:
        yield screen, slave


def read_until(reader, end):
    data = b""
    while end not in data:
        assert select.select([reader], [], [], PATIENCE)[0], data
        data += reader.read(65536)
    return data


def drained(helper, reader):
    helper.socket.shutdown(socket.SHUT_WR)
    data = reader.readall()
    helper.wait()
    return data


def fill(helper, stream):
    """Write until the helper has stopped reading, and return how much that took."""
    os.set_blocking(stream.fileno(), False)
    written = 0
    while True:
        count = stream.write(b"1234567\n" * 512)
        written += count or 0
        assert written < 4 << 20, "the helper's memory is not bounded"
        if count is None and helper.idle() == 0:
            return written


def test_lines_of_many_streams_are_whole_and_complete_on_a_shared_pipe(start, pipe):
    reader, sink = pipe
    helper = start(sink)
    rng = random.Random(1)
    lines = {
        name: [b"%d %b" % (i, name.encode() * rng.choice([0, 9, 99, 9000])) for i in range(300)]
        for name in "abcdef"
    }

    def write(stream, data):
        with stream:
            for offset in range(0, len(data), 1777):
                stream.write(data[offset : offset + 1777])

    writers = [
        threading.Thread(
            target=write,
            args=(helper.stream(prefix=f"{name} | ", console=1 + i % 2), b"\n".join(lines[name])),
        )
        for i, name in enumerate(lines)
    ]
    for writer in writers:
        writer.start()
    found = {name: [] for name in lines}
    for line in drained(helper, reader).split(b"\n")[:-1]:
        name, text = line.split(b" | ")
        found[name.decode()].append(text)
    assert found == lines


def test_standard_output_and_error_stay_apart(start):
    helper = start(file("out"), file("err"))
    helper.step(b"one\n\ntwo", prefix="a\x1b | ")
    helper.step(b"three\r\n", prefix="a | ", console=2)
    helper.finish()
    assert Path("out").read_bytes() == b"a\\x1b | one\na\\x1b | \na\\x1b | two\n"
    assert Path("err").read_bytes() == b"a | three\r\n"


def test_binary_output_is_unchanged(start):
    data = random.Random(2).randbytes(1 << 20) + b"\n"
    helper = start(file("out"), file("err"))
    helper.step(data, file="deep/er/copy")
    helper.step(data, console=2, prefix="<label>", file="labelled")
    helper.finish()
    assert Path("err").read_bytes().replace(b"<label>", b"") == data
    for name in ("out", "deep/er/copy", "labelled"):
        assert Path(name).read_bytes() == data


def test_unlabelled_bytes_do_not_wait_for_a_newline(start, pipe):
    reader, sink = pipe
    with start(sink).stream() as stream:
        stream.write(b"Password: ")
        assert read_until(reader, b": ") == b"Password: "


def test_an_endless_line_is_let_out_and_nothing_of_it_is_lost(start):
    helper = start(file("out"))
    size = console.HOLD_LIMIT + (1 << 20)
    with helper.stream(prefix="a | ") as stream:
        stream.write(b"x" * size)
        until(lambda: os.path.getsize("out") == 4 + size)
        helper.step(b"hello\n", prefix="b | ")
        until(lambda: os.path.getsize("out") > 4 + size)
        stream.write(b"yy\n")
    helper.finish()
    assert Path("out").read_bytes() == b"a | " + b"x" * size + b"\nb | hello\na | yy\n"


def test_steps_keep_their_order_and_are_accepted_while_the_reader_is_stalled(start, pipe):
    reader, sink = pipe
    helper = start(sink, descriptors=(64, 256))
    with helper.stream(prefix="first | ") as first:
        written = fill(helper, first)
    expected = b"first | 1234567\n" * (written // 8)
    for number in range(2000):
        helper.step(b"%d\nend" % number, prefix="s | ")
        helper.step(b"", prefix="s | ", console=2)
        expected += b"s | %d\ns | end\n" % number
    with helper.stream(prefix="last | ") as last:
        last.write(b"live\n")
        until(lambda: helper.idle() == 0)
        assert read_until(reader, b"live\n") == expected + b"last | live\n"
    helper.finish()


def test_nothing_is_lost_when_a_stall_outlasts_both_memory_and_descriptors(start, pipe):
    reader, sink = pipe
    helper = start(sink, descriptors=(48, 48))
    steps = [b"%05d" % number * 12_000 for number in range(200)]
    for data in steps:
        helper.step(data)
    assert drained(helper, reader) == b"".join(steps)


def test_a_stalled_console_holds_back_only_the_streams_that_go_to_it(start, pipe):
    reader, sink = pipe
    helper = start(sink, file("err"))
    with helper.stream() as held:
        written = fill(helper, held)
        helper.step(bytes(1 << 20), console=2)
        helper.step(bytes(1 << 20), console=None, file="log")
        until(lambda: os.path.getsize("err") == os.path.getsize("log") == 1 << 20)
    assert len(drained(helper, reader)) == written


def test_a_console_that_someone_made_non_blocking_loses_nothing(start, pipe):
    reader, sink = pipe
    os.set_blocking(sink, False)
    helper = start(sink)
    with helper.stream() as stream:
        written = fill(helper, stream)
    assert len(drained(helper, reader)) == written


def test_idle_time_grows_until_a_byte_comes(start):
    helper = start(file("out"))
    with helper.stream(prefix="a | ") as stream:
        until(lambda: helper.idle() > 0.2)
        readings = [helper.idle()]

        def fell():
            stream.write(b".")
            readings.append(helper.idle())
            return readings[-1] < readings[-2]

        until(fell)
    helper.finish()


def test_a_reader_that_leaves_breaks_the_pipes_that_go_only_to_it(start, pipe):
    reader, sink = pipe
    helper = start(sink, file("err"))
    with helper.stream() as only, helper.stream(file="log") as logged:
        fill(helper, only)
        reader.close()
        with helper.stream() as later:
            for stream in (only, later):
                broken = select.poll()
                broken.register(stream, 0)
                assert broken.poll(PATIENCE * 1000)
                with pytest.raises(BrokenPipeError):
                    stream.write(b"x")
        logged.write(bytes(1 << 20))
    helper.step(b"still here", console=2)
    helper.finish()
    assert os.path.getsize("log") == 1 << 20
    assert Path("err").read_bytes() == b"still here"
    assert helper.notes == []


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/dev/full", "No space left"), ("out/log", "Not a directory"), ("fifo", "No such device")],
)
def test_a_file_that_cannot_be_written_is_said_once_and_blocks_nothing(start, path, cause):
    os.mkfifo("fifo")
    helper = start(file("out"))
    helper.step(bytes(1 << 20), file=path, console=None)
    helper.step(b"seen", file=path)
    helper.finish()
    [note] = helper.notes
    assert path in note
    assert cause in note
    assert Path("out").read_bytes() == b"seen"


def test_a_full_console_is_said_once_and_blocks_nothing(start):
    helper = start(os.open("/dev/full", os.O_WRONLY))
    helper.step(bytes(1 << 20))
    helper.finish()
    [note] = helper.notes
    assert "standard output: No space left" in note


def test_a_named_pipe_is_waited_for_and_sees_the_end(start):
    os.mkfifo("fifo")
    with open(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        helper = start(file("out"))
        with helper.stream(console=None, file="fifo") as stream:
            written = fill(helper, stream)
        os.set_blocking(reader.fileno(), True)
        assert len(reader.readall()) == written
    helper.finish()


def test_a_file_is_emptied_once_unless_appended_to(start):
    for name in ("new", "added"):
        Path(name).write_text("old\n")
    helper = start(file("out"))
    for data in (b"one\n", b"two\n"):
        helper.step(data, console=None, file="new")
        helper.step(data, console=None, file="added", append=True)
        until(lambda data=data: Path("added").read_bytes().endswith(data))
    helper.finish()
    assert Path("new").read_text() == "one\ntwo\n"
    assert Path("added").read_text() == "old\none\ntwo\n"


def test_rotation_cuts_at_lines_and_keeps_the_newest_backups(start):
    helper = start(file("out"))
    data = b"".join(b"line %d\n" % number for number in range(9))
    helper.step(data, console=None, file="logs/a", rotate_size=16, rotate_backups=2)
    helper.finish()
    assert {path.name: path.read_text() for path in Path("logs").iterdir()} == {
        "a": "line 8\n",
        "a.1": "line 6\nline 7\n",
        "a.2": "line 4\nline 5\n",
    }


def test_output_is_still_relayed_after_the_keeper_dies(start):
    helper = start(file("out"))
    with helper.stream(prefix="a | ") as stream:
        helper.socket.sendall(b'{"op": "idle", "seq": 1}\n')
        select.select([helper.socket], [], [], PATIENCE)
        helper.close()
        stream.write(b"last words\n")
    helper.wait()
    assert Path("out").read_bytes() == b"a | last words\n"


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, b"\x1b[36ma | \x1b[0mhi\n"),
        ({"NO_COLOR": "1"}, b"a | hi\n"),
        ({"TERM": "dumb"}, b"a | hi\n"),
    ],
)
def test_a_prefix_is_coloured_on_a_terminal_that_wants_it(start, terminal, environ, expected):
    screen, slave = terminal
    start(slave, **environ).step(b"hi\n", prefix="a | ")
    assert read_until(screen, b"\n") == expected


def test_a_progress_bar_shows_on_a_terminal_and_makes_way_for_lines(start, terminal):
    screen, slave = terminal
    helper = start(slave, NO_COLOR="1")
    with helper.stream(prefix="a | ") as bar:
        bar.write(b"\r10%\r20%")
        assert read_until(screen, b"7h") == b"\x1b[?7la | 20%\x1b[?7h"
        helper.step(b"news\r\n", prefix="b | ")
        assert read_until(screen, b"\n") == b"\r\x1b[Kb | news\r\n"
        bar.write(b"\r100%\n")
        assert read_until(screen, b"\n").endswith(b"\ra | 100%\n")


def test_a_pty_follows_the_window_and_is_copied_to_its_end(start, terminal):
    screen, slave = terminal
    termios.tcsetwinsize(screen, (30, 100))
    helper = start(slave)
    master, job = os.openpty()
    tty.setraw(job)
    helper.relay(master)
    until(lambda: termios.tcgetwinsize(job) == (30, 100))
    termios.tcsetwinsize(screen, (40, 120))
    send(helper.pid, signal.SIGWINCH)
    until(lambda: termios.tcgetwinsize(job) == (40, 120))
    os.write(job, b"goodbye")
    os.close(job)
    assert read_until(screen, b"goodbye") == b"goodbye"
    helper.finish()


def test_output_is_written_even_when_no_thread_can_be_started(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    outlet = Outlet(file("out"), wake=lambda: None)
    outlet.write(b"kept")
    outlet.close()
    assert outlet.is_flushed()
    assert Path("out").read_bytes() == b"kept"


class Collected:
    fd = -1

    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += data


pieces = st.lists(st.sampled_from([b"x", b"yy", b"\n", b"\r", b"\xff"]), max_size=8).map(b"".join)


@given(st.lists(st.tuples(st.sampled_from("ab"), pieces)))
def test_however_streams_are_cut_and_mixed_each_gets_its_own_lines_back(writes):
    screen = console.Console(Collected())
    labellers = {name: screen.labeller(name) for name in "ab"}
    for name, data in writes:
        labellers[name].feed(data)
    for labeller in labellers.values():
        labeller.finish()
    lines = screen.outlet.data.split(b"\n")[:-1]
    for name in "ab":
        sent = b"".join(data for author, data in writes if author == name)
        got = [line[1:] for line in lines if line[:1] == name.encode()]
        assert got == (sent.removesuffix(b"\n").split(b"\n") if sent else [])
    assert screen.held == 0


@given(st.lists(pieces, max_size=8), st.integers(1, 12))
def test_rotation_loses_nothing_and_no_file_is_too_large(tmp_path_factory, writes, size):
    folder = tmp_path_factory.mktemp("rotation")
    log = LogFile(f"{folder}/log", append=False, rotate_size=size, backups=10**9, wake=None)
    with contextlib.closing(log):
        for data in writes:
            log.write(data)
    paths = sorted(folder.iterdir(), key=lambda path: -int(path.suffix[1:] or 0))
    parts = [path.read_bytes() for path in paths]
    assert b"".join(parts) == b"".join(writes)
    assert max(map(len, parts)) <= size
