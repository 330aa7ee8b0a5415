"""The table of an attempt's life, driven by every trigger in every phase."""

from itertools import product

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from obit.decide import actions as do
from obit.decide import lifecycle
from obit.decide import triggers as on
from obit.decide.actions import Stage
from obit.decide.lifecycle import Life, Phase
from obit.keeper import attempt
from obit.model.reasons import Kind
from obit.model.stop import NextAction, StopRequest

REQUESTS = st.builds(
    StopRequest,
    reason=st.sampled_from([Kind.STOP_REQUESTED, Kind.WALL_TIME_LIMIT, Kind.LEFTOVERS]),
    grace=st.sampled_from([None, 0, 5]),
    then=st.sampled_from([None, *NextAction]),
)
FIELDS = {
    on.StopAsked: {"request": REQUESTS},
    on.StopSignalSeen: {"signal": st.just(15), "group": st.none()},
    on.LimitReached: {"request": REQUESTS, "kill": st.booleans(), "has_killed": st.booleans()},
    on.SignalAsked: {"signal": st.just(10)},
    on.OutcomeKnown: {"failure": st.none() | REQUESTS, "steps_running": st.booleans()},
    on.StageOver: {"succeeded": st.booleans()},
    on.FinalTimeUp: {"request": REQUESTS},
}
KINDS = on.Trigger.__subclasses__()
# What an action promises will be emitted, sooner or later.
ANSWERS = {
    do.Prepare: on.Prepared,
    do.RunStage: on.StageOver,
    do.Diagnose: on.Diagnosed,
    do.Sweep: on.NothingLeft,
    do.AwaitCompanion: on.CompanionDone,
    do.DrainOutput: on.OutputWritten,
}
ON_STEPS = (do.StopSteps, do.KillSteps, do.SpareSignalled)


def triggers(kind):
    return st.fixed_dictionaries(FIELDS.get(kind, {})).map(lambda fields: kind(**fields))


def test_every_pair_of_phase_and_trigger_is_named_once():
    named = [(phase, kind) for kind, phases, _ in lifecycle.ROWS for phase in phases]
    assert sorted(named, key=repr) == sorted(product(Phase, KINDS), key=repr)


def test_the_attempt_can_perform_every_action():
    assert set(attempt._PERFORM) == set(do.Action.__subclasses__())


class Attempts(RuleBasedStateMachine):
    """Any trigger may come at any time, wanted or not."""

    @initialize(set_up=st.booleans(), final=st.booleans())
    def begin(self, set_up, final):
        self.life = Life(has_set_up=set_up, has_final=final)
        self.done, self.awaited = [], on.Due

    def apply(self, trigger):
        before = self.life
        self.life, actions = lifecycle.advance(before, trigger)
        assert self.life.phase.value >= before.phase.value
        for action in actions:
            assert not isinstance(action, ON_STEPS) or self.awaited is on.StageOver
            self.awaited = ANSWERS.get(type(action), self.awaited)
            self.done.append(action)
        if isinstance(trigger, on.StopAsked) and before.phase is Phase.DIAGNOSING:
            assert not actions and self.life.deferred[-1] == trigger
        elif isinstance(trigger, on.StopAsked) and before.phase.value < Phase.SWEEPING.value:
            assert actions[0] == do.RecordReason(request=trigger.request)

    @rule(trigger=st.sampled_from(KINDS).flatmap(triggers))
    def anything(self, trigger):
        self.apply(trigger)

    @precondition(lambda self: self.life.phase is not Phase.ENDED)
    @rule(data=st.data())
    def what_was_promised(self, data):
        self.apply(data.draw(triggers(self.awaited)))

    def teardown(self):
        """The promised triggers alone must bring it to its end."""
        if not hasattr(self, "life"):
            return
        for _ in Phase:
            self.apply(self.awaited(**{"succeeded": True} if self.awaited is on.StageOver else {}))
        assert self.life.phase is Phase.ENDED
        kinds = [type(action) for action in self.done]
        once = [do.Sweep, do.AwaitCompanion, do.DrainOutput, do.RecordEnd]
        assert [kind for kind in kinds if kind in once] == once
        assert kinds.count(do.RecordVerdict) == kinds.count(do.Start) <= 1
        stages = [action.stage for action in self.done if isinstance(action, do.RunStage)]
        assert stages == [stage for stage in Stage if stage in stages]
        assert (Stage.FINAL in stages) == (self.life.has_final and do.Start in kinds)
        assert set(kinds[kinds.index(do.RecordEnd) + 1 :]) <= {do.DropOutput}


TestAttempts = Attempts.TestCase


def test_a_limit_that_falls_due_after_the_outcome_is_no_reason():
    limit = on.LimitReached(request=StopRequest(reason=Kind.WALL_TIME_LIMIT))
    life, _ = lifecycle.advance(Life(Phase.RUNNING), on.OutcomeKnown())
    assert lifecycle.advance(life, limit) == (life, ())
    assert lifecycle.advance(life, limit.replace(kill=True))[1][-1] == do.KillSteps()


def test_the_final_steps_of_a_stopped_job_are_stopped_only_by_a_grace():
    life = Life(Phase.FINAL, stopped=True)
    for grace, count in ((None, 1), (0, 2)):
        asked = on.StopAsked(request=StopRequest(grace=grace))
        assert len(lifecycle.advance(life, asked)[1]) == count


def test_a_stop_that_comes_during_the_diagnosis_reaches_the_final_steps():
    asked = on.StopAsked(request=StopRequest())
    life, _ = lifecycle.advance(Life(Phase.DIAGNOSING, has_final=True), asked)
    _, actions = lifecycle.advance(life, on.Diagnosed())
    assert [type(action) for action in actions] == [do.RunStage, do.RecordReason, do.StopSteps]
