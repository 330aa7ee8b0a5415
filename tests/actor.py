"""A process for jobs under test. It writes what happens to it to ./events, a JSON line each.

    actor.py NAME [OPTIONS] [-- CHILD...]

With no options it has no handler. Every actor ends by itself after a minute, or once ./over exists.
"""

import json
import os
import signal
import subprocess
import sys
import time

NAME, *WORDS = sys.argv[1:]
CHILD = WORDS[WORDS.index("--") + 1 :] if "--" in WORDS else []
OPTIONS = dict(word[2:].partition("=")[::2] for word in WORDS[: len(WORDS) - len(CHILD)])
EVENTS = os.path.abspath("events")
OVER = os.path.abspath("over")
GIVE_UP = time.monotonic() + 60
seen = []


def note(event, **facts):
    line = {"name": NAME, "event": event, "pid": os.getpid(), "at": time.monotonic(), **facts}
    fd = os.open(EVENTS, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(fd, (json.dumps(line) + "\n").encode())
    os.close(fd)


def idle(until=lambda: False):
    while not until():
        if os.path.exists(OVER) or time.monotonic() > GIVE_UP:
            os._exit(99)
        time.sleep(0.01)


def record(number, _frame):
    note("signal", signal=signal.Signals(number).name)
    if number not in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH):
        seen.append(number)


def named(option, default):
    return [signal.Signals["SIG" + name] for name in (OPTIONS[option] or default).split(",")]


def prepare():
    if "daemon" in OPTIONS:
        if os.fork():
            os._exit(0)
        os.setsid()
        if os.fork():
            os._exit(0)
    child = subprocess.Popen(CHILD) if CHILD else None
    for number in named("ignore", "TERM") if "ignore" in OPTIONS else ():
        signal.signal(number, signal.SIG_IGN)
    for option in {"saves", "stubborn", "hears"} & OPTIONS.keys():
        for number in named(option, "TERM"):
            signal.signal(number, record)
    if "sigwait" in OPTIONS:
        signal.pthread_sigmask(signal.SIG_BLOCK, named("sigwait", "TERM"))
    return child


def save(child):
    if "forwards" in OPTIONS:
        time.sleep(0.05)
        child.send_signal(seen[0])
    if "waits" in OPTIONS or "forwards" in OPTIONS:
        child.wait()
    if "then" in OPTIONS:
        subprocess.run(OPTIONS["then"], shell=True, check=True)
    if "gate" in OPTIONS:
        idle(lambda: os.path.exists(OPTIONS["gate"]))
    time.sleep(float(OPTIONS.get("takes", 0.2)))  # a second signal would show in this time
    if "needs-child" in OPTIONS and child.poll() is not None:
        sys.exit("its child had died")
    print(f"{NAME} says goodbye", flush=True)
    note("saved")
    sys.exit(int(OPTIONS.get("code", 0)))


def main():
    child = prepare()
    note("ready")
    while "sigwait" in OPTIONS and not seen:
        if info := signal.sigtimedwait(named("sigwait", "TERM"), 60):
            record(info.si_signo, None)
        else:
            return
    idle(lambda: seen and ("saves" in OPTIONS or "sigwait" in OPTIONS))
    save(child)


main()
