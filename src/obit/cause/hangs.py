"""The wait at the root of a hang."""

from collections.abc import Sequence

from obit.model.waits import Wait
from obit.model.waits import WaitKind as W

# The likeliest to be the trouble comes first.
_ORDER = (
    *(W.SUSPENDED, W.DISK, W.LOCK, W.TERMINAL, W.FIFO, W.FULL_PIPE, W.SPINNING, W.RUNNING),
    *(W.SOCKET, W.EMPTY_PIPE, W.FUTEX, W.CONNECTION, W.EVENT, W.SLEEP),
)
_RANK = {kind: rank for rank, kind in enumerate(_ORDER)}
_BUSY = (W.SPINNING, W.RUNNING)
_STUCK = (W.SUSPENDED, W.DISK, W.LOCK, W.TERMINAL, W.FIFO, W.FULL_PIPE)
# A wait on a process that is in one of these states is only a consequence.
_DEFERS_TO = {
    W.LOCK: _STUCK,
    W.FULL_PIPE: (*_STUCK, *_BUSY, W.SOCKET),
    W.EMPTY_PIPE: (*_STUCK, *_BUSY, W.SOCKET, W.FUTEX, W.CONNECTION, W.EVENT),
}
_LONGEST_CHAIN = 8
_MOST_WAITS = 5000


class Hang:
    def __init__(self, root: Wait, beyond: list[Wait], is_deadlock: bool) -> None:
        self.root, self.is_deadlock = root, is_deadlock
        self.beyond = beyond  # the waits of all that it waits for, directly or not

    @property
    def stands_alone(self) -> bool:
        """True if the death of another process would not explain it."""
        return self.root.on in _STUCK and self.root.on is not W.FIFO


def hang_among(waits: Sequence[Wait], stalled: bool) -> Hang | None:
    """Unless the job is known to have `stalled`, one that may be at work has no hang."""
    by_pid = {wait.pid: wait for wait in waits[:_MOST_WAITS]}
    # Slurm's srun idles beside a fork of its own, while its tasks work out of sight.
    sruns = {wait.pid for wait in by_pid.values() if wait.command == "srun"}
    if any(by_pid[pid].ppid in sruns for pid in sruns):
        return None
    # One that has run lately was only caught in passing, unless it wakes to look and sleeps again.
    known = [w for w in by_pid.values() if w.on in _RANK and not _is_passing(w)]
    if not known or (not stalled and any(wait.on in _BUSY for wait in by_pid.values())):
        return None
    root = min(known, key=_likelihood)
    passed = {root.pid}
    while True:
        beyond, is_deadlock = _beyond(root, by_pid)
        deeper = [w for w in beyond if w.pid not in passed and _defers(root, w)]
        if is_deadlock or not deeper or len(passed) == _LONGEST_CHAIN:
            break
        root = min(deeper, key=_likelihood)
        passed.add(root.pid)
    hang = Hang(root, beyond, is_deadlock)
    return hang if stalled or _is_beyond_doubt(hang, list(by_pid.values())) else None


def _is_passing(wait: Wait) -> bool:
    return wait.still is False and wait.on in _STUCK


def _likelihood(wait: Wait) -> tuple[int, bool]:
    return _RANK[wait.on], wait.still is False


def _defers(wait: Wait, other: Wait) -> bool:
    if wait.on is W.FULL_PIPE and other.pid == wait.ppid and other.on in _BUSY:
        return False  # a parent that polls for its child's end, and reads nothing meanwhile
    return other.on in _DEFERS_TO.get(wait.on, ()) and not _is_passing(other)


def _beyond(root: Wait, by_pid: dict[int, Wait]) -> tuple[list[Wait], bool]:
    """The waits that a wait leads to, and whether they lead only back to it."""
    reached, seen, is_circle = [root], {root.pid}, False
    for wait in reached:
        for peer in wait.peers:
            is_circle |= peer.pid == root.pid
            if peer.pid not in seen and peer.pid in by_pid:
                seen.add(peer.pid)
                reached.append(by_pid[peer.pid])
    return reached[1:], is_circle and all(wait.peers for wait in reached)


def _is_beyond_doubt(hang: Hang, waits: list[Wait]) -> bool:
    root = hang.root
    if hang.is_deadlock or root.on in (W.SUSPENDED, W.LOCK, W.TERMINAL, W.FIFO):
        return True
    if root.on is W.FULL_PIPE and any(peer.pid == root.ppid for peer in root.peers):
        return root.still is True
    # A download or a slow pipeline also waits most of the time, but something in it moves.
    return all(wait.still and wait.on is not W.SLEEP for wait in waits) and root.on is not W.EVENT
