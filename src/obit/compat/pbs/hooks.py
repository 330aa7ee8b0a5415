"""The step that becomes a job's prologue or epilogue, with the arguments that TORQUE gives."""

import os
import signal
import sys

from obit.compat.jobs import EnclosingJob, group
from obit.compat.pbs.words import exit_status, resources_used
from obit.formats.batch.script import interpreter
from obit.keeper.protocol import AddNote
from obit.linux.login import user
from obit.linux.spawn import NOT_EXECUTABLE


def main() -> None:
    hook, path = sys.argv[1:]
    job, env = EnclosingJob(), os.environ
    requested = _listed(job.spec.foreign["resources"])
    who = [env["PBS_JOBID"], user(), group(), env["PBS_JOBNAME"]]
    where = [env["PBS_QUEUE"], job.spec.foreign.get("account", "")]
    arguments = [*who, requested, *where]
    if hook == "epilogue":
        report = job.report()
        session = next((run.pid for run in report.steps[0].runs), 0) or 0
        used = _listed(resources_used(job.usage))
        arguments = [*who, str(session), requested, used, *where, str(exit_status(report) or 0)]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which exec passes on
        signal.signal(number, signal.SIG_DFL)
    try:
        with open(path, "rb") as file:
            head = file.read(256)
        program = (
            () if head.startswith(b"\x7fELF") else interpreter(os.fsdecode(head)) or ("/bin/sh",)
        )
        argv = [*program, path, *arguments]
        os.execv(argv[0], argv)
    except OSError as error:
        job.keeper.request(AddNote(message=f"cannot run the {hook} {path}: {error.strerror}"))
        sys.exit(NOT_EXECUTABLE)


def _listed(values: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(values.items()))
