"""What a pool costs: at each job's start, and with many members who each have a long queue.

python benchmarks/pool.py
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from measure import OBIT, cpu_seconds, in_turns, pss, row

from obit.model.arrays import parse_array
from obit.model.spec import command_job
from obit.pool.client import PoolAddress, ask
from obit.pool.protocol import AskStatus, Status
from obit.queue.client import Client

JOBS, MEMBERS, WAITING = 200, 50, 10_000


@contextmanager
def arbiter(cpus: int) -> Iterator[tuple[str, int]]:
    """Its socket and its pid."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pool.toml").write_text(f"cpus = {cpus}\n")
        words = [OBIT, "pool", "serve", "--socket", "socket", "--config", "pool.toml"]
        with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE) as process:
            process.stderr.readline()
            try:
                yield f"{folder}/socket", process.pid
            finally:
                process.terminate()


@contextmanager
def queue(config: str) -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text(config)
        client = Client(home)
        try:
            yield client
        finally:
            client.stop(all=True, grace=0)
            client.wait(states=["stopping"])
            client.shut_down()


def each_job(client: Client) -> float:
    """Separate jobs on one slot, so that each start waits for the last job's end."""
    ids = client.submit([command_job(["true"]).replace(hold=True)] * JOBS)
    began = time.monotonic()
    client.release(ids=ids)
    client.wait(ids=ids)
    return (time.monotonic() - began) / JOBS


def start() -> None:
    with arbiter(1) as (socket, _), queue(f'pool = "{socket}"') as member, queue("cpus = 1") as own:
        contenders = {"pool": partial(each_job, member), "alone": partial(each_job, own)}
        pooled, alone = in_turns(7, contenders).values()
    figure = f"{pooled * 1000:.1f} - {alone * 1000:.1f} = {(pooled - alone) * 1000:.1f} ms"
    row("a pool adds to each job", figure, pooled - alone < 0.002, "2 ms")


def crowd() -> None:
    array = command_job(["sleep", "1"]).replace(array=parse_array(f"1-{WAITING}"))
    with arbiter(8) as (socket, pid), ExitStack() as members:
        for _ in range(MEMBERS):
            members.enter_context(queue(f'pool = "{socket}"')).submit([array])
        before, began = cpu_seconds([pid]), time.monotonic()
        time.sleep(10)
        share = (cpu_seconds([pid]) - before) / (time.monotonic() - began)
        began = time.monotonic()
        status = ask(PoolAddress(socket), AskStatus(), Status)
        took, waiting = time.monotonic() - began, sum(one.count for one in status.waiting)
        row(f"{MEMBERS} members, {waiting:,} waiting: status", f"{took * 1000:.0f} ms")
        row("the arbiter, at 8 starts a second", f"{share:.1%} of a core, {pss([pid]):.0f} MiB")


if __name__ == "__main__":
    start()
    crowd()
