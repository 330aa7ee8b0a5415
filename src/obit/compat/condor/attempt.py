"""Follows one attempt: applies the job's policies, and writes the attempt's events to its log."""

import os
import re
import socket
import time

from obit.compat.condor import left, policy
from obit.compat.condor.notices import Notices
from obit.compat.condor.proc import (
    BY_POLICY,
    BY_USER,
    HELD,
    RUNNING,
    Facts,
    Proc,
    earlier_holds,
    exit_facts,
    facts_of,
    hold_facts,
    number_in,
    starts,
)
from obit.compat.condor.userlog import UserLog
from obit.compat.jobs import EnclosingJob
from obit.decide.next_action import deciding_event
from obit.decide.retry import next_attempt
from obit.keeper import protocol
from obit.keeper.client import KeeperClient, KeeperGone
from obit.linux import procfs
from obit.linux.disk import folder_size
from obit.model import events as ev
from obit.model.events import Event, every
from obit.model.fold import fold
from obit.model.reasons import Kind, Source
from obit.model.report import Report
from obit.model.signals import signal_number
from obit.model.stop import NextAction
from obit.queue.client import Client

_MEASURED = r"(?i)MemoryUsage|ResidentSetSize|ImageSize|Remote(User|Sys)Cpu|CpusUsage"


def follow() -> None:
    try:
        Attempt(EnclosingJob(KeeperClient(socket.socket(fileno=3)))).follow()
    except KeeperGone:  # whoever finishes the job has its status
        pass


class Attempt:
    def __init__(self, job: EnclosingJob) -> None:
        given = job.assignment
        self._job, self._keeper = job, job.keeper
        self._proc = proc = Proc(job.spec, given.id, job.folder, given.submitted_at)
        self._log = UserLog(proc)
        self._events: list[Event] = []
        self._release: str | None = None  # why the hold after the last attempt was to end
        self._action: policy.Action | None = None
        self._watching = False
        self._facts: Facts = {"JobStatus": RUNNING, **starts(given.attempt)}
        self._facts |= {
            "NumJobCompletions": given.attempt - 1,
            "QDate": int(given.submitted_at or 0),
        }
        self._expressions = " ".join([*proc.policies.values(), *job.spec.foreign["ad"].values()])
        self._scratch: str | None = None

    def follow(self) -> None:
        if not self._job.foreground:
            Notices().process_all()
            if self._job.assignment.attempt > 1 and "numholds" in self._expressions.lower():
                self._facts["NumHolds"] = earlier_holds(Client().report(self._job.assignment.id))
        elif self._job.assignment.attempt == 1:
            self._log.submitted(number_in(self._facts, "QDate"))
        self._keeper.request(protocol.Watch())
        try:
            while not isinstance(event := self._next(), ev.Over):
                self._hear(event)
        except KeeperGone:
            if self._job.foreground:  # the queue would tell of this itself
                self._log.aborted(time.time(), "its keeper died")
                self._log.write()
            raise
        self._conclude(event)

    def _next(self) -> Event:
        """An event of this attempt. The periodic policies are checked meanwhile."""
        while True:
            self._keeper.socket.settimeout(
                policy.until_the_next_check() if self._watching else None
            )
            try:
                event = self._keeper.receive()
            except TimeoutError:
                self._keeper.socket.settimeout(None)
                self._check()
                continue
            self._keeper.socket.settimeout(None)
            begins = isinstance(event, ev.Opened) and event.attempt == self._job.assignment.attempt
            if isinstance(event, Event) and (self._events or begins):
                return event
            if isinstance(event, ev.NextChosen):  # of the attempt before
                release = facts_of(event).get("ReleaseReason")
                self._release = str(release) if release else None
                self._facts["NumHolds"] = number_in(facts_of(event), "NumHolds")

    def _hear(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, ev.Started):
            if self._release:
                self._log.released(event.time, self._release)
            self._log.executing(event.time)
            self._write()
            started = int(event.time)
            self._facts |= dict.fromkeys(("EnteredCurrentStatus", "JobCurrentStartDate"), started)
            self._facts["JobCurrentStartExecutingDate"] = started
            self._scratch = f"{event.private_folder}/scratch"
            self._watching = bool(policy.rules_in(self._proc, RUNNING))
        elif isinstance(event, ev.ReasonGiven | ev.Verdict):
            self._watching = False

    def _write(self) -> None:
        if trouble := self._log.write():
            self._keeper.request(protocol.AddNote(message=trouble))

    def _check(self) -> None:
        started = number_in(self._facts, "JobCurrentStartDate")
        self._facts["RemoteWallClockTime"] = time.time() // 1 - started
        if re.search(_MEASURED, self._expressions):
            helpers = {event.pid for event in every(ev.HelperStarted, self._events)}
            roots = [pid for pid in procfs.children(os.getppid()) if pid not in helpers]
            tree = list(procfs.walk(lambda: roots))
            self._used(sum(p.cpu for p in tree), sum(p.rss for p in tree))
        if self._scratch and "diskusage" in self._expressions.lower():
            self._facts["DiskUsage"] = folder_size(self._scratch) >> 10
        if action := policy.periodic(self._proc, self._facts):
            self._action, self._watching = action, False
            self._keeper.request(
                protocol.Stop(reason=Kind.POLICY, message=action.message, then=action.then)
            )

    def _used(self, cpu: float, memory: int) -> None:
        """Each is the most so far. Sizes are KiB, but MemoryUsage is MiB."""
        facts = self._facts
        peak = max(int(number_in(facts, "ResidentSetSize")), memory >> 10)
        facts |= {"ResidentSetSize": peak, "ImageSize": peak, "MemoryUsage": -(-peak >> 10)}
        facts |= {"RemoteUserCpu": max(number_in(facts, "RemoteUserCpu"), cpu), "RemoteSysCpu": 0.0}

    def _conclude(self, over: ev.Over) -> None:
        """Apply the policies for the exit, log the ending, and tell the keeper what follows."""
        report = fold([*self._events, ev.Ended(at=over.at, time=time.time())])
        facts, asked = self._facts, deciding_event(self._events)
        by_itself = not asked and report.reasons[0].source is Source.JOB
        self._used(over.cpu, over.memory)
        facts |= exit_facts(report.exit) | {"RemoteWallClockTime": (over.at or 0) // 1}
        facts["NumJobCompletions"] = number_in(facts, "NumJobCompletions") + by_itself
        verdict = policy.at_exit(self._proc, facts) if by_itself and self._is_ruled() else None
        decided = verdict or asked
        unasked = NextAction.RETRY if self._will_retry(report) else NextAction.END
        then = (decided.then if decided else None) or unasked
        given = verdict or (asked if isinstance(asked, ev.ReasonGiven) else None)
        reason = (given.message if given else None) or report.reasons[0].message
        if then is NextAction.HOLD:
            facts |= _hold_facts(verdict or self._action, asked, reason)
            facts["NumHolds"] = number_in(facts, "NumHolds") + 1
        stays = by_itself and then is NextAction.END and "leave_in_queue" in self._proc.policies
        if stays and not self._job.foreground:
            left.leave(self._job.assignment.id)
        self._record(report, then, reason, completed=by_itself and not verdict)
        delay = 0
        if then is NextAction.HOLD and self._job.foreground and self._is_ruled():
            held = facts | {"JobStatus": HELD, "EnteredCurrentStatus": int(time.time())}
            if release := policy.release_after(self._proc, held):
                then, delay = NextAction.REQUEUE, release[0]
                facts["ReleaseReason"] = release[1].message
        message = verdict.message if verdict else None
        choice = protocol.ChooseNext(then=then, delay=delay, message=message, details=facts)
        self._keeper.request(choice)

    def _is_ruled(self) -> bool:
        """True if the job has a policy. Without one, HTCondor's package is never imported."""
        return bool(self._proc.policies or self._job.spec.foreign.get("success_exit_code"))

    def _will_retry(self, report: Report) -> bool:
        return bool(next_attempt(self._job.spec, report, self._job.assignment.retries_used))

    def _record(self, report: Report, then: NextAction, reason: str, completed: bool) -> None:
        log, now, exit = self._log, time.time(), report.exit
        cpu = number_in(self._facts, "RemoteUserCpu")
        ran = any(run.pid for run in report.steps[0].runs)
        if completed and then is NextAction.END:
            log.terminated(now, exit, cpu)
        elif ran:
            log.evicted(now, exit, cpu, reason)
        if then is NextAction.HOLD:
            log.held(now, self._facts)
        elif then is NextAction.END and not completed:
            number = f" (signal {signal_number(exit.signal)})" if exit.signal else ""
            log.aborted(now, f"{reason}; {exit.describe()}{number}" if ran else reason)
        self._write()


def _hold_facts(action: policy.Action | None, asked: Event | None, reason: str) -> Facts:
    """Those of the policy or the transfer step that asked for the hold, or else general ones."""
    own: Facts = facts_of(asked) if isinstance(asked, ev.NextChosen) else {}
    if action and action.message == reason:
        own = action.facts
    by_user = isinstance(asked, ev.ReasonGiven) and asked.kind is Kind.STOP_REQUESTED
    return own or hold_facts(reason, BY_USER if by_user else BY_POLICY)
