"""The systemd user unit."""

from __future__ import annotations

import os
import sys
from importlib.resources import files
from pathlib import Path

from obit.queue.home import Home, base_folder


def text(home: Home) -> str:
    template = files("obit.queue").joinpath("obit.service").read_text()
    return template.format(home=_quoted("OBIT_HOME=" + home.path), python=_quoted(sys.executable))


def install(home: Home) -> Path:
    path = Path(base_folder("XDG_CONFIG_HOME", "~/.config"), "systemd/user/obit.service")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text(home))
    return path


def _quoted(word: str) -> str:
    """See systemd.syntax(7) for the escapes, and systemd.unit(5) for "%"."""
    plain = set(range(32, 127)) - set(b'"\\')
    escaped = "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(word))
    return '"' + escaped.replace("%", "%%") + '"'
