"""What both viewers read."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.model.errors import ObitError
from obit.show.live.board import PAGE, Board, NoDaemon
from obit.show.live.jobs import choice

from harness import until


@pytest.fixture
def board(queue):
    board = Board(queue.client, "a test")
    board.start_daemon()
    return board


def ids(listing):
    return [job.id for job in listing.jobs]


@given(st.text("aB[]!-^é\\.", min_size=1, max_size=8))
def test_a_filter_finds_a_name_by_any_part_in_any_case(part):
    assert fnmatchcase(f"x{part.swapcase()}y", choice(part).name)
    assert not fnmatchcase("xy", choice(part).name)


def test_filters_choose_by_name_state_queue_and_id(queue, board):
    queue.configure("cpus = 2\n[queues.short]\n")
    queue.client.pause()
    queue.submit("--name", "Train-1", "true")
    queue.submit("--name", "failed", "--queue", "short", "true")
    queue.submit("--array", "1-3", "true")
    board.act("hold", "3.2")
    expected = {
        "": ["3", "2", "1"],
        "TRAIN": ["1"],
        "name:failed": ["2"],
        "failed": [],
        "queue:short": ["2"],
        "held": ["3"],
        "3": ["3.1", "3.2", "3.3"],
        "3 held": ["3.2"],
        "99": [],
    }
    assert {text: ids(board.listing(text)) for text in expected} == expected


def test_an_old_running_job_comes_first_and_is_kept_once_it_ends(queue, board):
    queue.gated("old")
    queue.started("old")
    queue.client.pause()
    queue.client.submit([queue.spec("true")] * (PAGE + 5))
    listing = board.listing()
    assert (ids(listing)[:2], listing.more) == (["1", str(PAGE + 6)], True)
    assert not board.listing(limit=2 * PAGE).more
    queue.open("old")
    queue.ending("1")
    assert "1" not in ids(board.listing())
    assert "1" in ids(board.listing(keep="1"))


def test_the_tree_has_orphans_and_says_who_handles_the_signal(queue, board):
    queue.gated("other")
    script = "trap : TERM; (setsid sleep 61 &); (trap '' TERM; sleep 62; :); :"
    id = queue.submit("--idle-timeout", "1h", "--", "sh", "-c", script)
    queue.reaches(id, "running")

    def drawn():
        return [(b.lines, b.program, b.on_stop) for b in board.tree(id).branches]

    expected = [
        ("", "sh", "handles"),
        ("└─ ", "sh", "ignores"),
        ("   └─ ", "sleep", "ignores"),
        ("", "sleep", "dies"),
    ]
    until(lambda: drawn() == expected, "the whole tree")


def test_a_process_is_called_in_the_tree_what_the_timeline_calls_it(queue, board):
    Path("job.sh").write_text("#!/bin/sh\nsleep 60\n")
    Path("job.sh").chmod(0o755)
    id = queue.submit("--", "./job.sh")
    until(lambda: len(board.tree(id).branches) == 2)
    leader = board.tree(id).branches[0]
    assert (leader.program, leader.arguments) == ("job.sh:", "sh ./job.sh")


def test_a_second_stop_kills_and_a_third_is_refused(queue, board):
    id = queue.gated("job", "--grace", "1h", stubborn=True)
    queue.started("job")
    board.act("stop", id)
    until(Path("job.terms").exists)
    assert [action.name for action in board.job(id).actions] == ["kill"]
    board.act("kill", id)
    assert queue.ending(id)["exit"]["signal"] == "SIGKILL"
    assert [action.name for action in board.job(id).actions] == ["rerun"]
    with pytest.raises(ObitError, match="already ended"):
        board.act("stop", id)


def test_looking_does_not_bring_back_a_daemon_that_was_stopped(queue, board):
    queue.do("daemon", "stop")
    with pytest.raises(NoDaemon):
        board.listing()
    assert queue.client.status() is None
