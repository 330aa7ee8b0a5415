"""A real interactive bash on a real terminal."""

import os
import pty
import re
import select
import termios
from pathlib import Path

import pytest

from harness import OBIT, until
from stage import (
    ACTOR,
    alive,
    checked_report,
    default_signals,
    events,
    needs,
    pid_of,
    ready,
    saved,
    signals,
    stat,
)

RUN = "$OBIT run --report report.json"


class Terminal:
    def __init__(self):
        env = {
            **os.environ,
            "A": ACTOR,
            "OBIT": OBIT,
            "PS1": "<$?>",
            "TERM": "xterm",
            "HISTFILE": "/dev/null",
        }
        self.pid, self.fd = pty.fork()
        if not self.pid:
            default_signals()
            os.execvpe("bash", ["bash", "--norc", "--noediting", "-i"], env)
        self.screen = ""
        self.prompt()

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, pattern):
        def found():
            while select.select([self.fd], [], [], 0)[0]:
                self.screen += os.read(self.fd, 4096).decode(errors="replace")
            return re.search(pattern, self.screen)

        match = until(found, pattern)
        self.screen = self.screen[match.end() :]
        return match

    def prompt(self):
        """The status of the last command."""
        return int(self.expect(r"<(\d+)>")[1])

    def hang_up(self):
        if self.fd is not None:
            os.close(self.fd)
            os.waitpid(self.pid, 0)
            self.fd = None


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.hang_up()


def test_the_job_reads_the_terminal(terminal):
    terminal.type(f"{RUN} -- sh -c 'test -t 1 && read x </dev/tty && echo got-$x'\nhello\n")
    terminal.expect("got-hello")
    assert terminal.prompt() == 0


@pytest.mark.parametrize("inner", ["", "$OBIT run --"])
def test_ctrl_c_is_one_sigint_and_ends_a_loop(terminal, inner):
    terminal.type(f"bash -c 'for i in 1 2; do {RUN} -- {inner} $A saver --saves=INT,TERM; done'\n")
    ready()
    terminal.type("\x03")
    assert terminal.prompt() == 130
    assert (signals("saver"), saved("saver"), len(events("", "ready"))) == (["SIGINT"], 1, 1)
    report = checked_report()
    assert (report["state"], report["reason"]) == ("stopped", "stop-requested")


def test_ctrl_c_is_the_reason_though_it_killed_the_leader_first(terminal):
    terminal.type(f"{RUN} -- sh -c 'touch started; exec sleep 50'\n")
    until(Path("started").exists)
    terminal.type("\x03")
    assert terminal.prompt() == 130
    assert [reason["kind"] for reason in checked_report()["reasons"]] == [
        "stop-requested",
        "signalled",
    ]


def test_those_that_ctrl_c_misses_get_the_cascade(terminal):
    script = "$A background --saves & setsid $A apart --saves=INT,TERM & $A front --saves=INT,TERM"
    terminal.type(f"{RUN} -- bash -c '{script}; exit'\n")
    ready(3)
    terminal.type("\x03")
    assert terminal.prompt() == 130
    assert [signals(name) for name in ("background", "apart", "front")] == [
        ["SIGTERM"],
        ["SIGTERM"],
        ["SIGINT"],
    ]


def test_ctrl_z_and_fg(terminal):
    terminal.type(f"{RUN} -- sh -c 'echo a$((1))sked; read x; echo got-$x; exit 3'\n")
    terminal.expect("a1sked")
    for _ in range(2):
        terminal.type("\x1a")
        terminal.expect("Stopped")
        assert terminal.prompt() == 148
        terminal.type("fg\n")
        until(
            lambda: (
                os.tcgetpgrp(terminal.fd) != terminal.pid
                and stat(os.tcgetpgrp(terminal.fd))[0] == "S"
            )
        )
    terminal.type("hello\n")
    terminal.expect("got-hello")
    assert terminal.prompt() == 3


def test_ctrl_z_suspends_a_job_of_several_steps(terminal):
    Path("job.toml").write_text('[steps]\na = "$A a"\nb = "$A b"\n')
    terminal.type(f"{RUN} --file job.toml\n")
    ready(2)
    terminal.type("\x1a")
    assert terminal.prompt() == 148
    until(lambda: stat(pid_of("a"))[0] == stat(pid_of("b"))[0] == "T")
    terminal.type("fg\n")
    until(lambda: stat(pid_of("a"))[0] != "T")
    terminal.type("\x03")
    assert terminal.prompt() == 130
    assert [step["failures"] for step in checked_report()["steps"]] == [0, 0]


def test_a_job_that_ignores_ctrl_z_is_not_suspended(terminal):
    terminal.type(f"{RUN} -- sh -c 'trap \"\" TSTP; echo a$((1))sked; read x; exit 3'\n")
    terminal.expect("a1sked")
    terminal.type("\x1ahello\n")
    assert terminal.prompt() == 3


def test_the_time_limit_holds_while_the_job_is_suspended(terminal):
    terminal.type(f"{RUN} --time 3 -- $A saver --saves\n")
    ready()
    front = os.tcgetpgrp(terminal.fd)
    terminal.type("\x1a")
    until(lambda: not alive(front))
    assert (saved("saver"), checked_report()["reason"]) == (1, "wall-time-limit")


def test_a_job_in_the_background_waits_for_the_terminal(terminal):
    terminal.type(f"set -b; {RUN} -- sh -c 'read x; echo got-$x' &\n")
    terminal.expect("Stopped")
    terminal.type("fg\nhello\n")
    terminal.expect("got-hello")


@pytest.mark.parametrize("target", ["%1", "$!"])
def test_kill_from_the_shell_is_one_sigterm(terminal, target):
    terminal.type(f"{RUN} -- $A saver --saves &\n")
    ready()
    terminal.type(f"kill {target}; wait $!; echo status-$?\n")
    terminal.expect("status-143")
    assert (signals("saver"), saved("saver")) == (["SIGTERM"], 1)


def test_a_hangup_stops_the_job_once(terminal):
    terminal.type(
        f"{RUN} -- sh -c '$A apart --saves --daemon; exec $A saver --saves=HUP,TERM' >out\n"
    )
    ready(2)
    front = os.tcgetpgrp(terminal.fd)
    terminal.hang_up()
    until(lambda: not alive(front))
    assert "SIGTERM" not in signals("saver")
    assert (signals("apart"), saved("")) == (["SIGTERM"], 2)


def test_a_script_can_ask_for_the_stop_and_exit_at_once(terminal):
    """Its exit orphans the process group, and the kernel hangs up one that is suspended."""
    Path("script").write_text(
        f"{RUN} --grace 10m -- $A parent --saves --gate=go -- $A child --saves &\n"
        "read go; kill $!; until grep -q signal events; do sleep 0.01; done"
    )
    terminal.type("bash script\n")
    ready(2)
    terminal.type("\n")
    assert terminal.prompt() == 0
    Path("go").touch()
    until(lambda: not alive(pid_of("child")))
    assert (signals("child"), saved("")) == (["SIGTERM"], 2)


@pytest.mark.parametrize("options", ["", "--idle-timeout 50"])
def test_the_window_size_reaches_the_job(terminal, options):
    show = "until stty size <&2 | grep 33; do sleep 0.01; done; exit"
    script = f'trap "{show}" WINCH; touch started; while sleep 0.01; do :; done'
    terminal.type(f"{RUN} {options} --time 50 -- sh -c '{script}'\n")
    until(Path("started").exists)
    termios.tcsetwinsize(terminal.fd, (33, 77))
    terminal.expect("33 77")
    assert terminal.prompt() == 0


@needs("less")
def test_a_pager_behind_obit_has_the_terminal(terminal):
    terminal.type(f"{RUN} -- seq 1000000 | less\n")
    terminal.expect(r"\n20\r")
    terminal.type("q")
    assert terminal.prompt() == 0
    assert checked_report()["exit"]["signal"] == "SIGPIPE"


@pytest.mark.parametrize(
    "script", ["stty -echo raw; $A saver --saves", "set -m; stty -echo; $A saver --saves; true"]
)
def test_after_a_stop_the_terminal_is_as_it_was(terminal, script):
    state = "stty -g; ps -o tpgid= -p $$"
    run = f"{RUN} --time 1.5 -- bash -c '{script}'"
    Path("session").write_text(f"({state}) >before; {run}; ({state}) >after")
    terminal.type("sh session\n")
    terminal.prompt()
    assert Path("after").read_text() == Path("before").read_text()


def test_a_job_that_ends_by_itself_may_change_the_terminal(terminal):
    terminal.type(f"sh -c '{RUN} -- stty -echo; stty -a >after; stty echo'\n")
    terminal.prompt()
    assert "-echo" in Path("after").read_text().split()
