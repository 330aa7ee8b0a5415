"""Reads a report from a file, which may be damaged or not a report at all."""

import json
import sys
from typing import Any

from obit.model.errors import BadInput
from obit.model.report import FORMAT, Report
from obit.show.why import story

MAX_SIZE = 1 << 30


def read_report(path: str) -> tuple[Report, dict[str, Any]]:
    """The report, and the data as it stood, with any keys that a later release has added."""
    data = _read_json(path)
    if not isinstance(data, dict) or not {"format", "id", "name", "state"} <= data.keys():
        raise BadInput(f"{path}: is not a report of obit's; obit run --report writes one")
    if data["format"] != FORMAT:
        raise BadInput(f"{path}: is in format {data['format']!r}, and this obit reads {FORMAT}")
    try:
        report = Report.from_data(data)
        story(report)
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        # Telling the story touches every value that any view of a report uses.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise BadInput(f"{path}: the report is damaged: {cause}") from None
    return report, data


def _read_json(path: str) -> object:
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
            start = file.read(64)
            if start.strip() and b"{" not in start:
                return None
            text = start + file.read(MAX_SIZE)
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
