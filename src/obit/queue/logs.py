"""Deletes the logs that the queue keeps for jobs that name no file."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from obit.keeper.output import log_index
from obit.queue.home import Home

SHARED_LOGS = "obit-logs"


def delete_logs(home: Home, numbers: Iterable[str]) -> None:
    for number in numbers:
        own = Path(home.log(number, None))
        # The log of a job on a cluster may be a link to the folder that its nodes share.
        for link in filter(Path.is_symlink, [own, *Path(home.logs, number).glob("*.log")]):
            if (target := link.readlink()).parent.name == SHARED_LOGS:
                target.unlink(missing_ok=True)
                Path(f"{target}{log_index.SUFFIX}").unlink(missing_ok=True)
        own.unlink(missing_ok=True)
        Path(f"{own}{log_index.SUFFIX}").unlink(missing_ok=True)
        shutil.rmtree(f"{home.logs}/{number}", ignore_errors=True)
