"""A report's deaths, set among its events."""

from obit.model import events as ev
from obit.model.cause import Death
from obit.model.events import Event
from obit.model.report import Report


class ProcessDied(Event):
    """It is never journalled: a report lists its deaths apart from its timeline."""

    death: Death


def with_deaths(report: Report) -> list[Event]:
    """The events, with each death by a signal and the one that is the cause, in order of time.

    Other exit codes are left out, as that of a grep which found nothing would only be noise. So is
    the end of a leader or a task, which has an event already.
    """
    events = report.events
    told = {event.pid for event in events if isinstance(event, ev.RunEnded | ev.TaskChanged)}
    blamed = report.cause.pid if report.cause else None
    died = [
        ProcessDied(at=death.at, death=death)
        for death in report.deaths
        if death.pid not in told
        and (death.pid == blamed or death.exit.signal not in (None, "SIGPIPE"))
    ]
    return sorted([*died, *events], key=_time) if died else events


def _time(event: Event) -> tuple[float, bool]:
    return event.at or 0, not isinstance(event, ev.Started | ev.RunStarted)
