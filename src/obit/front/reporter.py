"""What the program that started a front does with each job's ending."""

from obit.model.report import Report
from obit.wire.journal import Journal
from obit.wire.loop import Loop


class EndReporter:
    """Its methods run in the keeper, or in the front if the keeper has died."""

    status = 0  # what the front is to exit with; -N to die of signal N

    def follow(self, journal: Journal, loop: Loop) -> None:
        """A job is about to begin, and its events will go to `journal`."""

    def conclude(self, report: Report) -> None:
        """The job has ended, and will not be started again."""
        raise NotImplementedError
