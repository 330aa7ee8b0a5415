"""The cascade, over random trees in which processes end at random."""

import signal

from hypothesis import given, settings
from hypothesis import strategies as st

from obit.decide.audience import audience
from obit.decide.forwarding import worth_suspending
from obit.decide.stop import Cascade, Hold
from obit.model.process import Process
from obit.model.stop import Rules

TERM = 1 << (signal.SIGTERM - 1)
BACKGROUND = 1 << (signal.SIGINT - 1) | 1 << (signal.SIGQUIT - 1)
GRACE = 10.0
PLAIN = ["bash", "python", "gzip", "xargs"]


@st.composite
def trees(draw, commands=(*PLAIN, "make", "timeout", "obit"), pipes=True):
    table = {}
    pids = range(100, 100 + draw(st.integers(1, 9)))
    for pid in pids:
        process = Process(pid, draw(st.sampled_from([1, *table])), draw(st.sampled_from(commands)))
        process.program = process.command
        process.caught = draw(st.sampled_from([0, TERM]))
        process.ignored = draw(st.sampled_from([0, BACKGROUND]))
        process.stdin = draw(st.sampled_from(["shared", "null", "other"]))
        if pipes and draw(st.booleans()):
            process.reads_pipe = True
            process.writers = tuple({*draw(st.lists(st.sampled_from(pids), max_size=2))} - {pid})
        table[pid] = process
    return table


def end(table, pid):
    del table[pid]
    for process in table.values():
        if process.ppid == pid:
            process.ppid = 1


def play(table, rules, random, ends):
    """Yields each plan, with the time and the ledger as they were before it."""
    ledger = {}
    cascade = Cascade(rules, ledger, leader=100)
    for tick in range(25):
        now = tick * GRACE / 25
        plan = cascade.plan(table, now, doomed_only=tick == 0)
        yield now, plan, dict(ledger)
        ledger.update((process.identity, number) for process, number in plan.sends)
        for process in list(table.values()):
            doomed = process.identity in ledger and not process.caught
            if ends and (doomed or random.random() < 0.04):
                end(table, process.pid)


@settings(max_examples=200)
@given(
    trees(),
    st.sampled_from(["cascade", "tree", "leader"]),
    st.booleans(),
    st.randoms(use_true_random=True),
)
def test_nobody_is_signalled_twice_and_parents_come_first(table, scope, leftovers, random):
    rules = Rules(grace=GRACE, scope=scope, leftovers=leftovers)
    for now, plan, ledger in play(table, rules, random, ends=True):
        pids = [process.pid for process, _ in plan.sends]
        assert len(set(pids)) == len(pids)
        assert not any(process.identity in ledger for process, _ in plan.sends)
        assert all(process.ppid not in pids[at:] for at, (process, _) in enumerate(plan.sends))
        accounted = {*pids, *plan.held, *(pid for pid, _ in ledger)}
        assert now == 0 or accounted >= table.keys()


@given(trees(PLAIN, pipes=False), st.randoms(use_true_random=True))
def test_without_launchers_and_pipes_nobody_is_held_past_the_hold_back(table, random):
    for now, plan, _ in play(table, Rules(grace=GRACE), random, ends=True):
        assert now < GRACE / 2 or not plan.held


@given(trees(["python"], pipes=False), st.randoms(use_true_random=True))
def test_before_the_hold_back_nobody_beneath_a_handler_is_signalled(table, random):
    for now, plan, _ in play(table, Rules(grace=GRACE), random, ends=True):
        for process, _ in plan.sends if now < GRACE / 2 else ():
            while process := table.get(process.ppid):
                assert not process.caught


@settings(max_examples=500)
@given(trees(), st.randoms(use_true_random=True))
def test_holds_never_deadlock(table, random):
    *_, (_, _, ledger) = play(table, Rules(grace=GRACE), random, ends=False)
    assert ledger


@given(trees(), st.randoms(use_true_random=True))
def test_only_a_held_handler_is_suspended_and_only_before_its_holder_is_told(table, random):
    for _, plan, ledger in play(table, Rules(grace=GRACE), random, ends=True):
        for process, holder in worth_suspending(table, plan, ledger, signal.SIGTERM, session=0):
            assert process.caught and plan.held[process.pid][1] == holder
            assert table[holder].identity not in ledger


def test_a_process_group_that_could_be_hung_up_on_is_not_suspended():
    for pgid, session, expected in ((100, 1, 1), (100, 100, 1), (101, 100, 0)):
        table = {
            100: Process(100, 1, "python", pgid=100, session=session, caught=TERM),
            101: Process(101, 100, "python", pgid=pgid, session=session, caught=TERM),
        }
        plan = Cascade(Rules(grace=GRACE), {}).plan(table, 0)
        assert len(worth_suspending(table, plan, {}, signal.SIGTERM, session=1)) == expected


def test_torchrun_is_left_to_forward_only_if_it_would_wait_out_the_grace():
    for grace, first in ((30, 100), (45, 101)):
        table = {
            100: Process(100, 1, "pt_elastic", caught=TERM),
            101: Process(101, 100, "python", caught=TERM),
        }
        plan = Cascade(Rules(grace=grace), {}).plan(table, 0)
        assert [process.pid for process, _ in plan.sends] == [first]
        assert [hold for hold, _ in plan.held.values()] == [
            Hold.LAUNCHER if first == 100 else Hold.CHILDREN
        ]


def test_a_launcher_that_was_passed_over_is_not_told_while_its_workers_live():
    table = {
        100: Process(100, 1, "pt_elastic", caught=TERM),
        101: Process(101, 100, "python", caught=TERM),
    }
    ledger = {}
    cascade = Cascade(Rules(grace=45), ledger)
    for now in range(45):
        ledger.update((process.identity, n) for process, n in cascade.plan(table, now).sends)
    assert [pid for pid, _ in ledger] == [101]


def test_mpich_is_left_to_forward_if_it_has_ranks_on_other_machines():
    table = {
        100: Process(100, 1, "mpiexec.hydra", caught=TERM),
        101: Process(101, 100, "hydra_pmi_proxy"),
        102: Process(102, 101, "python", caught=TERM),
        103: Process(103, 102, "loader"),
    }
    for more, first in (({}, 102), ({104: Process(104, 100, "ssh")}, 100)):
        plan = Cascade(Rules(grace=GRACE), {}).plan(table | more, 0)
        assert [process.pid for process, _ in plan.sends] == [first]


@given(trees(["python"], pipes=False))
def test_a_message_goes_to_each_topmost_handler_and_no_other(table):
    def beneath_a_handler(process):
        parent = table.get(process.ppid)
        return parent is not None and (parent.caught or beneath_a_handler(parent))

    expected = {p.pid for p in table.values() if p.caught and not beneath_a_handler(p)}
    assert {p.pid for p in audience(table, [100], signal.SIGTERM, "handlers")} == expected
