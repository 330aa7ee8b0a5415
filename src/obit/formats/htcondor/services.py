"""What HTCondor's daemons would do for a job, as a spec's own steps, retries and companion."""

import os
from typing import Any

from obit.formats.batch.script import said
from obit.formats.htcondor.commands import ALWAYS_TRANSFER, parse_boolean
from obit.model.placeholders import module_command, placeholder
from obit.model.spec import JobSpec, Step

SCRATCH = "scratch/"
# Specs on disk hold these two names.
COMPANION = "obit.compat.condor.companion"
_TRANSFER = "obit.compat.condor.transfer"

_TRANSFER_TIME = 86400.0  # the scratch folder goes with the job, so a transfer is not cut short
_ASKS_FOR_TRANSFER = {
    *("transfer_input_files", "transfer_output_files"),
    *("transfer_output_remaps", "when_to_transfer_output"),
    *("output_destination", "output_directory"),
}


def with_services(job: JobSpec, executable: str) -> JobSpec:
    foreign = job.foreign
    signals = said(end=foreign.get("remove_signal"), hold=foreign.get("hold_signal"))
    fields: dict[str, Any] = {"signal_before": signals} if signals else {}
    if retries_are_a_policy(foreign) or foreign["policies"] or "log" in foreign:
        fields["companion"] = COMPANION
    if foreign.get("max_retries") and not retries_are_a_policy(foreign):
        fields |= {"retries": foreign["max_retries"], "retry_on": ("exited", "signalled")}
    if transfers_files(foreign["transfer"]):
        fields |= _in_scratch(job, executable)
    return job.replace(**fields)


def retries_are_a_policy(foreign: dict[str, Any]) -> bool:
    """`max_retries` alone is obit's own rule for retries."""
    ruled = {"on_exit_remove", "retry_until"} & foreign["policies"].keys()
    return bool(ruled or foreign.get("success_exit_code"))


def transfers_files(transfer: dict[str, str]) -> bool:
    """True if the job names files to transfer, and so expects to run in a scratch folder."""
    should = transfer.get("should_transfer_files", "IF_NEEDED").upper()
    if should == "IF_NEEDED":
        return bool(_ASKS_FOR_TRANSFER & transfer.keys())
    return should in ALWAYS_TRANSFER


def _in_scratch(job: JobSpec, executable: str) -> dict[str, Any]:
    """The spec's fields for running in a scratch folder.

    A program that is named by its absolute path is installed, and may not work as a copy.
    """
    scratch = placeholder(f"file:{SCRATCH}")
    own = job.steps[0].replace(folder=scratch)
    copied: tuple[str, ...] = ()
    wanted = parse_boolean(job.foreign["transfer"].get("transfer_executable", "true"))
    if wanted and not os.path.isabs(executable):
        original, copy = job.foreign["executable"], f"{scratch}/{os.path.basename(executable)}"
        own = own.replace(argv=tuple(copy if word == original else word for word in own.argv))
        copied = (original,)
    steps = (
        own,
        Step(name="input transfer", argv=module_command(_TRANSFER, "in", *copied), auxiliary=True),
        Step(
            name="output transfer",
            argv=module_command(_TRANSFER, "out"),
            auxiliary=True,
            final=True,
        ),
    )
    return {"steps": steps, "max_concurrency": 1, "finalization_wait": _TRANSFER_TIME}
