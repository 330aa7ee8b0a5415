"""The life of one attempt: a table from its phase and a trigger to its next phase and actions.

    WAITING -> PREPARING -> SETTING_UP -> RUNNING -> CLEARING_UP
       |           |            |            |           |
       |           |            +------> STOPPING <------+        a stop, or a limit
       |           |                         |
       |           |               (the stage is over, from any of those four)
       |           |                         v
       |           |                     DIAGNOSING
       |           |                         v
       |           |                       FINAL                  if it has final steps
       |           |                         v
       +-----------+---- a stop -------> SWEEPING -> CONSULTING -> DRAINING ---------> ENDED
                                                                      +--> RECORDED -----^

The rules:

1. Every cause of a stop is recorded as a reason, but a stage is stopped only once.
2. A limit that falls due when the outcome is known has ended nothing, and is no reason, unless a
   process is killed for it.
3. The final steps of a job that was stopped are left to run, unless a request names a grace.
4. The end is recorded exactly once, after the last process has gone. A slow reader of the job's
   output delays it only briefly.

`TABLE` names every pair of phase and trigger, those that change nothing too.
"""

from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any, NamedTuple

from obit.decide import actions as do
from obit.decide import triggers as on
from obit.decide.actions import Action, Stage
from obit.model.reasons import Kind, State
from obit.model.spec import JobSpec
from obit.model.stop import NextAction, StopRequest


class Phase(IntEnum):
    WAITING = auto()  # for the delay before a retry
    PREPARING = auto()
    SETTING_UP = auto()  # its auxiliary steps are running
    RUNNING = auto()
    CLEARING_UP = auto()  # the outcome is known, and only leftovers or helper steps remain
    STOPPING = auto()
    DIAGNOSING = auto()  # the verdict is in, and its cause is being sought
    FINAL = auto()  # its final steps are running
    SWEEPING = auto()
    CONSULTING = auto()  # no process is left, and its companion has the last word
    DRAINING = auto()  # its last output is being written
    RECORDED = auto()  # the same, but the journal has its end already
    ENDED = auto()


class Life(NamedTuple):
    """An attempt's state."""

    phase: Phase = Phase.WAITING
    has_set_up: bool = False
    has_final: bool = False
    stopped: bool = False  # a stop or a limit cut its steps short
    cancelled: bool = False  # a user has asked for it to end, so no other attempt follows
    deferred: tuple[on.StopAsked, ...] = ()  # for the final steps, which had yet to start

    def then(self, phase: Phase, *actions: Action) -> "Result":
        return Life(phase, *self[1:]), actions


Result = tuple[Life, tuple[Action, ...]]
Rule = Callable[[Life, Any], Result]


def begin(spec: JobSpec) -> Life:
    return Life(
        has_set_up=any(step.auxiliary and not step.final for step in spec.steps),
        has_final=any(step.final for step in spec.steps),
    )


def advance(life: Life, trigger: on.Trigger) -> Result:
    """The state after a trigger, and what the attempt is to do, in order."""
    if isinstance(trigger, on.StopAsked) and _cancels(trigger.request):
        life = life._replace(cancelled=True)
    return TABLE[life.phase, type(trigger)](life, trigger)


def _cancels(request: StopRequest) -> bool:
    return request.reason is Kind.STOP_REQUESTED and request.next_action is NextAction.END


def _ignore(life: Life, _: on.Trigger) -> Result:
    return life, ()


def _go(phase: Phase, *actions: Action) -> Rule:
    return lambda life, _: life.then(phase, *actions)


_set_up = _go(Phase.SETTING_UP, do.Start(), do.RunStage(stage=Stage.SET_UP))
_run = _go(Phase.RUNNING, do.Start(), do.RunStage(stage=Stage.OWN))
_judge = _go(Phase.DIAGNOSING, do.RecordVerdict(), do.Diagnose())
_sweep = _go(Phase.SWEEPING, do.Sweep())


def _start(life: Life, prepared: on.Prepared) -> Result:
    return (_set_up if life.has_set_up else _run)(life, prepared)


def _give_up(life: Life, asked: on.StopAsked) -> Result:
    return life.then(Phase.SWEEPING, do.RecordReason(request=asked.request), do.Sweep())


def _stopping(life: Life, request: StopRequest, how: Action) -> Result:
    life = life._replace(stopped=life.stopped or request.reason.state is State.STOPPED)
    return life.then(Phase.STOPPING, do.RecordReason(request=request), how)


def _stop_steps(asked: on.StopAsked) -> Action:
    return do.StopSteps(request=asked.request, run_hook=asked.run_hook, wait=asked.wait)


def _stop(life: Life, asked: on.StopAsked) -> Result:
    return _stopping(life, asked.request, _stop_steps(asked))


def _stop_final(life: Life, asked: on.StopAsked) -> Result:
    reason = do.RecordReason(request=asked.request)
    if life.stopped and asked.request.grace is None:
        return life, (reason,)
    return life, (reason, _stop_steps(asked))


def _spare(life: Life, seen: on.StopSignalSeen) -> Result:
    return life, (do.SpareSignalled(signal=seen.signal, group=seen.group),)


def _enforce(life: Life, limit: on.LimitReached) -> Result:
    how = do.KillSteps() if limit.kill else do.StopSteps(request=limit.request, run_hook=True)
    return _stopping(life, limit.request, how)


def _enforce_if_fatal(life: Life, limit: on.LimitReached) -> Result:
    return _enforce(life, limit) if limit.kill or limit.has_killed else (life, ())


def _enforce_on_final(life: Life, limit: on.LimitReached) -> Result:
    if not limit.kill:
        return life, ()
    message = f"the final steps were killed: they {limit.request.message}"
    return life, (do.RecordNote(message=message), do.KillSteps())


def _send(life: Life, asked: on.SignalAsked) -> Result:
    return life, (do.SendSignal(signal=asked.signal),)


def _clear_up(life: Life, outcome: on.OutcomeKnown) -> Result:
    actions: list[Action] = [do.RecordReason(request=outcome.failure)] if outcome.failure else []
    actions += [do.StopSteps()] if outcome.steps_running else []
    return life.then(Phase.CLEARING_UP if life.phase is Phase.RUNNING else life.phase, *actions)


def _after_set_up(life: Life, over: on.StageOver) -> Result:
    if over.succeeded:
        return life.then(Phase.RUNNING, do.RunStage(stage=Stage.OWN))
    return _judge(life, over)


def _defer(life: Life, asked: on.StopAsked) -> Result:
    return life._replace(deferred=(*life.deferred, asked)), ()


def _after_diagnosis(life: Life, diagnosed: on.Diagnosed) -> Result:
    if not life.has_final:
        return _sweep(life, diagnosed)
    stops = [action for asked in life.deferred for action in _stop_final(life, asked)[1]]
    return life.then(Phase.FINAL, do.RunStage(stage=Stage.FINAL), *stops)


def _cut_final_short(life: Life, up: on.FinalTimeUp) -> Result:
    return life, (do.RecordNote(message=up.request.message or ""), do.StopSteps(request=up.request))


def _drop_output(life: Life, _: on.StopAsked) -> Result:
    return life, (do.DropOutput(),)


def _record_early(life: Life, _: on.ReaderSlow) -> Result:
    if life.stopped or life.cancelled:
        return life.then(Phase.RECORDED, do.RecordEnd(), do.DropOutput(after_grace=True))
    return life.then(Phase.RECORDED, do.RecordEnd())


WAITING, PREPARING, SETTING_UP = Phase.WAITING, Phase.PREPARING, Phase.SETTING_UP
RUNNING, CLEARING_UP, STOPPING = Phase.RUNNING, Phase.CLEARING_UP, Phase.STOPPING
DIAGNOSING, FINAL = Phase.DIAGNOSING, Phase.FINAL
SWEEPING, CONSULTING = Phase.SWEEPING, Phase.CONSULTING
DRAINING, RECORDED, ENDED = Phase.DRAINING, Phase.RECORDED, Phase.ENDED
EARLY = (WAITING, PREPARING)
STEPS = (SETTING_UP, RUNNING, CLEARING_UP, STOPPING)
LATE = (SWEEPING, CONSULTING, DRAINING, RECORDED, ENDED)
IDLE = (*EARLY, DIAGNOSING, *LATE)  # no step is running
UNSWEPT = (*EARLY, *STEPS, DIAGNOSING, FINAL)

# fmt: off
ROWS: list[tuple[type[on.Trigger], tuple[Phase, ...], Rule]] = [
    (on.Due,            (WAITING,),                                  _go(PREPARING, do.Prepare())),
    (on.Due,            (PREPARING, *STEPS, DIAGNOSING, FINAL, *LATE), _ignore),

    (on.Prepared,       (PREPARING,),                                _start),
    (on.Prepared,       (WAITING, *STEPS, DIAGNOSING, FINAL, *LATE), _ignore),

    (on.StopAsked,      EARLY,                                       _give_up),
    (on.StopAsked,      STEPS,                                       _stop),
    (on.StopAsked,      (DIAGNOSING,),                               _defer),
    (on.StopAsked,      (FINAL,),                                    _stop_final),
    (on.StopAsked,      (DRAINING, RECORDED),                        _drop_output),
    (on.StopAsked,      (SWEEPING, CONSULTING, ENDED),               _ignore),

    (on.StopSignalSeen, (*STEPS, FINAL),                             _spare),
    (on.StopSignalSeen, IDLE,                                        _ignore),

    (on.LimitReached,   (SETTING_UP, RUNNING, STOPPING),             _enforce),
    (on.LimitReached,   (CLEARING_UP,),                              _enforce_if_fatal),
    (on.LimitReached,   (FINAL,),                                    _enforce_on_final),
    (on.LimitReached,   IDLE,                                        _ignore),

    (on.SignalAsked,    (*EARLY, *STEPS, FINAL),                     _send),
    (on.SignalAsked,    (DIAGNOSING, *LATE),                         _ignore),

    (on.OutcomeKnown,   (*STEPS, FINAL),                             _clear_up),
    (on.OutcomeKnown,   IDLE,                                        _ignore),

    (on.StageOver,      (SETTING_UP,),                               _after_set_up),
    (on.StageOver,      (RUNNING, CLEARING_UP, STOPPING),            _judge),
    (on.StageOver,      (FINAL,),                                    _sweep),
    (on.StageOver,      IDLE,                                        _ignore),

    (on.Diagnosed,      (DIAGNOSING,),                               _after_diagnosis),
    (on.Diagnosed,      (*EARLY, *STEPS, FINAL, *LATE),              _ignore),

    (on.FinalTimeUp,    (FINAL,),                                    _cut_final_short),
    (on.FinalTimeUp,    (*IDLE, *STEPS),                             _ignore),

    (on.NothingLeft,    (SWEEPING,),                          _go(CONSULTING, do.AwaitCompanion())),
    (on.NothingLeft,    (*UNSWEPT, CONSULTING, DRAINING, RECORDED, ENDED), _ignore),

    (on.CompanionDone,  (CONSULTING,),                             _go(DRAINING, do.DrainOutput())),
    (on.CompanionDone,  (*UNSWEPT, SWEEPING, DRAINING, RECORDED, ENDED), _ignore),

    (on.OutputWritten,  (DRAINING,),                                 _go(ENDED, do.RecordEnd())),
    (on.OutputWritten,  (RECORDED,),                                 _go(ENDED)),
    (on.OutputWritten,  (*UNSWEPT, SWEEPING, CONSULTING, ENDED),     _ignore),

    (on.ReaderSlow,     (DRAINING,),                                 _record_early),
    (on.ReaderSlow,     (*UNSWEPT, SWEEPING, CONSULTING, RECORDED, ENDED), _ignore),
]
# fmt: on
TABLE = {(phase, trigger): rule for trigger, phases, rule in ROWS for phase in phases}
