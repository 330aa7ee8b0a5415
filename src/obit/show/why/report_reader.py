"""Reads a report from a file, which may be damaged or not a report at all."""

import json
import math
import sys
from importlib.resources import files
from itertools import islice
from typing import Any

from obit.model.errors import BadField, BadInput
from obit.model.events import Event
from obit.model.record import Data
from obit.model.report import FORMAT, Report
from obit.show.why.story import story

_BLOCK = 1 << 20
MAX_SIZE = 1 << 30

_TYPES = {
    dict: ["object"],
    list: ["array"],
    str: ["string"],
    int: ["integer", "number"],
    float: ["number"],
    bool: ["boolean"],
    type(None): ["null"],
}


def read_report(path: str) -> tuple[Report, Data]:
    """The report, and the data as it stood, with any keys that a later release has added."""
    data = _read_json(path)
    if not isinstance(data, dict) or not {"format", "id", "name", "state"} <= data.keys():
        raise BadInput(f"{path}: is not a report of obit's; obit run --report writes one")
    if data["format"] != FORMAT:
        raise BadInput(f"{path}: is in format {data['format']!r}, and this obit reads {FORMAT}")
    schema = json.loads((files("obit") / "schemas" / "report.json").read_text())
    try:
        _check(data, schema, schema, "")
        report = Report.from_data(data)
    except (RecursionError, ValueError) as error:  # earlier attempts may nest without end
        raise BadInput(f"{path}: the report is damaged: {error}") from None
    try:
        for entry in report.timeline:
            Event.from_data(entry)
        story(report, width=100)  # it touches every value that any view of a report uses
    except BadField as error:
        raise BadInput(f"{path}: the report is damaged: its timeline: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"lacks {error}" if isinstance(error, KeyError) else "holds an impossible value"
        raise BadInput(f"{path}: the report is damaged: its timeline {cause}") from None
    return report, data


def _check(value: Any, rule: dict[str, Any], schema: dict[str, Any], place: str) -> None:
    """Hold a value to the types, words and required keys of the schema. Raises ValueError."""
    if reference := rule.get("$ref"):
        rule = schema if reference == "#" else schema["$defs"][reference.rpartition("/")[2]]
    allowed = rule.get("type", _TYPES[type(value)])
    wrong_number = isinstance(value, float) and not math.isfinite(value)
    wrong_word = "enum" in rule and value not in rule["enum"]
    if wrong_number or wrong_word or not any(name in allowed for name in _TYPES[type(value)]):
        raise ValueError(f"{place[1:]} cannot be {json.dumps(value)[:40]}")
    if isinstance(value, list):
        for at, item in enumerate(value):
            _check(item, rule.get("items", {}), schema, f"{place}[{at}]")
    elif isinstance(value, dict):
        for key in rule.get("required", ()):
            if key not in value:
                raise ValueError(f"{f'{place}.{key}'[1:]} is missing")
        for key, item in value.items():
            if part := rule.get("properties", {}).get(key) or rule.get("additionalProperties"):
                _check(item, part, schema, f"{place}.{key}")


def _read_json(path: str) -> object:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
            start = file.read(64)
            if start.strip() and b"{" not in start:
                return None
            # One read of the largest size would allocate all of that.
            blocks = iter(lambda: file.read(_BLOCK), b"")
            text = start + b"".join(islice(blocks, MAX_SIZE // _BLOCK))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if not text.strip():
        raise BadInput(f"{path}: is empty")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}: the report is damaged: {error.msg}") from None
    except (ValueError, RecursionError):  # bytes of no encoding, or nesting without end
        raise BadInput(f"{path}: the report is damaged: it is not JSON text") from None
