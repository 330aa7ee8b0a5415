"""Finds the program to start, and explains why one could not be started."""

import errno
import os
import sys

from obit.linux.spawn.plan import NOT_FOUND, LaunchError


def find_program(name: str, search: str | None) -> str:
    """As execvp(3) would. A match that cannot be executed is the last resort."""
    if "/" in name:
        return name
    for mode in (os.X_OK, os.F_OK):
        for folder in (search or os.defpath).split(":"):
            if os.access(path := f"{folder or '.'}/{name}", mode) and not os.path.isdir(path):
                return path
    raise LaunchError(f"{name or repr(name)}: command not found{_hint(name)}", NOT_FOUND)


def _hint(name: str) -> str:
    if os.path.isfile(name):
        return f"; write ./{name} for the one in this folder"
    if " " in name:
        return "; a shell's command line needs sh -c before it"
    return "; a variable needs env before it" if "=" in name else ""


def first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(256)
    except OSError:  # it can be executed but not read
        return b"\0"


def explained(name: str, path: str, error: OSError) -> LaunchError:
    """The error of an exec, in words that say what to do."""
    if os.path.isdir(path):
        return LaunchError(f"{name}: is a folder, not a program")
    if error.errno == errno.EACCES and os.path.isfile(path) and not os.access(path, os.X_OK):
        return LaunchError(f"{name}: is not executable; try chmod +x {path}")
    if error.errno != errno.ENOENT:
        return LaunchError(f"{name}: {error.strerror}")
    if not os.path.exists(path):
        return LaunchError(f"{name}: no such file", NOT_FOUND)
    line = first_line(path)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        return LaunchError(f"{name}: has Windows line endings (CRLF); try dos2unix", NOT_FOUND)
    needed = os.fsdecode(line[2:].strip()) if line.startswith(b"#!") else "its loader"
    return LaunchError(f"{name}: needs {needed}, which is missing", NOT_FOUND)


def python_command(module: str, *arguments: str) -> list[str]:
    """A command that runs `main()` of one of obit's modules, in any environment and folder."""
    paths = [os.path.abspath(path) for path in sys.path if path]
    code = f"import sys; sys.path[:] = {paths!a}; from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, *arguments]


def wrapper_shebang() -> str:
    """The first line of a script that runs another program with its own environment.

    dash drops variables with odd names, such as those of exported bash functions. With -p, bash
    passes them on, and does not read $BASH_ENV.
    """
    return "#!/bin/bash -p\n" if os.path.exists("/bin/bash") else "#!/bin/sh\n"
