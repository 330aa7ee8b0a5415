"""The scripts that a command names, and fingerprints by which an edit is noticed.

On the path of `obit submit`, which is why a checksum stands in for hashlib.
"""

import os
import stat
import zlib
from collections.abc import Iterator, Sequence

_SUFFIXES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".pl", ".rb", ".lua", ".ipynb")
_MOST_READ = 1 << 18
_MOST_WORDS = 32


def is_script(word: str) -> bool:
    return word.endswith(_SUFFIXES) and not word.startswith("-") and "=" not in word


def fingerprints(argv: Sequence[str], folder: str) -> dict[str, str]:
    """By absolute path: of the program if it is the user's own, and of the first script."""
    paths = (os.path.join(folder, word.removeprefix("./")) for word in _named(argv, folder))
    return {path: mark for path in paths if "\0" not in path and (mark := fingerprint(path))}


def _named(argv: Sequence[str], folder: str) -> Iterator[str]:
    if "/" in argv[0] and (not argv[0].startswith("/") or argv[0].startswith(folder + "/")):
        yield argv[0]
        if is_script(argv[0]):
            return
    words = list(argv[:_MOST_WORDS])
    if "-c" in words[1:2]:  # a shell's line
        words = " ".join(words).split(maxsplit=_MOST_WORDS)
    for before, word in zip(["", *words], words, strict=False):
        if is_script(word):
            yield word
            return
        if before == "-m":
            yield from (word.replace(".", "/") + end for end in (".py", "/__main__.py"))


def fingerprint(path: str) -> str | None:
    """Of a small file's content, or of a large one's size and time. None if there is no file."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            return None
        if found.st_size > _MOST_READ:
            return f"{found.st_size}@{int(found.st_mtime)}"
        with open(path, "rb", buffering=0) as file:
            return f"{found.st_size}:{zlib.crc32(file.read()):x}"
    except (OSError, ValueError):  # it is missing or unreadable, or no file can have that name
        return None
