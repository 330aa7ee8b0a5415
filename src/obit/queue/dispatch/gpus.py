"""Which GPUs there are, and which of them `nvidia-smi` shows in use outside the queue."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path

from obit.linux.login import user_name
from obit.queue.home import Home
from obit.wire.loop import Loop

_PATIENCE = 10.0
_FRESH = 1.0

log = logging.getLogger(__name__)


class Gpus:
    def __init__(self, home: Home, loop: Loop, on_news: Callable[[], None]) -> None:
        self._loop, self._on_news = loop, on_news
        self._marker = b"OBIT_HOME=" + os.fsencode(home.path)
        self._program = shutil.which("nvidia-smi")
        self._numbers: dict[str, int] = {}  # by UUID
        self.taken: frozenset[int] = frozenset()
        self.users: tuple[tuple[int, str], ...] = ()  # each of those, with who uses it
        self.looks = 0  # how many have been finished
        self._seen = -_FRESH
        self._looking = False

    def present(self) -> tuple[int, ...]:
        """Blocks the first time, so it is asked only when the configuration is read."""
        if not self._numbers:
            rows = self._query("--query-gpu=index,uuid")
            self._numbers = {uuid: int(number) for number, uuid in rows if number.isdigit()}
        return tuple(sorted(self._numbers.values()))

    @property
    def fresh(self) -> bool:
        """Whether `taken` is recent enough to hand out a GPU by."""
        return self._program is None or time.monotonic() - self._seen < _FRESH

    def look(self, held: Collection[int]) -> None:
        """Bring `taken` up to date, and then call `on_news`. Our own jobs have `held`."""
        if not self._looking:
            self._looking = True
            self._loop.in_thread(lambda: self._look(held), self._looked)

    def _look(self, held: Collection[int]) -> frozenset[tuple[int, str]]:
        self.present()
        return frozenset(
            (self._numbers[uuid], _owner(pid))
            for uuid, pid in self._query("--query-compute-apps=gpu_uuid,pid")
            if uuid in self._numbers and not (self._numbers[uuid] in held and self._ours(pid))
        )

    def _looked(self, uses: frozenset[tuple[int, str]] | OSError) -> None:
        if not isinstance(uses, OSError):
            self.users, self.taken = tuple(sorted(uses)), frozenset(gpu for gpu, _ in uses)
        self.looks += 1
        self._looking, self._seen = False, time.monotonic()
        self._on_news()

    def _ours(self, pid: str) -> bool:
        try:
            environ = Path(f"/proc/{int(pid)}/environ").read_bytes()
        except PermissionError:  # another user's
            return False
        except (OSError, ValueError):  # it has ended, or its pid is of another namespace
            return True
        return self._marker in environ.split(b"\0") and b"OBIT_JOB_ID=" in environ

    def _query(self, query: str) -> list[tuple[str, str]]:
        if self._program is None:
            return []
        try:
            output = subprocess.check_output(
                [self._program, query, "--format=csv,noheader"],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_PATIENCE,
                errors="replace",
            )
        except (OSError, subprocess.SubprocessError) as error:  # no driver, or one that hangs
            log.warning("nvidia-smi failed: %s", error)
            return []
        rows = (line.partition(",") for line in output.splitlines())
        return [(first.strip(), second.strip()) for first, _, second in rows]


def _owner(pid: str) -> str:
    try:
        return user_name(os.stat(f"/proc/{int(pid)}").st_uid)
    except (OSError, ValueError):  # it has ended, or is hidden
        return "someone"
