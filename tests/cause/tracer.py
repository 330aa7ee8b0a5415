"""Runs a command under ptrace, and writes the end of each of its processes as JSON.

    tracer.py ENDS.json COMMAND...

It misses none on any kernel, so a test decides for itself which ends are known.
"""

import ctypes
import json
import os
import signal
import sys
import time

TRACEME, CONTINUE, SET_OPTIONS = 0, 7, 0x4200
OPTIONS = 0x10005E  # follow forks and threads, stop at exec and exit, and leave nothing behind
ALL_CHILDREN = 0x40000000
ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = [ctypes.c_long] * 4


def read(pid, name):
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def facts(pid):
    status = dict(
        line.split(":\t", 1) for line in read(pid, "status").splitlines() if ":\t" in line
    )
    if status.get("Tgid") != str(pid) or not (words := read(pid, "cmdline")):
        return {}
    rank = [v[5:] for v in read(pid, "environ").split("\0") if v.startswith("RANK=")]
    return {
        "pid": pid,
        "ppid": int(status["PPid"]),
        "command": status["Name"],
        "argv": words.rstrip("\0").split("\0"),
        "parent": read(status["PPid"], "comm").strip(),
        "background": int(status["SigIgn"], 16) & 6 == 6,
        "rank": int(rank[0]) if rank else None,
    }


def main(path, *command):
    began, known, ends = time.monotonic(), {}, []
    if not (leader := os.fork()):
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)
        ptrace(TRACEME, 0, 0, 0)
        os.execvp(command[0], command)
    while not ends or ends[-1]["pid"] != leader:
        pid, status = os.waitpid(-1, ALL_CHILDREN)
        now = time.monotonic() - began
        if os.WIFSTOPPED(status):
            number = os.WSTOPSIG(status)
            is_ours = status >> 16 or pid not in known
            if pid not in known:
                ptrace(SET_OPTIONS, pid, 0, OPTIONS)
            known.setdefault(pid, {"born": now}).update(facts(pid))
            ptrace(CONTINUE, pid, 0, 0 if is_ours else number)
        elif "pid" in (end := known.pop(pid, {})):
            code = os.waitstatus_to_exitcode(status)
            exit = {"code": code} if code >= 0 else {"signal": signal.Signals(-code).name}
            ends.append(end | {"at": now, "exit": exit, "leader": pid == leader})
    with open(path, "w") as file:
        json.dump(ends, file)


main(*sys.argv[1:])
