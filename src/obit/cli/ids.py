"""Ids as people write them: `17`, `17.3`, `last`, `last.3`, `12-15` and `17.3-8`."""

from __future__ import annotations

from obit.model.errors import BadInput
from obit.queue import requests
from obit.queue.client import Client
from obit.queue.protocol import NO_INDEX, is_id, parse_id


def ids_in(word: str) -> list[str]:
    """A range stands for those in it that exist. The daemon is asked only for `last` or a range."""
    if is_id(word):
        return [word]
    if word.partition(".")[0] == "last":
        if not (newest := Client().ask(requests.List(limit=1, folded=True)).rows):
            raise BadInput("there is no last job, since the queue is empty")
        return ids_in(newest[0].id + word.removeprefix("last"))
    first, _, last = word.partition("-")
    if not (is_id(first) and is_id(last) and "." not in last):
        parse_id(word)  # it says what an id is
    (number, index), end = parse_id(first), int(last)
    if index == NO_INDEX:
        found = _jobs(number, end)
    else:
        found = [row.id for row in Client().ask_tasks(number, index, end)]
    if not found:
        raise BadInput(f"there is no job in the range {word}; see obit ls")
    return found


def one_id(word: str) -> str:
    first, *others = ids_in(word.strip())
    if others:
        raise BadInput(f"{word} stands for {len(others) + 1} jobs; give one")
    return first


def _jobs(first: int, last: int) -> list[str]:
    ids: list[str] = []
    cursor: tuple[int, int] | None = (last, NO_INDEX)
    while cursor and cursor[0] >= first:
        limit = min(cursor[0] - first + 1, 1000)
        page = Client().ask(requests.List(folded=True, cursor=cursor, limit=limit))
        ids += [row.id for row in page.rows if row.job >= first]
        cursor = page.cursor
    return ids[::-1]
