"""What a job's policy expressions ask for.

A hold goes before a removal, and a periodic expression before one that is for the exit. An
expression that is undefined, or an error, does not fire.
"""

import re
import time
from typing import NamedTuple

from obit.compat.condor.proc import (
    BY_POLICY,
    BY_USER,
    HELD,
    IDLE,
    RUNNING,
    Ad,
    Facts,
    Proc,
    hold_facts,
    number_in,
)
from obit.formats.htcondor.commands import attribute_name
from obit.formats.htcondor.library import evaluate
from obit.model.errors import BadInput
from obit.model.stop import NextAction

_DEFAULT_RETRIES = 2  # with retry_until or success_exit_code, and no max_retries
_LONGEST_HOLD = 7 * 86400
_END, _HOLD, _REQUEUE = NextAction.END, NextAction.HOLD, NextAction.REQUEUE
_PERIODIC = {
    IDLE: {"periodic_hold": _HOLD, "periodic_remove": _END},
    RUNNING: {"periodic_hold": _HOLD, "periodic_remove": _END, "periodic_vacate": _REQUEUE},
    HELD: {"periodic_remove": _END, "periodic_release": _REQUEUE},
}


class Action(NamedTuple):
    then: NextAction
    message: str
    facts: Facts


def until_the_next_check() -> float:
    """Seconds until just after the next whole second, which is what expressions can tell apart.

    Their clock is time(2), which lags by a kernel tick.
    """
    return 1.02 - time.time() % 1


def rules_in(proc: Proc, status: int) -> dict[str, NextAction]:
    """The periodic rules that apply in a status. For an idle job, only those that name its status
    or its age: a rule about the time in a status was written for a running job.
    """
    return {
        name: then
        for name, then in _PERIODIC[status].items()
        if name in proc.policies
        and (status != IDLE or re.search(r"(?i)\b(JobStatus|QDate)\b", proc.policies[name]))
    }


def periodic(proc: Proc, facts: Facts) -> Action | None:
    rules = rules_in(proc, int(number_in(facts, "JobStatus")))
    if facts.get("HoldReasonCode") == BY_USER:
        rules.pop("periodic_release", None)
    ad = proc.ad(facts) if rules else {}
    fired = (_fired(proc, name, then, ad) for name, then in rules.items())
    return next(filter(None, fired), None)


def at_exit(proc: Proc, facts: Facts) -> Action | None:
    """For a job that has ended by itself. None lets it leave the queue."""
    ad = proc.ad(facts)
    action = periodic(proc, facts) or _fired(proc, "on_exit_hold", _HOLD, ad)
    leaves = _exit_rule(proc)
    if action is None and leaves and _truth(leaves, ad) is False:
        return Action(_REQUEUE, _words("on_exit_remove", leaves, "FALSE"), {})
    return action


def _exit_rule(proc: Proc) -> str | None:
    foreign, own = proc.spec.foreign, proc.policies.get("on_exit_remove")
    until = proc.policies.get("retry_until")
    if proc.spec.retries and not (own or until or foreign.get("success_exit_code")):
        return None
    if not until and not foreign.keys() & {"max_retries", "success_exit_code"}:
        return own
    if until and re.fullmatch(r"-?[0-9]+", until):
        until = f"ExitCode =?= {until}"
    parts = [
        f"NumJobCompletions > {foreign.get('max_retries', _DEFAULT_RETRIES)}",
        f"ExitCode =?= {foreign.get('success_exit_code', 0)}",
        *(f"({rule}) =?= true" for rule in (until, own) if rule),
    ]
    return " || ".join(parts)


def release_after(proc: Proc, facts: Facts) -> tuple[int, Action] | None:
    """How many seconds a job that has just been held will stay so, and what then releases it.

    Moving the job's own times back is the same to an expression as waiting. None if it would be
    removed first, or held for longer than anyone would wait.
    """

    def after(seconds: int) -> Action | None:
        times = ("EnteredCurrentStatus", "JobCurrentStartDate", "QDate")
        return periodic(
            proc, facts | {n: number_in(facts, n) - seconds for n in times if n in facts}
        )

    too_soon, enough = -1, 0
    while not (action := after(enough)):
        if enough > _LONGEST_HOLD:
            return None
        too_soon, enough = enough, 2 * enough + 1
    while enough - too_soon > 1:
        if sooner := after(middle := (too_soon + enough) // 2):
            enough, action = middle, sooner
        else:
            too_soon = middle
    return (enough, action) if action.then == _REQUEUE else None


def _fired(proc: Proc, name: str, then: NextAction, ad: Ad) -> Action | None:
    if name not in proc.policies or not _truth(proc.policies[name], ad):
        return None
    message = _words(name, proc.policies[name], "TRUE")
    if then != _HOLD:
        return Action(then, message, {})
    reason, subcode = (
        _value(proc.policy_details.get(f"{name}_{detail}", "undefined"), ad)
        for detail in ("reason", "subcode")
    )
    reason = reason if isinstance(reason, str) else None
    facts = hold_facts(reason or message, BY_POLICY, subcode if isinstance(subcode, int) else 0)
    return Action(then, f"{reason}: {message}" if reason else message, facts)


def _words(name: str, expression: str, value: str) -> str:
    attribute = attribute_name(name)
    return f"The job attribute {attribute} expression '{expression}' evaluated to {value}"


def _value(text: str, ad: Ad) -> object:
    try:
        return evaluate(text, ad)
    except BadInput:  # it evaluates to an error
        return None


def _truth(text: str, ad: Ad) -> bool | None:
    value = _value(text, ad)
    return bool(value) if isinstance(value, int | float) else None
