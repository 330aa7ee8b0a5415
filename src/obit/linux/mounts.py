"""The mounted file systems. See mountinfo in proc(5)."""

import os
from collections.abc import Iterable, Iterator

MOUNTINFO = "/proc/self/mountinfo"
_NETWORK = {
    *("nfs", "nfs4", "cifs", "smb3", "afs", "ceph", "lustre", "gpfs", "beegfs", "panfs", "wekafs"),
    *("gfs2", "ocfs2", "fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.juicefs"),
}


def parse(lines: Iterable[str]) -> Iterator[tuple[str, str, str, str]]:
    """For each mount, oldest first: the folder that it shows, where, its type, and its options."""
    for line in lines:
        place, _, source = line.partition(" - ")
        kind, *_, options = source.split(" ")
        root, point = map(_unescaped, place.split(" ")[3:5])
        yield root, point, kind, options


def is_on_network(path: str) -> bool:
    """Whether other machines may share the file system that has this path, or would have it."""
    real = os.path.realpath(path) + "/"  # which also has an automounter mount it
    try:
        with open(MOUNTINFO, "rb") as file:
            lines = os.fsdecode(file.read()).split("\n")[:-1]
    except OSError:  # there is no /proc, which other checks report
        return False
    deepest, found = "", ""
    for _, point, kind, _ in parse(lines):
        if len(point) >= len(deepest) and real.startswith(point.rstrip("/") + "/"):
            deepest, found = point, kind
    return found in _NETWORK


def _unescaped(field: str) -> str:
    """mountinfo writes a space, a tab, a newline and a backslash as three octal digits."""
    if "\\" not in field:
        return field
    first, *rest = field.split("\\")
    return first + "".join(chr(int(part[:3], 8)) + part[3:] for part in rest)
