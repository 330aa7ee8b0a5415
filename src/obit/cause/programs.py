"""What is known of programs by their names."""

from collections.abc import Sequence

# The signals of a program's own faults, and those of the kernel's limits on one process.
CRASHES = frozenset(("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS"))
LIMITS = frozenset(("SIGXCPU", "SIGXFSZ"))

SHELLS = frozenset(("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "csh", "tcsh", "busybox"))
# These end as the command that they ran did.
WRAPPERS = SHELLS | {"timeout", "time", "env", "nice", "flock", "sudo", "strace", "uv", "conda"}
# These fail when a command that they ran does, and have its name among their arguments.
LAUNCHERS = ("obit", "mpiexec", "mpirun", "hydra_", "orte", "prte", "srun", "xargs")
# Scripts ask these questions, or tidy up with them, and go on whatever the answer is.
CHORES = frozenset(
    (
        *("rm", "rmdir", "mkdir", "ln", "ls", "stat", "find", "du", "df", "chmod", "chown"),
        *("kill", "pkill", "pgrep", "killall", "umount", "which", "test", "grep", "cmp", "diff"),
        *("tput", "stty", "mesg"),
    )
)
# These run beside the work until something ends them.
HELPERS = frozenset(("sleep", "tail", "watch", "top", "vmstat", "iostat", "nvidia-smi", "Xvfb"))
# Scripts that become another program, which then speaks under its own name.
ALIASES = {"gzip": ("zcat", "gunzip")}
_INTERPRETERS = ("python", "pypy", "perl", "ruby", "node", "julia", "Rscript", "php", "lua")


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def title(command: str, argv: Sequence[str]) -> str:
    """What a user would call a process: `solver`, or `python3 fit.py`."""
    called = base_name(argv[0]) if argv else ""
    # The kernel keeps 15 bytes of a name.
    name = called if len(command) == 15 and called.startswith(command) else command
    if name.startswith(_INTERPRETERS) or name in SHELLS:
        for word in argv[1:5]:
            if word in ("-c", "-e", "-"):
                break
            if not word.startswith("-"):
                return f"{name} {base_name(word)}"[:60]
    return name[:60]
