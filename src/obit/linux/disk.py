"""How much disk a folder takes, measured while a job changes it."""

from __future__ import annotations

import os
import stat

_BLOCK = 512  # the unit of st_blocks, whatever the file system's own
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def folder_size(path: str) -> int:
    """The bytes allocated to a folder and all in it, on its own file system.

    A file with several names counts once, and a symbolic link as itself. What vanishes or cannot
    be read is left out. Raises OSError only if `path` itself cannot be listed.
    """
    top = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _Walk(top).total()
    finally:
        os.close(top)


class _Level:
    """A folder on the way down from the top, and its subfolders that are still to be visited."""

    def __init__(self, name: str, status: os.stat_result, subfolders: list[str]) -> None:
        self.name = name
        self.status = status
        self.subfolders = subfolders


class _Walk:
    """Goes down by name and up by "..", so neither PATH_MAX nor descriptors limit the depth."""

    def __init__(self, top: int) -> None:
        self._top = top
        status = os.fstat(top)
        self._device = status.st_dev
        self._bytes = status.st_blocks * _BLOCK
        self._seen: set[tuple[int, int]] = set()
        self._levels = [_Level(".", status, self._count(top))]
        self._here = os.dup(top)

    def total(self) -> int:
        try:
            while self._levels:
                if subfolders := self._levels[-1].subfolders:
                    self._descend(subfolders.pop())
                else:
                    self._ascend()
        finally:
            os.close(self._here)
        return self._bytes

    def _count(self, folder: int) -> list[str]:
        """Add up a folder's entries, and return the names of its subfolders."""
        subfolders = []
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:  # removed since it was listed, or the folder cannot be searched
                    continue
                is_folder = stat.S_ISDIR(status.st_mode)
                # Only a folder's device marks a mount: overlayfs gives files that of their layer.
                if is_folder and status.st_dev != self._device:
                    continue
                # A bind mount or a rename can show a folder twice, as a hard link does a file.
                if is_folder or status.st_nlink > 1:
                    if (identity := (status.st_dev, status.st_ino)) in self._seen:
                        continue
                    self._seen.add(identity)
                self._bytes += status.st_blocks * _BLOCK
                if is_folder:
                    subfolders.append(entry.name)
        return subfolders

    def _descend(self, name: str) -> None:
        try:
            folder = os.open(name, _FOLDER, dir_fd=self._here)
        except OSError:  # removed, replaced or private
            return
        try:
            if subfolders := self._count(folder):
                self._levels.append(_Level(name, os.fstat(folder), subfolders))
                self._here, folder = folder, self._here
        except OSError:  # removed while it was being listed
            pass
        finally:
            os.close(folder)

    def _ascend(self) -> None:
        self._levels.pop()
        if not self._levels or self._enter("..", self._here, self._levels[-1]):
            return
        # The job has moved or removed a folder above us. Go down again as far as the way holds.
        for depth, level in enumerate(self._levels):
            if not self._enter(level.name, self._here if depth else self._top, level):
                del self._levels[depth:]
                return

    def _enter(self, name: str, start: int, expected: _Level) -> bool:
        try:
            folder = os.open(name, _FOLDER, dir_fd=start)
        except OSError:  # removed, replaced or made private
            return False
        try:
            if same := os.path.samestat(os.fstat(folder), expected.status):
                self._here, folder = folder, self._here
        except OSError:  # a stale NFS handle
            return False
        finally:
            os.close(folder)
        return same
