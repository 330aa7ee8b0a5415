"""What is known of a process at one moment."""

from typing import Literal

# Compared with the parent's: the very same open file, a /dev/null of its own, or neither.
Stdin = Literal["shared", "null", "other"]
Identity = tuple[int, int]  # a pid, and the start that tells its holders apart


class Process:
    """Masks have bit N-1 set for signal N. `start` tells apart the holders of one pid."""

    # These are read only where a decision can turn on them: see linux/survey.py.
    program: str = ""  # the executable's file name, which for a script is its interpreter's
    argv: tuple[str, ...] = ()
    stdin: Stdin = "other"
    reads_pipe: bool = False  # its input is a pipe that the job made
    writers: tuple[int, ...] = ()  # the processes that held the other end
    waiting_at: str = ""  # the place in its code at which a shell sleeps
    wait_options: int | None = None  # those of the wait(2) for a child in which it sleeps
    script: str = ""  # a shell's

    def __init__(
        self,
        pid: int,
        ppid: int,
        command: str,
        start: int = 0,
        pgid: int = 0,
        state: str = "S",
        blocked: int = 0,
        ignored: int = 0,
        caught: int = 0,
        threads: int = 1,
        cpu: float = 0.0,
        rss: int = 0,
        session: int = 0,
    ) -> None:
        self.pid, self.ppid, self.command, self.start = pid, ppid, command, start
        self.identity: Identity = pid, start
        self.pgid, self.state, self.threads = pgid, state, threads
        self.blocked, self.ignored, self.caught = blocked, ignored, caught
        self.cpu, self.rss, self.session = cpu, rss, session

    def __repr__(self) -> str:
        return f"{self.command} (pid {self.pid})"

    @property
    def alive(self) -> bool:
        # A process whose main thread has exited shows as a zombie while its others run.
        return self.state not in "ZX" or self.threads > 1

    def handles(self, signal: int) -> bool:
        return bool((self.caught | self.blocked) >> (signal - 1) & 1)

    def ignores(self, signal: int) -> bool:
        return bool((self.ignored & ~self.blocked) >> (signal - 1) & 1)


Table = dict[int, Process]  # by pid


def parents_first(table: Table) -> list[Process]:
    children: dict[int, list[Process]] = {}
    order = []
    for process in table.values():
        if process.ppid in table:
            children.setdefault(process.ppid, []).append(process)
        else:
            order.append(process)
    for process in order:
        order.extend(children.get(process.pid, ()))
    return order
