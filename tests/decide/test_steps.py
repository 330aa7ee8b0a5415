"""The step planner, over random graphs, failures and stops."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from obit.decide.steps import Planner
from obit.model.reasons import Kind
from obit.model.spec import Step
from obit.model.status import Exit

GOOD, BAD, CRASH = Exit(code=0), Exit(code=1), Exit(signal="SIGSEGV")
LUCKY_RUNS = 40


@st.composite
def graphs(draw):
    steps = []
    for number in range(draw(st.integers(1, 8))):
        ephemeral = draw(st.sampled_from([False, False, False, True]))
        daemon = draw(st.sampled_from([False, False, False, True]))
        earlier = [s.name for s in steps if not s.daemon and (ephemeral or not s.ephemeral)]
        after = draw(st.lists(st.sampled_from(earlier), max_size=3)) if earlier else []
        steps.append(
            Step(
                name=f"s{number}",
                argv=("true",),
                after=tuple(after),
                ephemeral=ephemeral,
                daemon=daemon,
                max_failures=draw(st.integers(1 if daemon else 0, 3)),
                min_duration=draw(st.sampled_from([0.0, 1.0, 5.0])),
            )
        )
    return draw(st.permutations(steps))


class Simulation:
    """Plays the keeper, and checks each start against its own account of what has happened."""

    def __init__(self, steps, concurrency, budget, random):
        self.steps = {step.name: step for step in steps}
        self.concurrency, self.budget, self.random = concurrency, budget, random
        self.planner = Planner(steps, concurrency, budget)
        self.now, self.runs, self.halted = 0.0, 0, False
        self.running, self.lingering = [], []
        self.failures, self.last_end, self.last_exit = Counter(), {}, {}

    def spent(self, name):
        return 0 < self.steps[name].max_failures <= self.failures[name]

    def finished(self, name):
        step = self.steps[name]
        succeeded = self.last_exit.get(name) == GOOD and not step.daemon
        return name not in self.lingering and (succeeded or (step.ephemeral and self.spent(name)))

    def failed(self):
        return [
            name for name, step in self.steps.items() if self.spent(name) and not step.ephemeral
        ]

    def start(self, step):
        assert not self.halted
        assert not 0 < self.budget <= len(self.failed())
        assert all(map(self.finished, step.after))
        assert step.name not in self.running + self.lingering
        assert not self.spent(step.name) and not self.finished(step.name)
        assert self.now >= self.last_end.get(step.name, -10) + step.min_duration
        self.running.append(step.name)
        assert len(self.running + self.lingering) <= (self.concurrency or len(self.steps))
        sidecars = [name for name in self.running + self.lingering if self.steps[name].ephemeral]
        assert len(sidecars) < (self.concurrency or len(self.steps))

    def end_leader(self, name):
        self.runs += 1
        # Luck runs out, so that unlimited budgets and daemons end too.
        exit = BAD if self.steps[name].daemon else GOOD
        if self.runs < LUCKY_RUNS:
            exit = self.random.choice([GOOD, GOOD, BAD, CRASH])
        stopped = self.planner.halted
        failed = exit != GOOD and not stopped
        self.failures[name] += failed
        self.last_exit[name] = None if stopped else exit
        self.running.remove(name)
        self.lingering.append(name)
        self.planner.leader_ended(name, exit, stopped=stopped, failed=failed)

    def play(self, stop_at):
        for turn in range(1000):
            if turn == stop_at and not self.planner.halted:
                self.halted = True
                self.planner.halt()
            while step := self.planner.due(self.now):
                self.start(step)
            if not self.running + self.lingering:
                if self.planner.halted:
                    return
                self.now = self.planner.next_start
            elif (name := self.random.choice(self.running + self.lingering)) in self.running:
                self.end_leader(name)
            else:
                self.now += self.random.random()
                self.lingering.remove(name)
                self.last_end[name] = self.now
                self.planner.tree_emptied(name, self.now)
        raise AssertionError("it never ended")


@settings(max_examples=400)
@given(
    graphs(),
    st.integers(0, 3),
    st.integers(0, 3),
    st.none() | st.integers(0, 30),
    st.randoms(use_true_random=True),
)
def test_order_concurrency_and_budgets_hold_and_it_ends(
    steps, concurrency, budget, stop_at, random
):
    game = Simulation(steps, concurrency, budget, random)
    game.play(stop_at)
    outcome = game.planner.outcome
    assert {
        name: p.failures for name, p in game.planner.steps.items() if p.failures
    } == +game.failures
    assert (outcome is None) == game.halted
    if outcome is None:
        return
    unfinished = [
        step.name
        for step in steps
        if not step.ephemeral and not game.finished(step.name) and not game.spent(step.name)
    ]
    if 0 < budget <= len(game.failed()):
        assert outcome.kind is Kind.TOO_MANY_FAILURES
    else:
        assert outcome.kind is (Kind.DEPENDENCY_FAILED if unfinished else None)
    assert outcome.kind is None or outcome.step in game.failed()


def test_a_long_chain_is_planned_without_recursion():
    steps = [
        Step(name=str(n), argv=("true",), after=(str(n - 1),) * bool(n)) for n in range(20_000)
    ]
    planner = Planner(steps, 0, 1)
    while step := planner.due(0):
        planner.leader_ended(step.name, GOOD, stopped=False, failed=False)
        planner.tree_emptied(step.name, 0)
    assert planner.outcome.kind is None
    assert all(progress.runs == 1 for progress in planner.steps.values())
