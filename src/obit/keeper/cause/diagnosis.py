"""Gathers an attempt's evidence as it arises, and has the cause found when the verdict is in.

Most jobs leave nothing to explain, and for those no examiner is started.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from obit.decide import suspicion
from obit.decide.triggers import Diagnosed, Emit
from obit.keeper.cause.deaths import DeathWatch, Ended
from obit.keeper.cause.trace import Trace
from obit.keeper.context import Context
from obit.keeper.examiner.link import Examiner, Reply
from obit.keeper.examiner.protocol import Answer, Question, Survey
from obit.keeper.log import Log
from obit.keeper.output.streams import Output
from obit.keeper.process import KeeperProcess
from obit.keeper.steps.runner import StepRunner
from obit.model import events
from obit.model.evidence import Evidence, ProcessEnd, deaths_among
from obit.model.excerpt import Excerpt
from obit.model.fold import final_state
from obit.model.reasons import Kind, State
from obit.model.stop import OUTER_LIMIT, StopRequest
from obit.model.waits import Wait

_PATIENCE = 10.0  # seconds, for the examiner
_SURVEY_PATIENCE = 3.0
_INSPECTION = 0.3  # for how long a running job is watched when a client asks
_MOST_COMMANDS = 8


class Diagnosis:
    """`oom_killed` says whether the kernel has killed for memory since the attempt began."""

    def __init__(
        self,
        process: KeeperProcess,
        log: Log,
        emit: Emit,
        context: Context,
        output: Output,
        steps: StepRunner,
        oom_killed: Callable[[], bool],
    ) -> None:
        self._process, self._log, self._emit, self._context = process, log, emit, context
        self._output, self._steps, self._oom_killed = output, steps, oom_killed
        self._spec = context.spec
        self._deaths = DeathWatch(process.loop, log, steps, self._ended_badly)
        self.trace = Trace(process.loop, log, process.reaper, self._deaths)
        self._suspects: set[str] = set()  # steps
        self._longest_life = 0.0  # of a process that ended badly
        self._earlier: list[Excerpt] = []  # the output when that one did
        self._waits: tuple[Wait, ...] = ()
        self._surveyors: list[Examiner] = []
        self._frozen = self._verdict_is_in = False
        self._outputs: list[Excerpt] | None = None

    def start(self) -> None:
        self._deaths.start(measures_memory=bool(self._spec.memory or self._spec.soft_memory))
        self._process.reaper.on_bad_end = self._deaths.reaped

    def take_waits(self, seconds: float, stalled: bool, then: Callable[[], object]) -> None:
        """Note what each process waits for, since a stop may be near."""

        def answered(answer: Answer | None) -> None:
            if not self._frozen:
                self._waits = answer.waits if answer and (stalled or answer.cause) else ()
                then()

        self._survey(Question(evidence=Evidence()), seconds, answered)

    def inspect(self, reply: Reply) -> None:
        """What has gone wrong so far with a job that is running, and what it waits for."""

        def read(outputs: list[Excerpt]) -> None:
            self._survey(self._question(self._ends(), outputs), _INSPECTION, reply)

        self._deaths.harvest()
        self._output.excerpts({*self._suspects, *self._steps.runs}, read)

    def freeze(self, cut_short: bool) -> None:
        """The steps are over, or about to be stopped. What follows is no evidence."""
        if self._frozen:
            return
        if Kind.MEMORY_LIMIT in self._log.reasons:
            self._deaths.measure(self._oom_killed())
        self._deaths.stop()
        self._frozen = True
        self.trace.close()
        while self._surveyors:
            self._surveyors.pop().dismiss()
        hung = self._steps.runs if self._waits else ()
        self._output.excerpts({*self._suspects, *hung}, self._read, cut_short)

    def diagnose(self) -> None:
        """The journal has the verdict. Emits Diagnosed."""
        self.freeze(cut_short=False)
        self._deaths.members.close()
        self._process.reaper.on_bad_end = None
        self._verdict_is_in = True
        self._conclude()

    def _ended_badly(self, ended: Ended) -> None:
        """The longest-lived is likely the job's main work, and clean-up may bury its last words."""
        member, exit, at = ended
        if member.step and suspicion.is_suspect(exit, member.leader):
            self._suspects.add(member.step)
            if not member.leader and (life := at - (member.born or at)) > 2 * self._longest_life:
                self._longest_life = life
                self._output.excerpts([member.step], self._keep_earlier)

    def _keep_earlier(self, outputs: list[Excerpt]) -> None:
        self._earlier = outputs

    def _read(self, outputs: list[Excerpt]) -> None:
        self._outputs = outputs
        self._conclude()

    def _conclude(self) -> None:
        if self._outputs is None or not self._verdict_is_in:
            return
        if self._log.reasons == [Kind.EXITED] and not (self._deaths.any_bad or self._outputs):
            self._emit(Diagnosed())
            return
        ends = self._ends()
        question = self._question(ends, self._outputs)
        question = question.replace(evidence=self._with_stop(question.evidence))
        if suspicion.worth_examining(question.evidence):
            self._ask(question, _PATIENCE, lambda answer: self._record(question, ends, answer))
        else:
            self._record(question, ends, Answer())

    def _record(self, question: Question, ends: list[ProcessEnd], answer: Answer | None) -> None:
        cause, evidence = answer.cause if answer else None, question.evidence
        if (deaths := deaths_among(ends)) or cause:
            self._log.write(events.Diagnosed(cause=cause, deaths=deaths))
        exited_0 = final_state(evidence.reasons, evidence.exit) is State.SUCCEEDED
        if evidence.crashes_fail and exited_0 and cause:
            crashed = StopRequest(reason=Kind.PROCESS_CRASHED, message=cause.message)
            self._log.reason(crashed, at=cause.at)
        elif evidence.crashes_fail and exited_0 and answer is None:
            self._log.note("--crashes fail was not applied: obit's search for a crash failed")
        self._emit(Diagnosed())

    def _ends(self) -> list[ProcessEnd]:
        ends = []
        for member, exit, at in self._deaths.ends():
            if member.leader and not member.argv:  # it ended before the first look
                argv = self._commands([member.step])[0]
                name = argv[0].rpartition("/")[2][:15]
                if member.command in ("", name):
                    member.command, member.argv = name, tuple(word[:200] for word in argv[:12])
            ends.append(member.end(exit, at))
        return suspicion.unsignalled(ends, self._log.events)

    def _commands(self, steps: Collection[str | None]) -> list[tuple[str, ...]]:
        found = self._steps.started
        return [tuple(map(self._context.fill, found[name].argv)) for name in steps if name]

    def _question(self, ends: list[ProcessEnd], outputs: list[Excerpt]) -> Question:
        outputs = suspicion.with_earlier(outputs, self._earlier)
        evidence = suspicion.evidence_of(self._log.events, ends, outputs)
        steps = [*dict.fromkeys([*(output.step for output in outputs), *self._suspects])]
        parents = (ended.member.parent[1] for ended in self._deaths.ends() if ended.exit.status)
        commands = [*self._commands(steps[:_MOST_COMMANDS]), *dict.fromkeys(filter(None, parents))]
        return Question(
            evidence=evidence.replace(
                oom_kill=self._oom_killed(), crashes_fail=self._spec.crashes == "fail"
            ),
            commands=tuple(commands[: 2 * _MOST_COMMANDS]),
            folder=self._context.folder,
        )

    def _with_stop(self, evidence: Evidence) -> Evidence:
        reasons = events.every(events.ReasonGiven, self._log.events)
        if breach := next((r for r in reasons if r.kind is Kind.MEMORY_LIMIT), None):
            limits = {"memory": self._spec.memory, "soft_memory": self._spec.soft_memory}
            limit = limits.get(breach.limit or "")
            limit = self._process.outer_memory.limit() if breach.limit == OUTER_LIMIT else limit
            return evidence.replace(footprints=self._deaths.footprints(), memory_limit=limit)
        return evidence.replace(waits=self._waits) if evidence.stop else evidence

    def _survey(self, question: Question, seconds: float, reply: Reply) -> None:
        if self._frozen:
            reply(None)
            return

        def answered(answer: Answer | None) -> None:
            if examiner in self._surveyors:
                self._surveyors.remove(examiner)
            reply(answer)

        examiner = None
        survey = Survey(places=self._deaths.places(), seconds=seconds)
        patience = seconds + _SURVEY_PATIENCE
        if examiner := self._ask(question.replace(survey=survey), patience, answered):
            self._surveyors.append(examiner)

    def _ask(self, question: Question, patience: float, reply: Reply) -> Examiner | None:
        keep = self._process.front is None
        return self._process.examiners.ask(self._log, question, patience, reply, keep)
