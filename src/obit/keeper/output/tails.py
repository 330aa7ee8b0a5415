"""The last of what each run wrote, kept so that a cause can be sought in it."""

import os
from collections.abc import Collection, Iterable

from obit.model.excerpt import BYTES, HEAD, SHELL_NOTICES, TAIL, Excerpt

_IN_ALL = 4 << 20  # bytes, shared among a job's steps
_LEAST = 8 << 10
_MOST_KEPT = 1024  # streams
_MOST_FILES_READ = 64
_MOST_EXCERPTS = 16
_IN_ONE_MESSAGE = 3 * TAIL  # JSON may take six bytes for each, and a channel takes 8 MiB


def tail_size(steps: int) -> int:
    return min(max(_IN_ALL // steps, _LEAST), TAIL)


class Tail:
    """The last `size` bytes of a stream that passes through obit, and its first few."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.clear()

    def clear(self) -> None:
        self._first, self._last, self._count = b"", bytearray(), 0

    def add(self, data: bytes | memoryview) -> None:
        if (room := self._size * HEAD // TAIL - self._count) > 0:
            self._first += data[:room]
        self._count += len(data)
        self._last += data[-self._size :]
        del self._last[: -self._size]

    def read(self) -> tuple[bytes, bytes, int]:
        """The head, the tail, and where the tail begins."""
        last = bytes(self._last)
        start = max(self._count - len(last), 0)
        return self._first[:start], last, start


class FileTail:
    """The same for a regular file that the job writes itself, from `offset` on. It may block."""

    def __init__(self, path: str, offset: int, size: int) -> None:
        self.path, self.offset, self.size = path, offset, size
        self.end: int | None = None  # if not the file's own

    def read(self) -> tuple[bytes, bytes, int]:
        try:
            with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                size = os.fstat(fd := file.fileno()).st_size
                end = size if self.end is None else min(max(self.end, self.offset), size)
                first = self.offset if self.offset <= end else 0  # the job may have emptied it
                start = max(end - self.size, first)
                head = os.pread(fd, min(HEAD, start - first), first)
                return head, os.pread(fd, end - start, start), start - first
        except OSError:  # it has been deleted, or is not ours to read
            return b"", b"", 0


class Tails:
    """Of each stream of each step, that of its latest run."""

    def __init__(self) -> None:
        self._all: dict[tuple[str, str], Tail | FileTail] = {}

    def put(self, step: str, source: str, tail: Tail | FileTail) -> None:
        self._all.pop((step, source), None)
        self._all[step, source] = tail
        if len(self._all) > _MOST_KEPT:
            del self._all[next(iter(self._all))]

    def __len__(self) -> int:
        return len(self._all)

    def excerpts(self, steps: Collection[str]) -> list[Excerpt]:
        """Those of `steps`, and any other in which a shell may tell of a command's end."""
        found, files = [], 0
        newest_first = reversed(list(self._all.items()))
        for (step, source), kept in sorted(newest_first, key=lambda item: item[0][0] not in steps):
            files += (is_file := isinstance(kept, FileTail))
            if is_file and files > _MOST_FILES_READ:
                continue
            first, last, start = kept.read()
            head, tail = first.decode(BYTES), last.decode(BYTES)
            if tail and (step in steps or _has_notice((head, tail))):
                found.append(Excerpt(source=source, head=head, tail=tail, start=start, step=step))
        del found[_MOST_EXCERPTS:]
        return [_shortened(excerpt, _IN_ONE_MESSAGE // len(found)) for excerpt in found]


def _shortened(excerpt: Excerpt, size: int) -> Excerpt:
    cut = max(len(excerpt.tail) - size, 0)
    return excerpt.replace(tail=excerpt.tail[cut:], start=excerpt.start + cut)


def _has_notice(texts: Iterable[str]) -> bool:
    return any(any(map(text.__contains__, SHELL_NOTICES)) for text in texts if text)
