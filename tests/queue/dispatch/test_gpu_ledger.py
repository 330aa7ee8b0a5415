"""Whose the processes on a GPU are taken to be, over readings at given times."""

import os

import pytest

from obit.queue.dispatch.gpu_ledger import LINGER, Holding, Ledger
from obit.queue.nvidia_smi import Context, Device, Reading
from obit.show.jobs.gpus import held

ME, UNSEEN = os.getpid(), 2**22 + 1  # the second is above the highest pid
MINE = Holding("mine", (0, 1), os.getppid())
OTHER = Holding("other", (0,), None)


def on(gpu, pid, mebibytes=9000, program="python"):
    return Context((gpu,), pid, mebibytes and mebibytes << 20, program)


def read(ledger, now, holdings, *contexts, busy=0.5):
    devices = {number: Device(number, number, "", "", busy=busy) for number in (0, 1)}
    ledger.enter(Reading({}, devices, contexts), holdings, now, now, 256 << 20)
    return sorted({gpu for gpu, _ in ledger.users})


@pytest.mark.parametrize(
    ("contexts", "busy"),
    [
        ([on(0, ME, 596, "/usr/libexec/gnome-remote-desktop-daemon")], []),
        ([on(0, ME, None, "nvidia-cuda-mps-server"), on(0, 1, 200, "/opt/a viewer")], []),
        ([on(0, ME, 20_000, "nvidia-cuda-mps-server")], [0]),
        ([on(0, ME, 200), on(0, 1, 200), on(1, 1, 200)], [0]),
        ([on(1, UNSEEN, None)], [1]),
    ],
)
def test_only_a_small_context_leaves_a_card_free(contexts, busy):
    assert read(Ledger({}), 0, [], *contexts) == busy


def test_a_job_on_a_card_that_it_was_not_given_makes_that_busy():
    assert read(Ledger({}), 0, [MINE._replace(gpus=(0,))], on(0, ME), on(1, ME)) == [1]


def test_a_process_stays_its_jobs_when_the_keeper_dies():
    ledger = Ledger({})
    assert read(ledger, 0, [MINE], on(0, ME)) == []
    assert read(ledger, 1, [MINE._replace(keeper=None)], on(0, ME)) == []


def test_in_a_container_a_new_pid_is_the_holders_and_an_older_one_a_strangers():
    ledger = Ledger({})
    assert read(ledger, 0, [], on(1, UNSEEN)) == [1]
    assert read(ledger, 1, [MINE], on(1, UNSEEN), on(0, UNSEEN + 1, 500)) == [1]
    assert ledger.peaks == {"mine": 500 << 20}


def test_a_card_is_clear_only_by_a_reading_after_the_end_and_is_busy_if_never_left():
    ledger = Ledger({})
    read(ledger, 0, [OTHER])
    ledger.release("other", (0,), 1)
    assert ledger.uncleared == {0}
    assert (read(ledger, 2, [], on(0, UNSEEN)), ledger.uncleared) == ([], {0})
    assert read(ledger, 2 + LINGER, [], on(0, UNSEEN)) == [0]
    assert (read(ledger, 3 + LINGER, []), ledger.uncleared) == ([], set())


def test_a_job_is_marked_for_each_card_that_it_has_left_idle_for_a_while():
    ledger = Ledger({})

    def words(now, *contexts, busy):
        read(ledger, now, [MINE], *contexts, busy=busy)
        return held(MINE.gpus, [ledger.idle("mine", gpu) for gpu in MINE.gpus])

    assert words(0, on(0, ME), busy=0.9) == "on GPUs 0, 1"
    assert words(40, on(0, ME), busy=0) == "on GPUs 0, 1; GPU 1 IDLE for 40 s"
    assert words(75, on(0, ME), busy=0.01) == "on GPUs 0, 1, IDLE for 35 s"
    assert words(80, on(0, ME), on(1, ME), busy=None) == "on GPUs 0, 1"
