"""The `{{templates}}` of Thermos and Aurora, which come from their library, Pystachio.

A template names a value of the process, task or job that it stands in, the innermost first, or
one that Thermos supplies at the start. `{{&x}}` is the text `{{x}}`.
"""

import re
from typing import Any

from obit.formats.source import MAX_FILE, abridged
from obit.formats.table import string
from obit.model.errors import BadInput, nearest
from obit.model.placeholders import placeholder, spelled_out

# One may be another's index, as in {{thermos.ports[{{name}}]}}.
_TEMPLATE = re.compile(r"\{\{(&?)([^{}]++(?:(?<=\[)\{\{[^{}]++\}\}\][^{}]*+)?)\}\}")
_PORT = re.compile(r"thermos\.ports\[([\w./-]+)\]")
_REFERENCE = re.compile(r"[\w-]++(?>(\.[\w-]++|\[[\w./-]++\])*)")
_SUPPLIED = {
    "thermos.task_id": placeholder("id"),
    "thermos.user": placeholder("user"),
    "mesos.instance": placeholder("index", 1),
    "mesos.hostname": placeholder("host"),
}
_DEEPEST = 16


class Templates:
    """Fills the templates of one file."""

    def __init__(self) -> None:
        # Templates that name each other can multiply without end, so each spends from this.
        self._budget = 2 * MAX_FILE

    def fill(self, value: object, scopes: tuple[dict[str, Any], ...], depth: int = 0) -> str:
        def replace(found: re.Match[str]) -> str:
            if found[1]:
                return "{{" + found[2] + "}}"
            filled = self._value(self.fill(found[2].strip(), scopes, depth), scopes, depth)
            self._budget -= len(filled) + 64
            if self._budget < 0:
                raise BadInput("its templates grow past the limit on a file's size")
            return filled

        text = string(value)
        return _TEMPLATE.sub(replace, text) if "{{" in text else text

    def _value(self, reference: str, scopes: tuple[dict[str, Any], ...], depth: int) -> str:
        if reference in _SUPPLIED:
            return _SUPPLIED[reference]
        if port := _PORT.fullmatch(reference):
            return placeholder(f"port:{port[1]}")
        shown = "{{" + abridged(spelled_out(reference), 80) + "}}"
        if depth > _DEEPEST:
            raise BadInput(f"the template {shown} refers to itself")
        if _REFERENCE.fullmatch(reference):
            for at, scope in enumerate(scopes):
                value, holders = _look_up(scope, re.findall(r"(?<=\[)[^\]]+|[\w-]+", reference))
                if isinstance(value, str):
                    return self.fill(value, (*holders, *scopes[at + 1 :]), depth + 1)
                if isinstance(value, int | float):
                    return str(value)
        hint = nearest(reference[:80], [*_SUPPLIED, "thermos.ports[NAME]"])
        raise BadInput(f"unfilled template {shown}{hint or '; put its value in the file'}")


def _look_up(value: Any, path: list[str]) -> tuple[Any, list[dict[str, Any]]]:
    """The value at a path, and the tables around it, the innermost first."""
    holders: list[dict[str, Any]] = []
    for part in path:
        if isinstance(value, list):
            inside = part.isdecimal() and len(part) < 10 and int(part) < len(value)
            value = value[int(part)] if inside else None
        elif isinstance(value, dict):
            holders.insert(0, value)
            value = value.get(part)
        else:
            return None, []
    return value, holders
