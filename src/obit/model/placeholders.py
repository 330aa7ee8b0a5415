"""Places in a spec's strings for what is known only when the job starts, such as its id.

A placeholder is set off by NUL characters. No path, argument or variable can hold one, so users'
text needs no escaping, and readers of job files refuse a NUL.

The keeper fills `id`, `array_id` (the id without its index), `index`, `attempt`, `restarts`
(the attempt less one), `name`, `host`, `user`, `folder` (the submitter's), `env:NAME` (from the
submitter's environment), `gpu:N` (the job's Nth card) and
`port:NAME` (a free TCP port, the same for one name all through an
attempt), and the two within `module_command`. Whoever starts the job can add more, as
the queue adds `item` and `value:NAME`.
"""

from __future__ import annotations

from collections.abc import Callable


def placeholder(name: str, width: int = 0) -> str:
    """`width` pads the value with zeros."""
    return f"\0{width}:{name}\0"


def module_command(module: str, *arguments: str) -> tuple[str, ...]:
    """A step's command that runs `main()` of one of obit's modules, wherever obit is by then."""
    return (placeholder("python"), "-I", "-S", "-c", placeholder(f"main:{module}"), *arguments)


def fill(text: str, value_of: Callable[[str], str]) -> str:
    if "\0" not in text:
        return text
    parts = text.split("\0")
    for at in range(1, len(parts), 2):
        width, _, name = parts[at].partition(":")
        parts[at] = value_of(name).zfill(int(width))
    return "".join(parts)


def spelled_out(text: str) -> str:
    """For people: each placeholder as `{name}`."""
    return fill(text, lambda name: "{" + name.removeprefix("value:") + "}")
