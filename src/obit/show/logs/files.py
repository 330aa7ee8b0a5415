"""The files that hold a job's output."""

import os
from pathlib import Path
from typing import Any


def log_files(details: dict[str, Any]) -> list[str]:
    """Those that exist so far, for what `Client.describe` returned."""
    paths: list[str] = list(details["logs"])
    if details["log_dir"]:
        runs = Path(details["log_dir"]).glob("*/*/std*")
        named = (path for path in runs if path.name in ("stdout", "stderr"))
        paths += map(str, sorted(named, key=_order))
    return [path for path in paths if os.path.isfile(path)]


def _order(path: Path) -> tuple[str, str, bool]:
    return path.parts[-3], path.parts[-2].zfill(20), path.name == "stderr"
