"""What well-known programs do with a signal, where their masks alone would mislead.

The tests check each entry against the real program.
"""

import signal
from typing import Literal, NamedTuple

from obit.model.process import Process
from obit.model.signals import signal_number

_PLAIN_SHELLS = {"sh", "bash", "dash", "ash"}
_SHELLS = {*_PLAIN_SHELLS, "ksh", "ksh93", "mksh", "zsh", "csh", "tcsh", "bsd-csh"}
_WORK_STARTERS = {"xargs", "parallel"}
# These end by themselves when their input does, and a signal would only cut their output short.
_FILTERS = {
    *("tee", "cat", "pv", "dd", "sort", "ts", "logger", "sponge", "split", "tar", "ffmpeg"),
    *("gzip", "pigz", "bgzip", "bzip2", "pbzip2", "xz", "zstd", "lz4", "gpg", "openssl"),
}
_TERM, _INT, _HUP = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
_USR1, _USR2 = signal.SIGUSR1, signal.SIGUSR2


class Launcher(NamedTuple):
    """A program that starts others and has its own way with a stop signal.

    forwards: it tells all that it started, so obit leaves them to it.
    relays: it tells its direct children only.
    spoils: it would signal them twice or kill them early, so obit signals beneath it instead.
    waits: it starts no more, and waits for those that it has started.
    """

    way: Literal["forwards", "relays", "spoils", "waits"]
    signals: tuple[int, ...] = (_TERM, _INT, _HUP)
    patience: float = float("inf")  # it kills them this long after it has told them
    otherwise: Literal["spoils", "forwards"] | None = None  # its way with any other signal
    all_or_none: bool = False  # when one of its children dies of a signal, it kills the others
    to_groups: bool = False  # it forwards to each rank's process group, and so to all beneath it


_FORWARDS, _RELAYS = Launcher(way="forwards"), Launcher(way="relays")
_SPOILS = Launcher(way="spoils")
_TORCHRUN = Launcher(way="forwards", patience=30, all_or_none=True, to_groups=True)
# Its mpirun answers SIGTERM with SIGTERM, and soon SIGKILL.
_OPEN_MPI = Launcher(way="forwards", signals=(_USR1, _USR2), otherwise="spoils", all_or_none=True)
_TORCH_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_LAUNCHERS = {
    "obit": _FORWARDS,
    # MPICH's. Another signal kills it, and its proxy then kills the ranks.
    "mpiexec.hydra": Launcher(
        way="forwards", signals=(_TERM, _INT, _USR1), otherwise="spoils", to_groups=True
    ),
    "hydra_pmi_proxy": Launcher(way="spoils", otherwise="spoils", all_or_none=True),
    "srun": Launcher(way="forwards", otherwise="forwards"),  # see keeper/stop/srun.py
    **dict.fromkeys(("torchrun", "pt_elastic", *_TORCH_MODULES), _TORCHRUN),
    **dict.fromkeys(("make", "gmake"), Launcher(way="relays", signals=(_TERM,))),
    "tini": _RELAYS,
    "sudo": _RELAYS,
    "uv": _RELAYS,
    "parallel": Launcher(way="waits", signals=(_HUP,)),  # GNU's; see `own_stop_signal`
    "dumb-init": _SPOILS,  # signals its child's whole process group
    **dict.fromkeys(("su", "runuser", "script"), _SPOILS),  # these kill two seconds later
    "timeout": _SPOILS,  # signals its child, and then its whole process group
    "unbuffer": _SPOILS,  # its end hangs up its child's terminal
    **dict.fromkeys(("unshare", "cmake"), Launcher(way="waits")),
    **dict.fromkeys(("orterun", "prterun"), _OPEN_MPI),
}
# These go by the name of their interpreter, and are found among its arguments.
_SCRIPTS, _INTERPRETERS = {"unbuffer", *_TORCH_MODULES}, ("python", "tclsh")


def is_shell(process: Process) -> bool:
    return _applet(process) in _SHELLS


def is_plain_shell(process: Process) -> bool:
    return _applet(process) in _PLAIN_SHELLS


def _applet(process: Process) -> str:
    """The program's name. For BusyBox, that is the name by which it was called."""
    if process.program in ("", "busybox"):
        called = [word.rpartition("/")[2] for word in process.argv[:2]] or [process.command]
        return called[-1 if called[0] == "busybox" else 0]
    return process.program


def is_forking(process: Process) -> bool:
    """True if the process is in the middle of a fork.

    Around a fork, a program blocks every signal for a moment. None ever waits for SIGSEGV.
    """
    return process.state in "RD" and bool(process.blocked >> (signal.SIGSEGV - 1) & 1)


def starts_work(process: Process) -> bool:
    """True if the process goes on starting commands for as long as it has input."""
    return is_shell(process) or process.command in _WORK_STARTERS


def own_stop_signal(process: Process) -> int | None:
    """The signal that this program needs in place of the job's, if any.

    GNU parallel answers SIGTERM with three more and a SIGKILL, all within half a second.
    """
    return _HUP if process.command == "parallel" and process.handles(_HUP) else None


def is_filter(process: Process) -> bool:
    return process.command in _FILTERS


def is_node(process: Process) -> bool:
    return process.program in ("node", "nodejs")


def resets_signals(process: Process) -> bool:
    """True if it undoes the ignored SIGINT and SIGQUIT that mark a shell's background child."""
    return is_node(process) or process.handles(signal.SIGQUIT)


def _launcher(process: Process) -> Launcher | None:
    if is_shell(process):
        return None
    names = [process.program, process.command]
    if process.program.startswith(_INTERPRETERS):
        names += _SCRIPTS.intersection(word.rpartition("/")[2] for word in process.argv[1:4])
    return next((_LAUNCHERS[name] for name in names if name in _LAUNCHERS), None)


def is_launcher(process: Process) -> bool:
    return _launcher(process) is not None


def is_all_or_none(process: Process) -> bool:
    launcher = _launcher(process)
    return launcher is not None and launcher.all_or_none


def forwards_to_groups(process: Process) -> bool:
    launcher = _launcher(process)
    return launcher is not None and launcher.to_groups


def launcher_way(process: Process, number: int, time_left: float) -> str | None:
    if (launcher := _launcher(process)) is None:
        return None
    if number not in launcher.signals:
        return launcher.otherwise
    return "spoils" if time_left > _patience(launcher, process) else launcher.way


def _patience(launcher: Launcher, process: Process) -> float:
    """Seconds that the launcher gives its ranks before it kills them.

    Recent versions of torchrun take `--shutdown-timeout SECONDS`.
    """
    if launcher is _TORCHRUN:
        words = " ".join(process.argv).replace("_", "-").replace("=", " ")
        given = words.partition(" --shutdown-timeout ")[2].partition(" ")[0]
        if given.isascii() and given.isdigit():
            return float(given)
    return launcher.patience


def only_seems_to_handle(process: Process, number: int) -> bool:
    """True if the process catches the signal, but not as a message for the job."""
    if process.command in _WORK_STARTERS:  # SIGUSR1 and SIGUSR2 change how many they run at once
        return True
    if process.program in ("timeout", "make", "dd", "time"):
        return True
    if process.program == "java":  # the JVM suspends its threads with it
        return number == _USR2
    return catches_everything(process) and not _traps(process.script, number)


def catches_everything(process: Process) -> bool:
    """True for a bash with an EXIT trap, which catches every fatal signal only to die of it."""
    return process.program == "bash" and process.handles(signal.SIGVTALRM)


def _traps(script: str, number: int) -> bool:
    # A trap's action may span lines, and its signals then follow the closing quote.
    for line in script.splitlines():
        if "trap" in line or line.lstrip()[:1] in ("'", '"') or "' " in line:
            words = line.partition(" #")[0].replace(";", " ").split()
            if any(signal_number(w) == number for w in words if "trap" in line or w.isupper()):
                return True
    return False
