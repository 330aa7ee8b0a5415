"""An array's failures, grouped by cause."""

from collections.abc import Mapping

from obit.model.reasons import State
from obit.model.text import counted

_MOST_CAUSES = 10


def by_cause(causes: Mapping[str, int], tasks: Mapping[str, int]) -> str:
    """Such as "412 tasks: CUDA out of memory; 3: no such file". `tasks` are counts by state."""
    if not causes:
        return ""
    (first, most), *others = causes.items()
    told = [f"{counted(most, 'task')}: {first}"]
    told += [f"{count}: {words}" for words, count in others[: _MOST_CAUSES - 1]]
    if rest := sum(count for _, count in others[_MOST_CAUSES - 1 :]):
        told.append(f"{rest}: rarer causes")
    if (unexplained := tasks.get(State.FAILED, 0) - sum(causes.values())) > 0:
        told.append(f"{unexplained}: no cause found")
    return "; ".join(told)
