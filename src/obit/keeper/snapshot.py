"""`--snapshot`: a frozen copy of a repository's tracked files, in which a job works.

The copy of /home/me/project is `tree/home/me/project`, in a folder under the repository's `.git`.
Before each attempt, all else in the real folders and above them is linked into it, so that data
and existing results are the user's own, even by a path such as `../data`. After each attempt, what
the job wrote into the copy is delivered to the real folders, by hard links where they can be made.
An array's tasks share one copy, as they would have shared one folder.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from obit.linux import git
from obit.linux.files import write_atomically
from obit.model.errors import BadInput
from obit.model.origin import Snapshot

_FOLDER = "obit-snapshots"
_CACHE = "__pycache__"  # the copy's compiled modules and the user's are of different sources


class _Ledger:
    """What is known of a copy's files, each by its real path."""

    def __init__(self, text: str = "[[], {}, [], {}]") -> None:
        folders, stamps, ours, delivered = json.loads(text)
        self.folders: list[str] = folders  # those that were copied, parents first
        self.stamps: dict[str, str] = stamps  # of each file, when it was last copied either way
        self.ours: set[str] = set(ours)  # the job could see or has made them, so may replace them
        self.delivered: dict[str, int] = delivered  # the inodes of the files that it has made

    def text(self) -> str:
        return json.dumps([self.folders, self.stamps, sorted(self.ours), self.delivered])


def take(folder: str, environ: Mapping[str, str]) -> Snapshot:
    """Copy the tracked files of the repository that `folder` is in, as they are now."""
    import shutil  # these two would add a twentieth to the start of every job
    import tempfile

    if not git.in_repository(folder):
        raise BadInput(f"--snapshot copies the files that git tracks, and {folder} has none")
    top, git_folder = (
        git.ask(folder, environ, "rev-parse", what).removesuffix("\n")
        for what in ("--show-toplevel", "--absolute-git-dir")
    )
    names = git.ask(top, environ, "ls-files", "-z", "--recurse-submodules").split("\0")
    paths = (os.path.join(top, name) for name in dict.fromkeys(names))
    files = [path for path in paths if os.path.isfile(path) or os.path.islink(path)]
    os.makedirs(parent := os.path.join(git_folder, _FOLDER), exist_ok=True)
    path = tempfile.mkdtemp(prefix="", dir=parent)
    snapshot, ledger = Snapshot(path=path, top=top, git=git.state(top, environ)), _Ledger()
    try:
        ledger.folders = _with_parents({os.path.realpath(folder), *map(os.path.dirname, files)})
        for each in ledger.folders:
            os.mkdir(copy_of(snapshot, each))
        for file in files:
            shutil.copy2(file, copy := copy_of(snapshot, file), follow_symlinks=False)
            ledger.stamps[file] = _stamp(copy) or ""
        write_atomically(f"{path}/ledger", ledger.text().encode())
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    return snapshot


def _with_parents(folders: Iterable[str]) -> list[str]:
    found = {"/"}
    for folder in folders:
        while folder not in found:
            found.add(folder)
            folder = os.path.dirname(folder)
    return sorted(found)


def copy_of(snapshot: Snapshot, path: str) -> str:
    return f"{snapshot.path}/tree{path}"


def frozen_path(snapshot: Snapshot, path: str) -> str:
    """The copy of an absolute path within the repository, if it has one. Otherwise the path."""
    if not os.path.isabs(path):
        return path
    folder, name = os.path.split(path.rstrip("/"))
    real = os.path.realpath(path) if os.path.isdir(path) else f"{os.path.realpath(folder)}/{name}"
    copy = copy_of(snapshot, real)
    is_inside = f"{real}/".startswith(snapshot.top + "/")
    return copy if is_inside and os.path.exists(copy) and os.path.realpath(copy) == copy else path


def _stamp(path: str) -> str | None:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{found.st_size}@{found.st_mtime_ns}"


@contextmanager
def _ledger_of(snapshot: Snapshot) -> Iterator[_Ledger]:
    """For one process at a time."""
    with open(f"{snapshot.path}/lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with open(path := f"{snapshot.path}/ledger") as file:
            ledger = _Ledger(before := file.read())
        try:
            yield ledger
        finally:
            if (after := ledger.text()) != before:
                write_atomically(path, after.encode())


def link_the_rest(snapshot: Snapshot) -> None:
    """Make the copy show all that the real folders hold besides it. Raises OSError."""
    with _ledger_of(snapshot) as ledger:
        for path in list(ledger.delivered):  # the user may have deleted or replaced a result
            copy = copy_of(snapshot, path)
            if _stamp(copy) == ledger.stamps[path] != _stamp(path):
                os.unlink(copy)
                del ledger.delivered[path], ledger.stamps[path]
        for folder in ledger.folders:
            real, copied = _names(folder), _names(copy_of(snapshot, folder))
            for name in (real ^ copied) - {_CACHE}:
                copy = copy_of(snapshot, path := os.path.join(folder, name))
                with suppress(FileExistsError, FileNotFoundError):  # a running task was quicker
                    if name in real:
                        os.symlink(path, copy)
                        ledger.ours.add(path)
                    elif _is_our_link(copy, path) and not os.path.lexists(path):
                        os.unlink(copy)


def _names(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:  # it has gone, or is another's that may only be passed through
        return set()


def _is_our_link(copy: str, path: str) -> bool:
    return os.path.islink(copy) and os.readlink(copy) == path


def deliver(snapshot: Snapshot, job: str) -> list[str]:
    """Bring what job number `job` has written to the real folders. Raises OSError.

    Returns words on each file that had to get another name.
    """
    with _ledger_of(snapshot) as ledger:
        notes, inodes, failure = [], set(), None
        for path in _contents(snapshot, "/", set(ledger.folders)):
            copy = copy_of(snapshot, path)
            try:
                inodes.add(os.lstat(copy).st_ino)
                if os.path.isdir(copy) and not os.path.islink(copy):
                    os.makedirs(path, exist_ok=True)
                elif (target := _deliver_file(copy, path, ledger, job)) not in (None, path):
                    notes.append(f"{path} was changed meanwhile, so the job's is {target}")
            except OSError as error:  # unless a running task has removed it
                failure = error if os.path.lexists(copy) else failure
        for path, inode in list(ledger.delivered.items()):
            # A running task's draft may have been delivered, which it has renamed since.
            if inode in inodes and not os.path.lexists(copy_of(snapshot, path)):
                if os.path.lexists(path) and os.lstat(path).st_ino == inode:
                    os.unlink(path)
                del ledger.delivered[path], ledger.stamps[path]
        if failure:
            raise failure
        return notes


def _contents(snapshot: Snapshot, folder: str, copied: set[str]) -> Iterator[str]:
    """The real paths of the copy's own files, and of the empty folders that the job has made."""
    names = _names(copy_of(snapshot, folder))
    if not names and folder not in copied:
        yield folder
    for name in names - {_CACHE}:
        copy = copy_of(snapshot, path := os.path.join(folder, name))
        if os.path.islink(copy):
            yield from [] if _is_our_link(copy, path) else [path]
        elif os.path.isdir(copy):
            yield from _contents(snapshot, path, copied)
        elif os.path.isfile(copy):
            yield path


def _deliver_file(copy: str, path: str, ledger: _Ledger, job: str) -> str | None:
    """Returns where it went, or None if there was nothing new in it."""
    stamp, before, theirs = _stamp(copy), ledger.stamps.get(path), _stamp(path)
    if stamp is None or stamp == before:
        return None
    is_tracked = before is not None and path not in ledger.delivered
    is_ours = not ledger.ours.isdisjoint(_with_parents([path]))
    target = path if is_ours or theirs in (None, before) else f"{path}.obit-{job}"
    inode = os.lstat(copy).st_ino
    if not (os.path.lexists(target) and os.path.samestat(os.lstat(target), os.lstat(copy))):
        os.makedirs(folder := os.path.dirname(target), exist_ok=True)
        draft = os.path.join(folder, f".obit-{os.urandom(6).hex()}.tmp")
        try:
            os.link(copy, draft, follow_symlinks=False)
        except OSError:  # it is on another file system, or this one has no hard links
            import shutil

            shutil.copy2(copy, draft, follow_symlinks=False)
        os.replace(draft, target)
    ledger.stamps[path] = stamp
    if target == path and not is_tracked:
        ledger.delivered[path] = inode
        ledger.ours.add(path)
    return target


def discard(snapshot: Snapshot, job: str) -> list[str]:
    """Delete the copy, once all in it has been delivered. Returns words for the user."""
    if os.path.basename(os.path.dirname(snapshot.path)) != _FOLDER:
        return []
    try:
        notes = deliver(snapshot, job) if os.path.exists(snapshot.path) else []
    except (OSError, ValueError) as error:  # or its ledger is garbled
        return [f"{snapshot.path} is kept, since its results cannot be delivered: {error}"]
    import shutil

    shutil.rmtree(snapshot.path, ignore_errors=True)
    return notes
