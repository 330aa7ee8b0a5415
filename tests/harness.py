"""Drives the installed `obit` command as a user does."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

OBIT = str(Path(sys.executable).with_name("obit"))
ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
PATIENCE = 30

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is not here")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def obit(*words, timeout=60, **options):
    """Run a command to its end, and return it with its output as text."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [OBIT, *map(str, words)],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        start_new_session=True,
        **options,
    )


def until(condition, what="the condition", patience=PATIENCE):
    """Wait for something to be true, and return it."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def written(name):
    """The text of a file, once it has any."""
    path = Path(name)
    return until(lambda: path.exists() and path.read_text(), f"{name} to be written")


def read_json(path):
    return json.loads(Path(path).read_text())
