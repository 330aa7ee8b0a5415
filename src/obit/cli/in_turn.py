"""What `obit run` and `obit shell` do with a job that waits its turn in the queue."""

from obit.api.interactive import on_terminal, run_in_turn
from obit.cli.obituaries import Obituaries
from obit.model.errors import BadInput
from obit.model.spec import JobSpec


def run_queued(specs: list[JobSpec], obituaries: Obituaries) -> int:
    if len(specs) > 1:
        raise BadInput("only a single job can wait its turn in the foreground; submit the file")
    (spec,) = specs
    obituaries.conclude(run_in_turn(spec, terminal=on_terminal() and len(spec.own_steps) == 1))
    return obituaries.status if obituaries.status >= 0 else 128 - obituaries.status
