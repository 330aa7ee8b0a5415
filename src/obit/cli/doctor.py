"""`obit doctor`: what this machine lets obit do."""

import json
import os
import platform

from obit.cli.parser import Arguments, Command, flag
from obit.linux import cgroup, pidfd, procfs, ptrace, systemd
from obit.linux.cgroup.base import Unavailable
from obit.linux.libc import become_subreaper, share_stdin
from obit.linux.oom import OomWatch
from obit.linux.systemd import scope
from obit.model.errors import BadInput
from obit.model.text import printable
from obit.model.units import format_size
from obit.model.version import __version__
from obit.queue import health
from obit.queue.client import Client
from obit.queue.repair import repair

COMMAND = Command(
    name="doctor",
    usage=("[--repair] [--json]",),
    about="Exits 1 if obit cannot keep a job here, or the queue's database is damaged. A note is on"
    " what it does without.",
    options={
        "Options": (
            flag("repair", "save what can be read of a damaged queue, and keep the original"),
            flag("json", "print the findings as JSON"),
        )
    },
)
_ESSENTIAL = ("/proc", "subreaper", health.DATABASE)


def main(arguments: Arguments) -> int:
    if arguments.operands:
        raise BadInput("obit doctor takes no operands")
    done = repair(Client()) if "repair" in arguments.options else []
    of_queue = health.findings() if procfs.available() else []  # before a scope moves this process
    found = [*_kernel(), *of_queue]
    found += [("repair", True, words) for words in done]
    if "json" in arguments.options:
        rows = [{"topic": topic, "ok": ok, "message": words} for topic, ok, words in found]
        held = "cgroup" if any(ok for topic, ok, _ in found if topic == "cgroup") else "proc"
        print(json.dumps({"version": __version__, "enforcement": held, "findings": rows}, indent=2))
    else:
        print(f"obit {__version__}, Python {platform.python_version()}, Linux {platform.release()}")
        for topic, ok, words in found:
            mark = "ok" if ok else "FAIL" if topic in _ESSENTIAL else "note"
            print(printable(f"{mark:5}{topic:16}{words}"))
    return int(any(topic in _ESSENTIAL and not ok for topic, ok, _ in found))


def _finding(topic: str, ok: bool, with_it: str, without_it: str) -> health.Finding:
    return topic, ok, with_it if ok else without_it


def _kernel() -> list[health.Finding]:
    limit = OomWatch().limit()
    scope_finding, folder = _scope()
    delegated, how = cgroup.describe(folder)
    return [
        _finding("/proc", procfs.available(), "mounted", "not mounted; no job can be run"),
        _finding(
            "subreaper",
            _can_adopt(),
            "orphans come back to the keeper",
            "refused; no job can be run",
        ),
        _finding(
            "pidfd",
            pidfd.available(),
            "a signal cannot reach a reused pid",
            "refused; a process is signalled only once its parent has ended, and steps cannot run"
            " side by side",
        ),
        _finding(
            "child lists",
            procfs.lists_children(),
            "a job's tree is read directly",
            "absent; all of /proc is scanned instead, which is slower",
        ),
        _finding(
            "kcmp",
            share_stdin(os.getpid(), os.getpid()) is not None,
            "a shell's background children can be told from the others",
            "refused; a background child may be signalled by both its shell and obit",
        ),
        *scope_finding,
        _finding(
            "deaths",
            pidfd.gives_statuses(),
            "pidfds give the status of every process that lives long enough to be found",
            "pidfds give no statuses (Linux 6.15 does), so a crash beneath a job's leader is known"
            " only from the job's output, or by --trace",
        ),
        _finding(
            "ptrace",
            ptrace.available(),
            "--trace can see the end of every process",
            "refused; --trace has no effect",
        ),
        _finding(
            "cgroup",
            delegated,
            f"the kernel enforces --memory: {how}",
            f"--memory is enforced by sampling /proc: {how}",
        ),
        ("outer memory", True, f"limited to {format_size(limit)}" if limit else "no limit"),
    ]


def _scope() -> tuple[list[health.Finding], str | None]:
    """Ask for a scope as a keeper would. Returns what came of it, and the scope's folder."""
    if not systemd.BOOTED:
        return [], None
    try:
        folder = scope.enter(ask_anew=True)
    except Unavailable as error:
        return [("systemd", False, f"jobs get no scope of their own: {error}")], None
    return [("systemd", True, "each job gets a scope, and an orderly stop at a shutdown")], folder


def _can_adopt() -> bool:
    try:
        become_subreaper()
    except OSError:  # an emulator such as qemu-user
        return False
    return True
