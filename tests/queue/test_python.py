"""`obit.Queue`."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from pathlib import Path

import pytest

from obit.api.queue import Queue
from obit.model.errors import BadInput, ObitError
from obit.queue.client import Client
from obit.queue.home import Home

from harness import until


def test_futures_give_reports_as_their_jobs_end(queue):
    with Queue() as jobs:
        futures = jobs.map(["sh", "-c", 'exit "$0"'], ["0", "3", "0"], at_once=2)
        last = jobs.submit(["sh", "-c", "exit $CODE"], env={"CODE": "9"}, after=futures[0])
        codes = {future.id: future.result().exit.code for future in as_completed(futures)}
    assert codes == {"1.1": 0, "1.2": 3, "1.3": 0}
    assert last.done() and last.result().exit.code == 9
    assert Queue().job(1).result().id == "1.2"


def test_a_future_outlives_the_daemon_and_its_job_can_be_stopped(queue):
    future = Queue().job(queue.gated("job"))
    queue.started("job")
    with pytest.raises(TimeoutError):
        future.result(timeout=0.05)
    queue.kill(queue.daemon())
    assert future.report().state == "running"
    future.stop(grace="5s", signal="INT")
    assert (future.result().state, future.result().exit.signal) == ("stopped", "SIGINT")


def test_it_works_from_any_thread_and_leaves_the_callers_signals_and_children_alone(queue):
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    child = os.posix_spawnp("sh", ["sh", "-c", "exit 7"], os.environ)
    jobs = Queue()
    with ThreadPoolExecutor(4) as pool:
        futures = list(pool.map(lambda _: jobs.submit([Path("/bin/true")]), range(12)))
    assert all(future.result().succeeded for future in wait(futures).done)
    assert handlers == [signal.getsignal(number) for number in signal.valid_signals()]
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_future_can_be_awaited_and_its_job_rerun(queue):
    async def main():
        return await asyncio.wrap_future(jobs.submit(["sh", "-c", "exit $((2 - OBIT_ATTEMPT))"]))

    jobs = Queue()
    first = asyncio.run(main())
    assert (first.state, jobs.rerun(1, time="1m").result().state) == ("failed", "succeeded")


def test_closing_leaves_the_jobs_and_fails_their_futures(queue):
    jobs = Queue()
    future = jobs.submit(["true"], hold=True, time="1h")
    future.update(priority=3, time="+1h")
    jobs.close()
    assert isinstance(future.exception(), ObitError)
    future.release()
    until(lambda: jobs.ls(states="succeeded"))
    assert [(row["priority"], row["time"]) for row in jobs.ls()] == [(3, 7200)]


def test_bad_input_raises_at_once(queue):
    jobs = Queue()
    for command, settings in [
        ("true", {}),
        ([], {}),
        ([1], {}),
        (["true"], {"gpu": 1}),
        (["true"], {"cpus": 9}),
    ]:
        with pytest.raises(BadInput):
            jobs.submit(command, **settings)
    with pytest.raises(BadInput):
        jobs.job(17)


def listening(jobs):
    """A held job's future, once the Queue follows the daemon's changes."""
    held = jobs.submit(["true"], hold=True)
    jobs.submit(["true"]).result()
    return held


def sockets():
    links = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return {link for link in links if "socket:" in link}


def test_many_jobs_share_a_few_connections_which_end_with_the_last_job(queue, monkeypatch):
    jobs, before, connect, made = Queue(), sockets(), Home.connect, []
    held = listening(jobs)
    monkeypatch.setattr(Home, "connect", lambda home: made.append(home) or connect(home))
    futures = [jobs.submit(["true"]) for _ in range(30)]
    assert all(future.result().succeeded for future in futures)
    assert len(made) <= 2
    held.stop()
    assert held.result().state == "stopped"
    until(lambda: sockets() <= before)


def test_a_job_that_ends_before_its_submitter_knows_its_id_is_not_missed(queue, monkeypatch):
    jobs, submit = Queue(), Client.submit
    witness = listening(jobs)

    def slow_submit(client, *arguments, **keywords):
        ids = submit(client, *arguments, **keywords)
        jobs.client.wait(ids=ids)
        witness.stop()
        witness.result()  # so the earlier ending has been heard too
        return ids

    monkeypatch.setattr(Client, "submit", slow_submit)
    assert jobs.submit(["sh", "-c", "exit 4"]).result().exit.code == 4


def test_a_job_is_queued_once_though_the_kept_connections_daemon_has_died(queue):
    jobs = Queue()
    held = listening(jobs)
    queue.kill(queue.daemon())
    assert jobs.submit(["true"]).result().id == "3"
    held.release()
    assert held.result().succeeded and len(jobs.ls()) == 3
