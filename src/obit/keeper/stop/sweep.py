"""Makes sure that no process of the job is left, once its steps are over."""

from obit.decide.triggers import Emit, NothingLeft
from obit.keeper.spawn.reaper import OwnReaper
from obit.keeper.stop.tree import Trees


def sweep(reaper: OwnReaper, trees: Trees, emit: Emit) -> None:
    """Emits NothingLeft when the keeper's only children are helpers that outlast the job."""

    def reaped(empty: bool) -> None:
        if not empty:  # only --before-stop can have left a process that belongs to no run
            trees.under(reaper.roots).kill()
        elif all(role.outlasts_job for role in reaper.helpers.values()):
            reaper.listeners.clear()
            emit(NothingLeft())

    reaper.listeners.append(reaped)
    reaper.reap()
