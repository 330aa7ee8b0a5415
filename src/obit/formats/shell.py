"""How a command that a TOML file gives as one string is started.

A shell that outlives its one program turns that program's SIGSEGV into exit code 139, and Debian's
/bin/sh does outlive it. So wherever it can be, the program is made the step's leader.
"""

import re

from obit.model.spec import command_job

# The words that only a shell can carry out, or that mean something else as a program.
_SHELL_WORDS = frozenset(
    """. alias bg break case cd command continue do done echo elif else esac eval exec exit export
    fc fg fi for getopts hash if jobs kill local pwd read readonly return set shift source then
    time times trap type ulimit umask unalias unset until wait while""".split()  # noqa: SIM905
)
_START = re.compile(r"\s*+((?:[A-Za-z_]\w*+=[\w./+,:=@%$-]*+[ \t]++)*)([\w./+-]++)(?!\S)", re.ASCII)
_PLAIN = re.compile(r"[\w./+,:=@% \t-]*+[ \t\n]*+", re.ASCII)
_INERT = re.compile(r"""\\.|(?<!\$)'[^']*+'|"[^"\\]*+(?:\\.[^"\\]*+)*"|[<>]&""", re.DOTALL)
_OPERATOR = re.compile(r"""[;&|()\n#'"]""")
# Quotes follow other rules within these.
_NESTED = re.compile(r"""`|\$\(|\$\{[^}$'"]*+['"]""")


def argv_of(command: str) -> tuple[str, ...]:
    """The words that run a command. As with make, a shell is used only if one is needed."""
    start = _START.match(command)
    if start and start[2] not in _SHELL_WORDS:
        variables, rest = start[1], command[start.end() :]
        if not variables and _PLAIN.fullmatch(rest):
            return tuple(command.split())
        if not _NESTED.search(rest) and not _OPERATOR.search(_INERT.sub("", rest).rstrip()):
            command = f"{variables}exec {start[2]}{rest}"
    return "/bin/sh", "-c", command


def name_of(command: str) -> str:
    """The name of the command's program, if it begins with one."""
    start = _START.match(command)
    return command_job([start[2]]).title[:60] if start else "job"
