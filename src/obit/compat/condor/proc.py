"""One job of a cluster, and its ClassAd."""

import os

from obit.decide.next_action import next_chosen
from obit.formats.htcondor.attributes import ALIASES, DERIVED, ZEROS
from obit.formats.htcondor.commands import attribute_name
from obit.formats.htcondor.library import packages
from obit.linux.login import user
from obit.model.events import NextChosen
from obit.model.placeholders import fill
from obit.model.report import Report
from obit.model.signals import signal_number
from obit.model.spec import JobSpec
from obit.model.status import Exit
from obit.model.stop import NextAction
from obit.model.text import storable

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
# Values of HoldReasonCode.
BY_USER, BY_POLICY, OUTPUT_TRANSFER_FAILED, SUBMITTED_ON_HOLD = 1, 3, 12, 15

Facts = dict[str, bool | str | float | None]  # attributes that have plain values
Ad = dict[str, str]  # attributes as expressions


class Proc:
    def __init__(self, spec: JobSpec, id: str, folder: str, submitted: float | None = 0) -> None:
        """`id` is obit's, and `folder` the submitter's. A job of any dialect will do."""
        number, _, index = id.partition(".")
        self.spec, self._submitted = spec, int(submitted or 0)
        self._values = {"array_id": number, "folder": folder}
        self.cluster, self.number = int(number), int(index or spec.foreign.get("proc", 0))
        self.folder = os.path.normpath(os.path.join(folder, self.filled(spec.folder or "")))
        self.policies = self._table("policies")
        self.policy_details = self._table("policy_details")
        self.transfer = self._table("transfer")
        log = spec.foreign.get("log")
        self.log = os.path.join(self.folder, self.filled(log)) if log else None

    def filled(self, text: str) -> str:
        return fill(text, lambda name: self._values.get(name, name.partition(":")[2]))

    def listed(self, command: str) -> list[str]:
        """The files that a command such as transfer_input_files names."""
        return [name.strip() for name in self.transfer.get(command, "").split(",") if name.strip()]

    def _table(self, name: str) -> dict[str, str]:
        return {key: self.filled(text) for key, text in self.spec.foreign.get(name, {}).items()}

    def ad(self, facts: Facts) -> Ad:
        spec = self.spec
        argv = [self.filled(word) for word in spec.steps[0].argv]
        program = self.filled(spec.foreign.get("executable", spec.steps[0].argv[0]))
        names = [os.path.basename(word) for word in argv]
        own = os.path.basename(program)
        known: Facts = {
            "Owner": user(),
            "QDate": self._submitted,
            "JobUniverse": 5,
            "Cmd": program,
            "Args": " ".join(argv[names.index(own) + 1 if own in names else 1 :]),
            "Iwd": self.folder,
            "In": self.filled(spec.stdin or os.devnull),
            "Out": self.filled(spec.stdout or os.devnull),
            "Err": self.filled(spec.stderr or os.devnull),
            "UserLog": self.log,
            "JobBatchName": spec.name and self.filled(spec.name),
            "JobPrio": spec.priority,
            "JobMaxRetries": spec.foreign.get("max_retries"),
            "RequestCpus": int(spec.cpus),
            "RemoteWallClockTime": 0.0,
            **dict.fromkeys(("NumHolds", *ZEROS), 0),
        }
        rules = {attribute_name(name): text for name, text in self.policies.items()}
        ids: Facts = {"ClusterId": self.cluster, "ProcId": self.number}
        ad = DERIVED | _literals(known) | rules | self._table("ad") | _literals(ids | facts)
        return {alias: ad[name] for alias, name in ALIASES.items() if name in ad} | ad


def _literals(facts: Facts) -> Ad:
    quote = packages()[1].quote
    return {
        name: quote(storable(value)) if isinstance(value, str) else str(value).lower()
        for name, value in facts.items()
        if value is not None
    }


def number_in(facts: Facts, name: str) -> float:
    """A numeric attribute's value, or 0."""
    return value if isinstance(value := facts.get(name), int | float) else 0


def facts_of(chosen: NextChosen) -> Facts:
    """Those that this job's companion or transfer step sent with its choice."""
    return chosen.details if isinstance(chosen.details, dict) else {}


def starts(count: int) -> Facts:
    return dict.fromkeys(("NumJobStarts", "NumShadowStarts", "JobRunCount"), count)


def earlier_holds(report: Report) -> int:
    """How many of a queued job's earlier attempts were followed by a hold."""
    choices = (next_chosen(attempt.events) for attempt in report.earlier_attempts)
    return sum(1 for choice in choices if choice and choice.then is NextAction.HOLD)


def exit_facts(exit: Exit) -> Facts:
    if exit.signal:
        return {
            "ExitBySignal": True,
            "ExitSignal": signal_number(exit.signal),
            "JobCoreDumped": bool(exit.core),
        }
    return {} if exit.code is None else {"ExitBySignal": False, "ExitCode": exit.code}


def hold_facts(reason: str, code: int, subcode: int = 0) -> Facts:
    return {"HoldReason": reason, "HoldReasonCode": code, "HoldReasonSubCode": subcode}
