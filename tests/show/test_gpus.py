"""Each GPU's use and holder, in `top` and `web`."""

import os
import re

import nvidia
import pytest

from obit.linux.login import user
from obit.show.jobs import gpus
from obit.show.jobs.gpus import Card
from obit.show.live.board import Board, Summary
from obit.show.top.paint import DARK, Painter

from harness import OBIT, until


@pytest.fixture
def machine(queue, monkeypatch):
    """Job 1 computes on GPU 0, and a stranger on GPU 2."""
    queue.configure("cpus = 8\n")
    machine = nvidia.Machine(monkeypatch)
    queue.gated("train", "--gpus", "1")
    own = nvidia.context(0, queue.started("train")[0], 10240)
    machine.set(busy=97, contexts=[own, nvidia.context(2, os.getpid(), 1024)])
    return machine


def test_top_and_web_show_each_cards_use_and_holder_and_a_failure(machine, server, terminal):
    top = terminal(f"{OBIT} top")
    top.shows(r"GPU 0 ━+ 97%, 10 GiB of 80 GiB +job 1\s+GPU 1 .* free\s+GPU 2 .*outside the queue")
    page = re.sub(r"(<[^>]*>|\s)+", " ", server.ask("/parts/summary").text)
    assert "GPU 0 97%, 10 GiB of 80 GiB job 1 GPU 1" in page
    assert f"{user()}, outside the queue" in page
    machine.set(fault="down")
    top.shows("GPUs unknown: nvidia-smi failed")
    until(lambda: "GPUs unknown: nvidia-smi failed" in server.ask("/parts/summary").text)


def test_a_job_that_leaves_its_card_idle_is_marked(queue, machine, monkeypatch):
    monkeypatch.setattr(gpus, "IDLE", 1)
    board = Board(queue.client, "a test")
    until(lambda: "outside" in board.summary().cards[2].holders)
    idler = queue.gated("idler", "--gpus", "1")
    until(lambda: [card.wasted for card in board.summary().cards] == [False, True, False])
    assert board.job(idler).explanation.startswith("on GPU 1, IDLE for")
    assert board.job("1").explanation == "on GPU 0"


def test_many_cards_take_few_lines_and_an_idle_one_is_never_left_out():
    cards = [Card(f"GPU {n}", "", 0.5, "50%", f"job {n}", wasted=n == 55) for n in range(56)]
    lines = Painter(DARK).cards(Summary({}, (), "", tuple(cards)), 80, 4).plain.splitlines()
    assert (len(lines), max(map(len, lines)) <= 80) == (5, True)
    assert "job 55" in lines[0] and "48 more" in lines[-1]
