"""How soon `obit top` and `obit web` show the job list, with 100 jobs and with 100,000,
and what it costs to open a log that is huge or awkward.

python benchmarks/viewing.py [ROUNDS]
"""

import os
import pty
import subprocess
import sys
import termios
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from measure import OBIT, in_turns, private_queue, row, timed

from obit.model.spec import command_job

NAME = "needle"
Environment = dict[str, str]


def top(env: Environment, name: str = NAME) -> float:
    """From the command's start until a job's name is on the terminal."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    began, shown = time.monotonic(), b""
    with subprocess.Popen([OBIT, "top"], stdin=theirs, stdout=theirs, stderr=theirs, env=env) as ui:
        os.close(theirs)
        try:
            while name.encode() not in shown:
                shown += os.read(ours, 65536)
            taken = time.monotonic() - began
        finally:
            ui.kill()
    os.close(ours)
    return taken


@contextmanager
def served(env: Environment) -> Iterator[Callable[[str], float]]:
    """Gives a function that times a request."""
    with subprocess.Popen([OBIT, "web"], stdout=subprocess.PIPE, text=True, env=env) as server:
        origin, _, token = server.stdout.readline().strip().partition("/#token=")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.addheaders = [("Authorization", f"Bearer {token}")]

        def fetch(path: str) -> float:
            began = time.monotonic()
            with direct.open(origin + path) as response:
                assert NAME.encode() in response.read()
            return time.monotonic() - began

        try:
            yield fetch
        finally:
            server.terminate()


def compare(what: str, rounds: int, small: Callable[[], float], large: Callable[[], float]) -> None:
    times = in_turns(rounds, {"small": small, "large": large})
    ratio = times["large"] / times["small"]
    row(what, f"{ratio:.2f} x, {times['large'] * 1000:.0f} ms", ratio <= 2, "2 x")


def logs(rounds: int) -> None:
    """Each is touched before it is opened, so the page is rendered afresh."""
    lines = b"a line of ordinary length, as most logs have\n" * 2200
    bar = b"\rbatch %7d |" + b"#" * 70 + b"| loss=0.123"
    awkward = {
        "a line of 100 MB": b"x" * 10**8,
        "30 MB of one bar": b"".join(bar % n for n in range(300_000)),
        "30 MB of nested bars": b"".join(b"\n" + bar % n + b"\x1b[A" for n in range(300_000)),
    }
    with private_queue() as (client, env), served(env) as fetch:
        client.wait(ids=client.submit([command_job(["true"]).replace(name=NAME)] * 2))
        paths = {id: Path(client.home.logs, f"{id}.log") for id in (1, 2)}

        def page(id: int) -> float:
            paths[id].touch()
            return fetch(f"/parts/job?job={id}&tab=log")

        def tail(id: int) -> float:
            return timed(OBIT, "logs", str(id), "--tail", "100", env=env)

        paths[1].write_bytes(lines)
        with paths[2].open("wb") as log:
            log.seek(10**10)
            log.write(lines)
        for what, measure in (("obit web", page), ("obit logs --tail", tail)):
            sizes = (partial(measure, id) for id in paths)
            compare(f"{what}, a log of 10 GB beside 100 kB", 5 * rounds, *sizes)
        for what, data in awkward.items():
            paths[2].write_bytes(b"the line before\n" + data)
            taken = in_turns(rounds, {what: partial(page, 2)})[what]
            row(f"obit web, {what}", f"{taken * 1000:.0f} ms")


def main(rounds: int) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    logs(rounds)
    with private_queue() as (few, small), private_queue() as (many, large):
        for client, count in ((few, 100), (many, 100_000)):
            client.pause()
            for _ in range(100):
                client.submit([command_job(["true"]).replace(name=NAME)] * (count // 100))
        with served(small) as of_few, served(large) as of_many:
            for state in ("queued", "ended"):
                what = f"100,000 {state} jobs beside 100"
                lists = (partial(fetch, "/parts/jobs") for fetch in (of_few, of_many))
                compare(f"obit web, {what}", 5 * rounds, *lists)
                compare(f"obit top, {what}", rounds, partial(top, small), partial(top, large))
                few.stop(all=True)
                many.stop(all=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
