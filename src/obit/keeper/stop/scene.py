"""The trees of a job as a stop would find them, for a rehearsal. Nothing here sends a signal."""

from __future__ import annotations

from obit.decide import programs
from obit.keeper.stop.tree import Tree
from obit.linux import survey
from obit.model.process import Table

_MOST_WORDS, _LONGEST_WORD = 40, 200


def look_at(tree: Tree, number: int) -> Table:
    """A stop's own snapshot, with what else it takes to say how each process would respond."""
    table = tree.snapshot(number)
    for process in table.values():
        survey.identify(process)
        if programs.is_shell(process):
            process.blocked = 0
            survey.read_script(process)
        process.argv = tuple(word[:_LONGEST_WORD] for word in process.argv[:_MOST_WORDS])
    return table
