"""The JSON Schema of obit's own job files."""

import json
from importlib.resources import files
from typing import Any

from obit.model.options import Option
from obit.model.settings import BY_NAME

_JSON_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}


def job_schema() -> dict[str, object]:
    """schemas/job.json, with a key for each option, and each key spelt with dashes too."""
    schema = json.loads((files("obit") / "schemas" / "job.json").read_text())
    schema["properties"] |= {name: _described(option) for name, option in BY_NAME.items()}
    _add_dashes(schema, "#")
    _add_dashes(schema["$defs"]["step"], "#/$defs/step")
    return dict(schema)


def _described(option: Option) -> dict[str, object]:
    types = [_JSON_TYPES[kind] for kind in option.syntax.types]
    return {"type": types, **option.syntax.schema, "description": option.help}


def _add_dashes(table: Any, place: str) -> None:
    for key in [key for key in table["properties"] if "_" in key]:
        table["properties"][key.replace("_", "-")] = {"$ref": f"{place}/properties/{key}"}
