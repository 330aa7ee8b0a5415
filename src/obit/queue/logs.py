"""Deletes the logs that the queue keeps for jobs that name no file."""

import os
from collections.abc import Iterable
from contextlib import suppress

from obit.model.report import INDEX_SUFFIX
from obit.queue.home import Home

SHARED_LOGS = "obit-logs"  # their folder, within the one that a cluster's nodes share


def delete_logs(home: Home, numbers: Iterable[str]) -> None:
    for number in numbers:
        _delete(home.log(number, None))
        of_tasks = f"{home.logs}/{number}"
        with suppress(OSError):  # it is no array, or the folder holds what obit did not put there
            for name in os.listdir(of_tasks):
                with suppress(IsADirectoryError):
                    _delete(f"{of_tasks}/{name}")
            os.rmdir(of_tasks)


def _delete(log: str) -> None:
    """With its index, and the file in the shared folder that it may be a link to."""
    if os.path.islink(log) and os.readlink(log).split("/")[-2:-1] == [SHARED_LOGS]:
        _delete(os.readlink(log))
    for path in (log + INDEX_SUFFIX, log):
        with suppress(FileNotFoundError):
            os.unlink(path)
