"""A job under `obit run`, watched through the events that its actors write."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from obit.linux import pidfd, procfs
from obit.linux.libc import pidfd_open, pidfd_send_signal

from harness import OBIT, PATIENCE, ROOT, read_json, until

ACTOR = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("actor.py"))])
REPORTS = jsonschema.Draft202012Validator(read_json(ROOT / "src/obit/schemas/report.json"))


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


def events(name="", event=None):
    lines = Path("events").read_text().split("\n")[:-1] if Path("events").exists() else []
    found = map(json.loads, lines)
    return [e for e in found if e["name"].startswith(name) and event in (None, e["event"])]


def signals(name):
    return [event["signal"] for event in events(name, "signal")]


def saved(name):
    return len(events(name, "saved"))


def ready(count=1):
    until(lambda: len(events("", "ready")) >= count, f"{count} actors to be ready")


def pid_of(name):
    return events(name, "ready")[-1]["pid"]


def stat(pid):
    """The fields of /proc/PID/stat from the state on, or none if it has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def alive(pid):
    return stat(pid)[:1] not in ([], ["Z"])


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def send(pid, number):
    """For a process that the test has started and knows to be running."""
    fd = pidfd_open(pid)
    try:
        pidfd_send_signal(fd, number)
    finally:
        os.close(fd)


def send_to_group(pid, number):
    """To each process in the group of one that the test has started, as a terminal would."""
    group = os.getpgid(pid)
    assert group != os.getpgrp()
    members = [p for p in map(procfs.read, procfs.all_pids()) if p and p.pgid == group]
    for member in members:
        pidfd.send(*member.identity, number)


def default_signals():
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def timeline(report, event):
    return [entry for entry in report["timeline"] if entry["event"] == event]


def kinds(report):
    return [reason["kind"] for reason in report["reasons"]]


def checked_report(path="report.json"):
    report = read_json(path)
    REPORTS.validate(report)
    return report


class Running:
    """`obit run` on a shell script, in which $A runs an actor."""

    def __init__(self, script, *options, shell="bash", prefix=(), **popen):
        command = ["--", *shlex.split(shell), "-c", script] if script else []
        with open("stdout", "wb") as stdout, open("stderr", "wb") as stderr:
            popen = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, **popen}
            self.process = subprocess.Popen(
                [*prefix, OBIT, "run", "--report", "report.json", *map(str, options), *command],
                env={**os.environ, "A": ACTOR, "OBIT": OBIT},
                start_new_session=True,
                preexec_fn=default_signals,
                **popen,
            )

    @property
    def keeper(self):
        return until(lambda: children(self.process.pid))[0]

    @property
    def said(self):
        return Path("stderr").read_text(errors="replace")

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)

    def stop_when_ready(self, count=1):
        ready(count)
        self.stop()
        return self.finish()

    def finish(self):
        """The report, once obit has exited and left no actor behind."""
        self.status = self.process.wait(PATIENCE)
        assert "Traceback" not in self.said or "actor.py" in self.said
        assert not [event for event in events("", "ready") if alive(event["pid"])]
        return checked_report()
