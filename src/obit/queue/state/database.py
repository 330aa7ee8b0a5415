"""The daemon's connection to `queue.db`: SQLite, with every commit synced.

It opens on a full disk, and notices when the files are damaged, deleted or replaced under it.
"""

from __future__ import annotations

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from obit.linux.mounts import is_on_network
from obit.model.errors import ObitError
from obit.queue.home import Home
from obit.queue.state import damage, schema
from obit.queue.state.damage import DATABASE_FILES, Damaged, LastCommit
from obit.wire.loop import Loop

_BALLAST = 2 << 20
_LARGE = 32 << 20
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
# The rest mean that the file, or the schema in it, is not as obit left it.
_CIRCUMSTANCES = (
    *_NO_ROOM,
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL),
    *(sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_NOMEM),
)

log = logging.getLogger(__name__)


class CannotStore(ObitError):
    """The disk is full or failing. Nothing of the transaction was kept."""


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: Exception) -> bool:
    cut_short = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_IOERR_SHORT_READ
    return cut_short or _code(error) not in _CIRCUMSTANCES


def read_only(path: str) -> closing[sqlite3.Connection]:
    """A read-only connection, which unlike others leaves the write-ahead log alone as it closes."""
    uri = f"file:{quote(os.fsencode(path))}?mode=ro"
    return closing(sqlite3.connect(uri, uri=True, timeout=2))


def commits_in(db: sqlite3.Connection) -> int:
    found = db.execute("SELECT value FROM meta WHERE key = 'commits'").fetchone()
    return int(found[0]) if found else 0


Depth = Literal["commits", "pages", "indexes"]  # how much is checked; each includes the one before


def verify(db: sqlite3.Connection, path: str, commits: int, depth: Depth = "indexes") -> None:
    """Raises Damaged unless it is sound, and the first `commits` commits are there."""
    try:
        version, verdict = schema.version_of(db, path), "ok"
        if depth != "commits":
            check = "quick_check" if depth == "pages" else "integrity_check"
            (verdict,) = db.execute(f"PRAGMA {check}(1)").fetchone()
        found = commits_in(db) if version else 0
    except (sqlite3.Error, ValueError) as error:
        if is_damage(error):
            raise Damaged(path, error) from None
        raise CannotStore(f"cannot read {path}: {error}") from None
    if verdict != "ok":
        raise Damaged(path, verdict.splitlines()[-1])
    if found < commits:
        raise Damaged(path, "it has lost its latest changes, or is an older copy")


def verify_file(path: str, commits: int, depth: Depth = "indexes") -> None:
    """Raises Damaged, or CannotStore if that cannot be told."""
    if not damage.size_of(path):
        if commits or damage.size_of(path + "-wal"):
            raise Damaged(path, "it has been deleted or emptied")
        return
    try:
        with read_only(path) as db:
            verify(db, path, commits, depth)
    except sqlite3.Error as error:
        raise CannotStore(f"cannot read {path}: {error}") from None


def put_in_place(home: Home, draft: str) -> None:
    """Make `draft` the database. The old write-ahead log goes first, or SQLite would apply it."""
    for end in DATABASE_FILES[1:]:
        Path(home.database + end).unlink(missing_ok=True)
    os.replace(draft, home.database)


def new_draft(home: Home) -> str:
    """An empty file beside the database, in which to make its successor."""
    draft = home.database + ".new"
    for end in DATABASE_FILES:
        Path(draft + end).unlink(missing_ok=True)
    Path(draft).touch(0o600)
    return draft


class Database:
    def __init__(self, home: Home) -> None:
        self._home, self.path = home, home.database
        self.last = LastCommit.read(home)
        self.damage: Damaged | None = None  # once there is any, nothing more is written
        self._unshared = self._no_room = False
        # On a network file system, a reader would hold up every commit.
        is_large = damage.size_of(self.path) > _LARGE and not is_on_network(self.path)
        self._depth: Depth = "commits" if is_large else "pages"
        try:
            self._open(checking=True)
        except (sqlite3.Error, ValueError) as error:
            cause = home.unwritable() or f"cannot open the queue's database {self.path}: {error}"
            raise Damaged(self.path, error) if is_damage(error) else ObitError(cause) from None
        self.last = self.last._replace(commits=commits_in(self.connection))

    def _open(self, checking: bool = False) -> None:
        with suppress(CannotStore):  # a full disk, for which _connect has ways
            if checking:
                verify_file(self.path, self.last.commits, self._depth)
            checking = False
        os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        try:
            self._connect(unshared=False)
        except sqlite3.Error as error:
            if _code(error) not in _NO_ROOM:
                raise
            self._drop_ballast()
            self._connect(unshared=True)
        if checking:
            verify(self.connection, self.path, self.last.commits, self._depth)
        self._seen = self._look()

    def check_pages_soon(self, loop: Loop) -> None:
        """A large database is served while its pages are checked, which takes seconds."""

        def look() -> Damaged | None:
            try:
                with suppress(CannotStore):  # the disk is full
                    verify_file(self.path, 0, "pages")
            except Damaged as error:
                return error
            return None

        if self._depth == "commits":
            loop.in_thread(look, lambda found: isinstance(found, Damaged) and self.damaged(found))

    def _connect(self, unshared: bool) -> None:
        """An `unshared` connection locks out all others, and needs no room for a -shm file."""
        db = sqlite3.connect(self.path, isolation_level=None, timeout=1)
        try:
            db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if unshared else 'NORMAL'}")
            db.execute("PRAGMA synchronous = EXTRA")  # with WAL, this is FULL
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute(f"PRAGMA journal_size_limit = {8 << 20}")
            schema.migrate(db, self.path)
            commits_in(db)  # the first read makes the -wal and -shm files
        except sqlite3.Error:
            db.close()
            raise
        self.connection, self._unshared = db, unshared

    def close(self) -> None:
        """A damaged database stays open, since closing it would write to it."""
        if not self.damage:
            self.connection.close()

    def damaged(self, cause: object) -> Damaged:
        """The error to raise for something that could not be read."""
        if self.damage is None:
            self.damage = cause if isinstance(cause, Damaged) else Damaged(self.path, cause)
            log.error("%s", self.damage)
        return self.damage

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._no_room = False
        self.check()
        db, before = self.connection, self.last
        try:
            db.execute("BEGIN IMMEDIATE")
            yield
            db.execute("REPLACE INTO meta VALUES ('commits', ?)", (before.commits + 1,))
            db.execute("COMMIT")
            before = self.last._replace(commits=before.commits + 1)
            before.write(self._home)
        except sqlite3.Error as error:
            if is_damage(error):
                raise CannotStore(str(self.damaged(error))) from None
            self._no_room = _code(error) in _NO_ROOM
            raise CannotStore(f"cannot write to {self.path}: {error}") from None
        finally:
            self.last = before
            if db.in_transaction:
                db.execute("ROLLBACK")
            self._seen = self._look()
        if self._unshared:
            db.close()
            self._open()

    def check(self) -> None:
        """Raises CannotStore if a commit would not be found again. It mends what it can."""
        if not self.damage and (now := self._look()) != self._seen:
            try:
                self._recover(moved=now[0] != self._seen[0])
            except Damaged as error:
                self.damaged(error)
            except (sqlite3.Error, OSError) as error:
                if isinstance(error, OSError) or not is_damage(error):
                    raise CannotStore(f"cannot write {self.path} afresh: {error}") from None
                self.damaged(error)
        if self.damage:
            raise CannotStore(str(self.damage))

    def _look(self) -> tuple[list[int], list[tuple[int, int]]]:
        """The files' inodes, sizes and times, which show whether another program changed them."""
        inodes, contents = [], []
        for end in DATABASE_FILES:
            with suppress(OSError):  # it has been deleted
                found = os.stat(self.path + end)
                inodes.append(found.st_ino)
                contents += [(found.st_size, found.st_mtime_ns)] if end != "-shm" else []
        return inodes, contents

    def _recover(self, moved: bool) -> None:
        """Write the database anew from the connection, which still has the old files and pages."""
        with suppress(Damaged, CannotStore):
            if not moved:
                verify_file(self.path, self.last.commits)
                # Only a new process would check the log's own checksums, so it is begun anew.
                self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._seen = self._look()
                return
        draft = new_draft(self._home)
        try:
            with closing(sqlite3.connect(draft)) as copy:
                self.connection.backup(copy)
                verify(copy, self.path, self.last.commits)
            kept = damage.keep_database(self._home)
            self.connection.close()
            put_in_place(self._home, draft)
        finally:
            Path(draft).unlink(missing_ok=True)
        self._open()
        words = (
            f"{self.path} or a file beside it was deleted or overwritten, and the daemon has"
            " written it again with nothing lost" + f" (what was there is in {kept})" * bool(kept)
        )
        log.warning("%s", words)
        damage.note(self._home, words)

    def keep_ballast(self) -> None:
        """Set disk space aside, to be given up for the endings of jobs when the disk is full."""
        if os.path.exists(self._home.ballast):
            return
        try:
            with open(self._home.ballast, "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST)
        except OSError as error:
            self._drop_ballast()
            raise CannotStore(f"cannot write beside {self.path}: {error.strerror}") from None

    def _drop_ballast(self) -> None:
        with suppress(OSError):  # it has been given up already
            os.unlink(self._home.ballast)

    def make_room(self) -> bool:
        """Free disk space after a failed write. False if it did not fail for want of room.

        A write-ahead log that has been moved into the database is written over from its start.
        """
        if self._no_room:
            self._drop_ballast()
            with suppress(sqlite3.Error):  # the database cannot grow either
                self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._seen = self._look()
        return self._no_room
