"""What a process waits for."""

from obit.model.fields import Word
from obit.model.record import Record


class WaitKind(Word):
    LOCK = "lock"
    FULL_PIPE = "full-pipe"
    EMPTY_PIPE = "empty-pipe"
    FIFO = "fifo"  # to be opened at its other end
    TERMINAL = "terminal"
    CHILD = "child"
    FUTEX = "futex"
    SLEEP = "sleep"
    SOCKET = "socket"
    CONNECTION = "connection"  # a server, for a client
    EVENT = "event"  # a signal, or any of several descriptors
    DISK = "disk"
    SUSPENDED = "suspended"
    RUNNING = "running"
    SPINNING = "spinning"  # running, and neither reading nor writing
    UNKNOWN = "unknown"


class Peer(Record):
    """A process that another waits for. It need not be the job's."""

    pid: int
    command: str


# The words for a wait, and those that follow if its peers are known.
_WAITING = {
    WaitKind.LOCK: ("waiting for a lock on {target}", ", held by {peers}"),
    WaitKind.FULL_PIPE: ("waiting to write to {target}, which is full", " and unread by {peers}"),
    WaitKind.EMPTY_PIPE: ("waiting to read {target}, which is empty", " and held open by {peers}"),
    WaitKind.FIFO: ("waiting for the other end of {target} to be opened", ""),
    WaitKind.TERMINAL: ("waiting on {target}", ""),
    WaitKind.CHILD: ("waiting for a child to end", ": {peers}"),
    WaitKind.FUTEX: ("waiting on a thread's lock, queue or condition (a futex)", ""),
    WaitKind.SLEEP: ("sleeping", ""),
    WaitKind.SOCKET: ("waiting on {target}", ""),
    WaitKind.CONNECTION: ("waiting for a connection to {target}", ""),
    WaitKind.EVENT: ("waiting for an event or a signal", ""),
    WaitKind.DISK: ("waiting uninterruptibly for {target}", ""),
    WaitKind.SUSPENDED: ("suspended (stopped by a signal or a debugger)", ""),
    WaitKind.RUNNING: ("busy on the CPU", ""),
    WaitKind.SPINNING: ("spinning: busy on the CPU, and neither reading nor writing", ""),
}
# The words for a target that is known, and for one that is not.
_TARGETS = {
    WaitKind.LOCK: ("{}", "a file"),
    WaitKind.FULL_PIPE: ("the named pipe {}", "a pipe"),
    WaitKind.EMPTY_PIPE: ("the named pipe {}", "a pipe"),
    WaitKind.FIFO: ("the FIFO {}", "a FIFO"),
    WaitKind.TERMINAL: ("the terminal {}", "a terminal"),
    WaitKind.SOCKET: ("a network socket to {}", "a socket"),
    WaitKind.CONNECTION: ("its socket {}", "its socket"),
    WaitKind.DISK: ("the disk, on {}", "the disk or a device"),
}
_LONGEST_TARGET = 90


class Wait(Record):
    """What one process waits for, or that it runs."""

    pid: int
    ppid: int
    command: str
    on: WaitKind
    target: str | None = None  # the file, terminal or address
    peers: tuple[Peer, ...] = ()  # some of a lock's holders, a pipe's other end, or its children
    still: bool | None = None  # it had not run since an earlier look; None if there was none
    step: str | None = None
    rank: int | None = None

    def describe(self) -> str:
        """Words to follow "NAME is" or "NAME was". They hold the job's text as it stands."""
        words, more = _WAITING.get(self.on, ("waiting for something that obit cannot see", ""))
        known, unknown = _TARGETS.get(self.on, ("", ""))
        target = self.target or ""
        if len(target) > _LONGEST_TARGET:
            target = "…" + target[-_LONGEST_TARGET:]
        peers = ", ".join(f"{peer.command} (pid {peer.pid})" for peer in self.peers[:2])
        return (words + more * bool(peers)).format(
            target=known.format(target) if target else unknown,
            peers=peers + " and others" * (len(self.peers) > 2),
        )
