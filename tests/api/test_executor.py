"""Functions as jobs."""

import ctypes
import os
import time
from concurrent.futures import CancelledError, wait

import pytest

import obit


def test_results_and_exceptions_come_back_as_usual(queue):
    offset = 10

    def check(value):
        raise FileNotFoundError(f"no {value}")

    with obit.Executor(time="1m", env={"WORD": "hi"}) as pool:
        assert list(pool.map(lambda n: n + offset, range(3))) == [10, 11, 12]
        assert pool.submit(os.getenv, key="WORD").result() == "hi"
        with pytest.raises(FileNotFoundError, match="no data") as raised:
            pool.submit(check, "data").result()
    assert "in check" in str(raised.value.__cause__)
    assert (queue.ls()[-1]["name"], queue.ls()[-1]["cause"]["kind"]) == ("check", "not-found")
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(print)


def test_a_crash_or_a_limit_raises_an_error_with_the_report(queue):
    with obit.Executor() as pool, obit.Executor(time=1) as hurried:
        crashed, late = pool.submit(lambda: ctypes.string_at(0)), hurried.submit(time.sleep, 60)
    assert isinstance(crashed.exception(), obit.JobFailed)
    assert crashed.exception().report.exit.signal == "SIGSEGV"
    assert late.exception().report.reason == "wall-time-limit"


def test_only_a_call_that_has_not_started_can_be_cancelled(queue):
    pool = obit.Executor(cpus=2)
    running, waiting = pool.submit(time.sleep, 60), pool.submit(print)
    queue.reaches(running.job.id, "running")
    assert (running.cancel(), running.running(), waiting.cancel()) == (False, True, True)
    running.job.stop()
    assert not wait([running, waiting], timeout=30).not_done
    with pytest.raises(CancelledError):
        waiting.result()


def test_a_bad_setting_is_refused_at_once():
    with pytest.raises(obit.BadInput, match="memory"):
        obit.Executor(memory="lots")
