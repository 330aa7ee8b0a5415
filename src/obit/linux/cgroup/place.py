"""Where in the file system this process's own cgroups are, and how their files are read.

See cgroups(7) for /proc/self/cgroup, and proc(5) for mountinfo. A hierarchy is named by its v1
controller, or by UNIFIED for v2.
"""

from __future__ import annotations

import os

from obit.linux.mounts import MOUNTINFO, parse

UNIFIED = ""
MEMORY = "memory"

_CHUNK = 65536


def read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while chunk := os.read(fd, _CHUNK):
            data += chunk
        return data
    finally:
        os.close(fd)


def counters(data: bytes) -> dict[str, int]:
    """The content of a file of "name number" lines."""
    words = data.decode().split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def memberships(pid: int | str = "self") -> dict[str, str]:
    """A process's cgroup in each hierarchy, as a path from the root of our cgroup namespace."""
    found = {}
    for line in _lines(f"/proc/{pid}/cgroup"):
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            found[controller] = path
    return found


def mounts(hierarchy: str) -> list[tuple[str, str]]:
    """For each mount of a hierarchy, the newest first: the cgroup that it shows, and where."""
    found: dict[str, str] = {}
    for root, point, kind, options in parse(_lines(MOUNTINFO)):
        found.pop(point, None)  # a later mount hides an earlier one
        if hierarchy == UNIFIED:
            wanted = kind == "cgroup2"
        else:
            wanted = kind == "cgroup" and hierarchy in options.split(",")
        if wanted:
            found[point] = root
    return [(root, point) for point, root in reversed(found.items())]


def own_folder(hierarchy: str) -> str | None:
    """The folder of our cgroup, or None if no mount is known to show it."""
    path = memberships().get(hierarchy)
    if path is None:
        return None
    for root, point in mounts(hierarchy):
        # A container may have a subtree mounted. A mount made outside our cgroup namespace has a
        # root of "/..", which hides the names that lead back down to us.
        rest = path[len(root.rstrip("/")) :].rstrip("/")
        if is_within(path, root) and ".." not in rest.split("/") and os.path.isdir(point + rest):
            return point + rest
    return None


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _lines(path: str) -> list[str]:
    try:
        return os.fsdecode(read(path)).split("\n")[:-1]
    except OSError:  # a kernel without cgroups, or a sandbox that hides them
        return []
