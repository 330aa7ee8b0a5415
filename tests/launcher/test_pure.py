"""The summary of ranks, the choice of the one to blame, and PMI."""

import re

from hypothesis import given
from hypothesis import strategies as st

from obit.decide.blame import Failure, culprit
from obit.launcher.pmi import Abort, Pmi, Violation
from obit.model.status import Exit
from obit.show.why.ranks import name_ranks, summary


def test_the_summary_groups_ranks_by_how_they_ended():
    exits = dict.fromkeys(range(64), Exit(code=0)) | {7: Exit(signal="SIGSEGV")}
    assert summary(exits) == ["ranks 0-6, 8-63 exited 0; rank 7 killed by SIGSEGV"]
    assert summary({0: Exit(), 1: None}, ended=False) == ["rank 0 running; rank 1 not started"]
    assert name_ranks(range(1, 1000, 2)) == "ranks 1, 3, ..., 999"


@given(st.sets(st.integers(0, 999), min_size=1, max_size=12))
def test_named_ranks_can_be_read_back(ranks):
    spans = re.findall(r"(\d+)(?:-(\d+))?", name_ranks(sorted(ranks)))
    assert {n for low, high in spans for n in range(int(low), int(high or low) + 1)} == ranks


@given(st.randoms(use_true_random=True), st.integers(1, 255))
def test_the_summary_of_1000_ranks_stays_short(random, most):
    exits = {rank: Exit(code=random.randint(0, most)) for rank in range(1000)}
    lines = summary(exits, most_lines=8)
    assert len(lines) <= 9 and max(map(len, lines)) <= 140
    told = set(re.findall(r"exited (\d+)", " ".join(summary(exits))))
    assert told == {str(exit.code) for exit in exits.values()}


def failure(rank, at, **how):
    return Failure(rank=rank, at=at, words="", status=1, **how)


def test_the_earliest_failure_is_blamed_unless_it_looks_like_a_victim_s():
    def blamed(*failures):
        return culprit(failures).rank

    assert blamed(failure(0, 1.001), failure(1, 1.0)) == 1
    assert blamed(failure(0, 1.0), failure(1, 1.001, signal="SIGSEGV")) == 1
    assert blamed(failure(0, 1.0), failure(1, 1.03, signal="SIGSEGV")) == 0
    assert blamed(failure(0, 1.0, aborted=True), failure(1, 1.03, signal="SIGKILL")) == 1
    assert blamed(failure(0, 1.0, signal="SIGBUS"), failure(1, 1.001, signal="SIGSEGV")) == 0


def test_a_barrier_is_answered_when_all_have_come():
    replies = []
    pmi = Pmi("kvs", [0, 0], lambda *reply: replies.append(reply))
    pmi.hear(0, b"cmd=put kvsname=kvs key=k value=two words=here")
    pmi.hear(0, b"cmd=barrier_in")
    assert len(replies) == 1
    pmi.hear(1, b"cmd=barrier_in")
    pmi.hear(1, b"cmd=get kvsname=kvs key=k")
    assert replies[1:] == [
        *((rank, b"cmd=barrier_out rc=0\n") for rank in (0, 1)),
        (1, b"cmd=get_result rc=0 msg=success value=two words=here\n"),
    ]


COMMANDS = [name[4:].encode() for name in vars(Pmi) if name.startswith("_on_")]
KEYS = [b"key", b"value", b"exitcode", b"service", b"port", b"pmi_version"]
WORDS = st.lists(st.tuples(st.sampled_from(KEYS), st.binary(max_size=4)).map(b"=".join))
LINES = st.builds(
    lambda c, words: b" ".join([b"cmd=" + c, *words]), st.sampled_from(COMMANDS), WORDS
)


@given(st.lists(LINES | st.binary()))
def test_any_line_gets_one_reply_or_names_a_fault(lines):
    replies = []
    pmi = Pmi("kvs", [0], lambda _, reply: replies.append(reply))
    for count, line in enumerate(lines, 1):
        try:
            pmi.hear(0, line.replace(b"\n", b""))
        except (Violation, Abort) as fault:
            replies.append(f"{fault}\n".encode())
        assert len(replies) == count and replies[-1].count(b"\n") == 1
