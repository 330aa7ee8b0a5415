"""Slurm's job ids and obit's.

Scripts do sums with SLURM_JOB_ID, and in Slurm each task of an array has a number of its own. Here
that number is the array's, followed by the task's index in nine digits.
"""

import re

from obit.model.errors import BadInput
from obit.model.placeholders import placeholder

_INDEX_DIGITS = 9
_ID = re.compile(r"([0-9]{1,27})(?:_([0-9]{1,18})|_\*)?(?:\+[0-9]+)?")


def job_number(in_array: bool, width: int = 0) -> str:
    """The placeholders that make SLURM_JOB_ID."""
    if in_array:
        return placeholder("array_id") + placeholder("index", _INDEX_DIGITS)
    return placeholder("id", width)


def number_of(job: int, index: int | None) -> int:
    """SLURM_JOB_ID."""
    return job if index is None else int(f"{job}{index:0{_INDEX_DIGITS}}")


def obit_id(text: str) -> str:
    """`17_3` and `17000000003` are both the task `17.3`. A delay such as `+5` is dropped."""
    if not (found := _ID.fullmatch(text)):
        raise BadInput(f"{text!r} is not a job's id; variables in a directive are not expanded")
    if found[2]:
        return f"{found[1]}.{found[2]}"
    array, index = divmod(int(found[1]), 10**_INDEX_DIGITS)
    return f"{array}.{index}" if array else str(index)
