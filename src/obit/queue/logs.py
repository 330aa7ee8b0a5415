"""Jobs' output: where the queue keeps it for those that name no file, and how it is read."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from obit.queue.home import Home

SHARED_LOGS = "obit-logs"
_BLOCK = 1 << 16


def delete_logs(home: Home, numbers: Iterable[str]) -> None:
    for number in numbers:
        own = Path(home.log(number, None))
        # The log of a job on a cluster may be a link to the folder that its nodes share.
        for link in filter(Path.is_symlink, [own, *Path(home.logs, number).glob("*.log")]):
            if (target := link.readlink()).parent.name == SHARED_LOGS:
                target.unlink(missing_ok=True)
        own.unlink(missing_ok=True)
        shutil.rmtree(f"{home.logs}/{number}", ignore_errors=True)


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


class Reader:
    """Copies what is new in some files, each time that it is asked."""

    def __init__(self, output: BinaryIO, last_lines: int | None = None) -> None:
        self._output, self._last_lines = output, last_lines
        self._offsets: dict[str, int] = {}

    def copy(self, paths: Iterable[str]) -> None:
        for path in paths:
            with open(path, "rb") as file:
                size = file.seek(0, os.SEEK_END)
                offset = self._offsets.get(path, 0)
                if self._last_lines is not None:
                    offset = _start_of_last_lines(file, size, self._last_lines)
                file.seek(offset if offset <= size else 0)  # it was rotated, or written afresh
                while file.tell() < size and (block := file.read(_BLOCK)):
                    self._output.write(block)
                self._offsets[path] = file.tell()
        self._last_lines = None
        self._output.flush()


def _start_of_last_lines(file: BinaryIO, size: int, lines: int) -> int:
    if lines == 0:
        return size
    end = size - 1  # the newline that ends the file begins no line
    while end > 0:
        start = file.seek(max(end - _BLOCK, 0))
        block = file.read(end - start)
        if (count := block.count(b"\n")) >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - count, start
    return 0
