"""scancel"""

import signal
import sys

from obit.compat import complain, options
from obit.compat.jobs import LIVE, WAITING, Jobs, JobView
from obit.compat.slurm import fields
from obit.formats.batch.options import Grammar
from obit.linux.login import user
from obit.model.errors import BadInput
from obit.model.signals import parse_signal
from obit.model.stop import Audience

_GRAMMAR = Grammar(
    "A,account= b,batch f,full me n,name= jobname= p,partition= q,qos= Q,quiet s,signal="
    " t,state= u,user= v,verbose V,version",
    "M,clusters= ctld H,hurry",
)
_FILTERS = {"account", "me", "name", "jobname", "partition", "qos", "state", "user"}


def scancel(words: list[str]) -> int:
    """scancel [-s SIGNAL [-b | -f]] [-n NAME] [-t STATE] [-p PARTITION] [-u USER] [ID...]

    Stops jobs. With a signal, it sends that and stops nothing: to the topmost processes that
    handle it, with -b to the batch shell alone, and with -f to every process.
    """
    given, operands = options.parse(_GRAMMAR, words)
    if "version" in given:
        print(fields.VERSION)
        return 0
    ids = ",".join(operands).split(",") if "[" not in "".join(operands) else operands
    ids = [id for id in ids if id]
    if not ids and not given.keys() & _FILTERS:
        raise BadInput("No job identification provided")
    number = parse_signal(given.last("signal")) if "signal" in given else None
    jobs, status = Jobs(), 0
    found = [] if ids else jobs.all((*WAITING, *LIVE))
    for id in ids:
        if id.partition(".")[2] not in ("", "batch"):
            raise BadInput(f"a step cannot be chosen here; signal its srun, or the job: {id}")
        tasks = fields.find(jobs, id)
        found += tasks
        # Cancelling a job that has gone is no error, but a signal that reaches nobody is.
        fit = any(job.state in LIVE if number else not job.state.ended for job in tasks)
        if not fit and (number or "verbose" in given) and "quiet" not in given:
            complain("scancel", f"Kill job error on job id {id}: {_why_not(tasks)}")
            status |= bool(number)
    states = fields.unfinished_states(given.items_of("state"))
    found = [job for job in found if job.is_in(states) and fields.matches(job, given)]
    if "verbose" in given:
        doing = f"Signal {number} to" if number and number != signal.SIGKILL else "Terminating"
        for job in found:
            print(f"scancel: {doing} job {fields.job_id(job)}", file=sys.stderr, flush=True)
    if number is None or (number == signal.SIGKILL and "batch" not in given):
        message = f"cancelled by {user()} with scancel"
        jobs.stop(found, "end", message, 0 if number else None, states)
    else:
        batch = "batch" in given or any(id.endswith(".batch") for id in ids)
        to: Audience | None = "tree" if "full" in given else "leader" if batch else None
        if to is None and number == signal.SIGTERM:  # which by default would reach the shell too
            to = "handlers"
        live = [state for state in states if state in LIVE]
        jobs.signal([job for job in found if job.is_in(live)], number, to)
    return status


def _why_not(tasks: list[JobView]) -> str:
    if not tasks:
        return "Invalid job id specified"
    ended = tasks[0].state.ended
    return "Job/step already completing or completed" if ended else "Job is pending execution"
