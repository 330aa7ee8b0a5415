"""What a job file means, in plain words and as data."""

import os
import re
import shlex
import time
from collections.abc import Iterator

from obit.formats.source import JobFile, abridged
from obit.model.moments import format_moment
from obit.model.placeholders import fill
from obit.model.record import Data
from obit.model.signals import signal_name
from obit.model.spec import JobSpec, Step
from obit.model.text import counted, printable, storable
from obit.model.units import format_duration, format_size

_MOST_JOBS = 3
_MOST_STEPS = 40
_DIALECTS = {
    "toml": "An obit job file",
    "thermos": "A Thermos task",
    "pbs": "A PBS script",
    "slurm": "A Slurm script",
    "htcondor": "An HTCondor submit file",
}
_SCOPES = {
    "cascade": "each of its processes gets {} once, parents first",
    "tree": "all its processes get {} at once",
    "leader": "its first process gets {}, and the rest get it when that one is gone",
}
_AUDIENCES = {
    "handlers": "the topmost processes that handle it",
    "leader": "the job's first process alone",
    "tree": "every process",
}
_POLICIES = {
    "periodic_remove": "Stopped for good once",
    "periodic_hold": "Stopped and held once",
    "periodic_vacate": "Stopped and queued again once",
    "periodic_release": "Released from a hold once",
    "on_exit_hold": "Held when it exits if",
    "on_exit_remove": "Run again when it exits unless",
    "leave_in_queue": "Listed by condor_q after it has completed, while",
    "retry_until": "Retried until",
}
_KNOWN_AS = {"folder": ".", "env:HOME": "~", "array_id": "{id}"}
_ON = {"success": "has succeeded", "failure": "has failed", "any": "has ended"}


def _padded(found: re.Match[str]) -> str:
    """Such as `{index:09}`, for a number that is padded with zeros."""
    return f"{{{found[2].removeprefix('array_')}:0{found[1]}}}"


def _spelled(text: str) -> str:
    """Each placeholder as a reader would know it."""
    text = re.sub(r"\x00([1-9][0-9]*):(\w+)\x00", _padded, text)
    return fill(text, lambda name: _KNOWN_AS.get(name) or "{" + name.removeprefix("file:") + "}")


def as_data(job_file: JobFile) -> Data:
    """Each task is a job, unless there are too many to list. What the file omits is None."""
    jobs = []
    for job in job_file.jobs:
        summary = _summary(job)
        if job.array and job.array.spans:
            jobs.append({**summary, "array_index": None, "array_size": job.array.size})
        else:
            jobs += [{**summary, "array_index": index} for index in job.array or (None,)]
    warnings = [storable(warning) for warning in job_file.warnings]
    return {"dialect": job_file.dialect, "jobs": jobs, "warnings": warnings}


def _summary(job: JobSpec) -> Data:
    def said(name: str) -> object:
        value = getattr(job, name) if job.given(name) else None
        if isinstance(value, str):
            return storable(_spelled(value))
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return {
        "name": said("name"),
        "cpus": said("cpus"),
        "memory": job.memory if job.request_memory is None else job.request_memory,
        "gpus": said("gpus"),
        "time": said("time"),
        "grace": said("grace"),
        "signal": signal_name(job.signal) if job.given("signal") else None,
        "disk": job.disk if job.request_disk is None else job.request_disk,
        **{name: said(name) for name in ("nodes", "tasks", "folder", "stdout", "stderr")},
        "steps": len(job.own_steps),
    }


def in_words(job_file: JobFile) -> list[str]:
    total = sum(job.array.size if job.array else 1 for job in job_file.jobs)
    lines = [f"{_DIALECTS[job_file.dialect]}, with {counted(total, 'job')}."]
    for job in job_file.jobs[:_MOST_JOBS]:
        lines += ["", job.title]
        for label, sentences in (
            ("Runs", _steps(job)),
            ("Starts", _start(job)),
            ("Asks for", _requests(job)),
            ("Files", _files(job)),
            ("Limits", _limits(job)),
            ("Time", _time(job)),
            ("Retries", _retries(job)),
        ):
            lines += [f"  {'' if at else label:10}{text}" for at, text in enumerate(sentences)]
    if len(job_file.jobs) > _MOST_JOBS:
        lines += ["", f"And {len(job_file.jobs) - _MOST_JOBS} more, which --json lists."]
    return [printable(_spelled(line)) for line in lines]


def _steps(job: JobSpec) -> Iterator[str]:
    for step in job.steps:
        if step.auxiliary and not step.final:
            yield f"First its {step.name}, which must succeed."
    yield from _own_steps(job.replace(steps=tuple(job.own_steps)))
    yield from (f"Last its {step.name}." for step in job.steps if step.auxiliary and step.final)


def _own_steps(job: JobSpec) -> Iterator[str]:
    for step in job.steps[:_MOST_STEPS]:
        notes = "; ".join(_step_notes(step))
        name = f"{step.name}: " if len(job.steps) > 1 else ""
        yield name + _command(step) + (f"  ({notes})" if notes else "")
    if len(job.steps) > _MOST_STEPS:
        yield f"and {counted(len(job.steps) - _MOST_STEPS, 'more step')}"
    if len(job.steps) > 1:
        if job.max_concurrency:
            yield f"At most {counted(job.max_concurrency, 'step')} at a time."
        if job.max_failures:
            enough = counted(job.max_failures, "step has", "steps have")
            yield f"The job fails once {enough} failed."
    if any(step.final for step in job.steps):
        yield f"The final steps have {format_duration(job.finalization_wait)} between them."


def _command(step: Step) -> str:
    argv = [_spelled(word) for word in step.argv]
    if len(argv) == 3 and argv[0] in ("bash", "/bin/sh") and argv[1] == "-c":
        return abridged(argv[2].strip(), 120)
    quoted = (
        word if word.startswith("{") and word.endswith("}") else shlex.quote(word) for word in argv
    )
    return abridged(" ".join(quoted), 120)


def _step_notes(step: Step) -> Iterator[str]:
    if step.after:
        yield "after " + abridged(", ".join(step.after), 120)
    if step.final:
        yield "last, however the others end"
    if step.ephemeral:
        yield "not waited for"
    if step.daemon:
        yield "run again after each success"
    if step.retry_on and not step.max_failures:
        yield f"run again after each {' or '.join(step.retry_on)}"
    elif step.max_failures != 1:
        yield f"up to {step.max_failures} tries" if step.max_failures else "tried until it works"


def _start(job: JobSpec) -> Iterator[str]:
    if job.array:
        ranges = job.array.ranges()
        cap = f", {job.array.limit} at a time" if job.array.limit else ""
        yield f"As {counted(job.array.size, 'task')}, from {ranges[0][0]} to {ranges[-1][-1]}{cap}."
    for dependency in job.after:
        yield f"When job {dependency.id} {_ON[dependency.on]}."
    if job.begin:
        yield f"It starts no sooner than {format_moment(job.begin, time.time())}."
    if job.hold:
        yield "When it is released: it is queued on hold."


def _requests(job: JobSpec) -> Iterator[str]:
    amounts = [
        job.given("cpus") and f"{job.cpus:g} CPU{'' if job.cpus == 1 else 's'}",
        job.gpus and f"{job.gpus:g} GPU{'' if job.gpus == 1 else 's'}",
        job.request_memory and f"{format_size(job.request_memory)} of memory",
        job.request_disk and f"{format_size(job.request_disk)} of disk",
    ]
    if said := ", ".join(amount for amount in amounts if amount):
        yield said + (f", in all, over {job.nodes} nodes." if job.nodes > 1 else ".")
    unenforced = (job.request_memory and not job.memory) or (job.request_disk and not job.disk)
    if unenforced and job.dialect != "toml":
        yield "Memory and disk are requests; --enforce makes them limits."


def _files(job: JobSpec) -> Iterator[str]:
    if job.folder:
        yield f"It works in {job.folder}"
    if job.stdin and job.stdin != os.devnull:
        yield f"Input comes from {job.stdin}"
    if job.stdout:
        yield f"Output {'and errors go' if job.stderr == job.stdout else 'goes'} to {job.stdout}"
    if job.stderr and job.stderr != job.stdout:
        yield f"Errors go to {job.stderr}"
    if job.log_dir:
        yield f"Each run's output goes under {job.log_dir}"


def _limits(job: JobSpec) -> Iterator[str]:
    if job.memory:
        yield f"Killed at once past {format_size(job.memory)} of memory."
    for size, what in ((job.soft_memory, "of memory"), (job.disk, "of growth in its folder")):
        if size:
            yield f"Stopped past {format_size(size)} {what}."
    if job.processes:
        yield f"Stopped past {counted(job.processes, 'process', 'processes')}."
    for seconds, what in (
        (job.cpu_time, "of CPU time"),
        (job.start_timeout, "without saying that it is ready"),
        (job.idle_timeout, "without output"),
    ):
        if seconds:
            yield f"Stopped after {format_duration(seconds)} {what}."
    for name, expression in job.foreign.get("policies", {}).items():
        yield f"{_POLICIES[name]} {abridged(expression, 200)}  ({name})"


def _time(job: JobSpec) -> Iterator[str]:
    signal = _SCOPES[job.scope].format(signal_name(job.signal))
    if job.time is None:
        yield f"There is no time limit. If the job is stopped, {signal}."
    else:
        if job.warn:
            number, lead = job.warn
            when = f"{format_duration(lead)} before the time limit"
            yield f"{when}, {signal_name(number)} goes to {_AUDIENCES[job.to]}."
        yield f"At the time limit of {format_duration(job.time)} the job is stopped: {signal}."
    for then, what in (("end", "A removal"), ("hold", "A hold")):
        if job.signal_before.get(then, job.signal) != job.signal:
            yield f"{what} sends {signal_name(job.signal_before[then])} in its place."
    if job.before_stop:
        yield f"This is run first: {abridged(job.before_stop, 120)}"
    default = "" if job.given("grace") else " (the default grace; --grace or a queue changes it)"
    yield f"Whatever is left {format_duration(job.grace)} later gets SIGKILL{default}."


def _retries(job: JobSpec) -> Iterator[str]:
    if job.retries:
        after = " or ".join(job.retry_on) or "any failure"
        yield f"Up to {counted(job.retries, 'time')}, after {after}."
    if job.retries and job.retry_delay:
        delay = format_duration(job.retry_delay)
        yield f"The first waits {delay}, and each later one {job.retry_backoff:g} times as long."
