"""Running systemd's own commands, and quoting for its unit files."""

import os
import subprocess

from obit.linux import systemd
from obit.model.errors import ObitError

PATIENCE = 20.0


def run(*argv: str) -> str:
    """A command's output. Raises ObitError with its complaint."""
    env = {**os.environ, "XDG_RUNTIME_DIR": systemd.runtime_folder()}
    try:
        done = subprocess.run(
            argv, env=env, capture_output=True, text=True, errors="replace", timeout=PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ObitError(f"{argv[0]}: {error}") from None
    if done.returncode:
        raise ObitError(f"{' '.join(argv)}: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def quoted(word: str) -> str:
    """See systemd.syntax(7) for the escapes, and systemd.unit(5) for "%"."""
    plain = set(range(32, 127)) - set(b'"\\')
    escaped = "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(word))
    return '"' + escaped.replace("%", "%%") + '"'
