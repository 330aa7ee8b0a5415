"""Puts a sweep's values into a job, where its command says `{name}`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from obit.model.errors import BadInput, nearest
from obit.model.placeholders import placeholder
from obit.model.spec import JobSpec, Step
from obit.model.sweep import VALUE, values_of, variable
from obit.queue.items import numbered
from obit.queue.sweeps.grid import Sweep

_BRACES = re.compile(r"\$\{|\{\{|\}\}|\{([^{}]*)\}")
_LIKE_A_NAME = re.compile(r" *[^\W\d][\w .-]*")
_TAKES_CODE = re.compile(r"(ba|da|a|z|k|c|tc|fi)?sh|(python|pypy)[0-9.]*|perl|ruby|node|Rscript")
_CODE_FOLLOWS = re.compile(r"-[a-zA-Z]*c|-e")
_INERT = re.compile(r"[\w@%+=:,./-]*")
_TEXTS = ("name", "folder", "log_dir", "stdin", "stdout", "stderr")


def over_sweep(spec: JobSpec, sweep: Sweep) -> JobSpec:
    """An array with a task for each of the sweep's items, numbered from 1."""
    spec = with_values(numbered(spec, len(sweep.items)), sweep.columns)
    spec = spec.replace(columns=sweep.columns)
    check_no_code(spec, sweep.items)
    return spec


def with_values(spec: JobSpec, columns: Sequence[str]) -> JobSpec:
    """The spec with a placeholder for each `{name}` in its commands, variables, name and paths."""

    def marked(text: str) -> str:
        return _marked(text, columns)

    def fields(owner: JobSpec | Step, names: Iterable[str]) -> dict[str, object]:
        texts = {name: marked(text) for name in names if (text := vars(owner).get(name))}
        env = {"env": {k: marked(v) for k, v in owner.env.items()}} if owner.env else {}
        return {**texts, **env}

    steps = tuple(
        s if s.auxiliary else s.replace(argv=tuple(map(marked, s.argv)), **fields(s, _TEXTS[1:]))
        for s in spec.steps
    )
    return spec.replace(**fields(spec, _TEXTS), **({"steps": steps} if steps else {}))


def _marked(text: str, columns: Sequence[str]) -> str:
    by_name = {column.casefold(): column for column in columns}
    escapes = 0  # each {{ that awaits its }}; any other }} stands, as at the end of nested JSON

    def replacement(found: re.Match[str]) -> str:
        nonlocal escapes
        if found[0] == "{{" or (found[0] == "}}" and escapes):
            escapes += 1 if found[0] == "{{" else -1
            return found[0][0]
        if found[1] and (column := by_name.get(found[1].casefold())):
            return placeholder(VALUE + column)
        if found[1] and _LIKE_A_NAME.fullmatch(found[1]):
            hint = nearest(found[1], columns) or f"; there are: {', '.join(columns[:20])}"
            raise BadInput(
                f"{found[0]} in {text[:80]!r} names no value (for a brace, write {{{{){hint}"
            )
        return found[0]

    return _BRACES.sub(replacement, text)


def check_no_code(spec: JobSpec, items: Iterable[str | None]) -> None:
    """Refuses a value that would be read as code, within the script of `sh -c` or the like."""
    scripts = [script for step in spec.own_steps for script in _scripts(step.argv)]
    columns = spec.columns
    exposed = [c for c in columns if any(placeholder(VALUE + c) in script for script in scripts)]
    for item in items if exposed else ():
        values = values_of(columns, item)
        for column in exposed:
            if not _INERT.fullmatch(values[column]):
                raise BadInput(
                    f"the value {values[column][:80]!r} would be read as code where {{{column}}}"
                    f' stands in a script; have the script read "${variable(column)}" instead'
                )


def _scripts(argv: Sequence[str]) -> Iterator[str]:
    """The arguments that a shell or an interpreter reads as its program."""
    for at, word in enumerate(argv):
        if _TAKES_CODE.fullmatch(word.rpartition("/")[2]):
            follows, before = False, ""
            for later in argv[at + 1 :]:
                if later.startswith("-"):
                    follows |= bool(_CODE_FOLLOWS.fullmatch(later))
                elif not re.fullmatch(r"-[a-z]*[oWX]", before):  # as in bash -o pipefail
                    yield from [later] * follows
                    break
                before = later
