"""What bash, dash, zsh and BusyBox say of the commands that they run."""

from obit.cause.kinds import WINDOWS_FIX
from obit.cause.recognisers.row import Recogniser, Weight
from obit.model.cause import CauseKind as K

# As strsignal(3) describes them, in glibc and in musl.
SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Killed": "SIGKILL",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Arithmetic exception": "SIGFPE",
    "Trace/breakpoint trap": "SIGTRAP",
    "Bad system call": "SIGSYS",
    "CPU time limit exceeded": "SIGXCPU",
    "File size limit exceeded": "SIGXFSZ",
    "Terminated": "SIGTERM",
}
_DIED = rf"(?P<signal>{'|'.join(SIGNALS)}) *+(?P<core>\(core dumped\))?"
# `job.sh: line 9: `, `job.sh: 9: `, `job.sh:9: `, `job.sh:cd:9: ` or `bash: `
_SHELL = (
    r"(?:(?P<file>[^\s:]++):(?: ?[a-z]++:)?(?: line | )?(?P<line>\d++)"
    r"|(?:\S*/)?-?(?:ba|da|z|k)?sh): "
)
_PATH_FIX = "install it, add its folder to PATH, or activate the environment that has it"
_INTERPRETER_FIX = "check its first line with head -1 FILE | cat -A; dos2unix removes a ^M"

# fmt: off
NOTICES = (
    # bash lists each command of a pipeline on a line of its own.
    Recogniser(
        tuple(SIGNALS),
        rf"(?:.*?: line \d++:|\S++:)? ++(?P<pid>\d{{1,8}}) {_DIED} *+(?:\| )?(?P<argv>.*+)",
        Weight.NOTICE, says="", by_shell=True),
    Recogniser(
        tuple(SIGNALS), rf"(?:.*?[%.\]] ?)??{_DIED}(?:(?<=  )(?P<argv>.++)|$)",
        Weight.NOTICE, says="", by_shell=True),
    Recogniser(
        ("terminated by signal ",),
        r"(?:xargs: (?P<program>[^:\n]++): |Command )terminated by signal (?P<signal>\d\d?)$",
        Weight.NOTICE, says=""),
)

ROWS = (
    Recogniser(
        ("^M", "\\r"),
        r"[^\s:]++:(?: line \d++:| \d++:|\d++:)? (?P<name>[^\s:]++): "
        r"(?:bad interpreter: )?/[^\s^]++\^M: .*+",
        kind=K.NOT_FOUND, says="{name} has Windows (CRLF) line ends", fix=WINDOWS_FIX),
    Recogniser(
        ("^M", "\\r", "llegal option -\n"),
        r"(?:(?:\S*/)?env|(?P<file>[^\s:]++)(?=:(?: ?[a-z]++:)?(?: line | )?\d++: )):"
        r".*?(?:\^M|\\r['\u2019]|llegal option -$).*+(?:\n\S*env: use .*+)?",
        kind=K.ERROR, says="a script has Windows (CRLF) line ends", fix=WINDOWS_FIX),
    Recogniser(
        ("cannot execute: required file",), _SHELL + r"(?P<name>[^:\n]++): cannot execute: req.*+",
        Weight.ERROR, K.NOT_FOUND,
        "{name} cannot run: its interpreter is missing, or it has Windows (CRLF) line ends",
        statuses=(127,), by_shell=True, fix=_INTERPRETER_FIX),
    Recogniser(
        ("bad interpreter",), _SHELL + r"(?P<name>[^:\n]++): (?P<error>.*+)",
        Weight.ERROR, K.NOT_FOUND, "{name}: {error}",
        statuses=(126, 127), by_shell=True, fix=_INTERPRETER_FIX),
    Recogniser(
        (": not found",), _SHELL + r"(?:exec: )?(?P<name>[^/:\n]*+/[^:\n]*+): not found$",
        Weight.ERROR, K.NOT_FOUND,
        "{name}: not found, or its interpreter is missing, or it has Windows (CRLF) line ends",
        statuses=(127,), by_shell=True, fix=_INTERPRETER_FIX),
    Recogniser(  # zsh puts the name last
        ("not found",),
        _SHELL + r"(?:command not found: |(?:exec: )?(?=[^:\n]++: (?:command )?not found$))"
        r"(?P<name>[^:\n]++).*+",
        Weight.ERROR, K.NOT_FOUND, "{name}: command not found",
        statuses=(127,), by_shell=True, fix=_PATH_FIX),
    Recogniser(
        ("yntax error", "parse error", "unbound variable", "parameter n", "ad substitution",
         "unexpected EOF"),
        _SHELL + r"(?:-c: line \d++: )?(?P<error>(?:[Ss]yntax error|parse error|unexpected EOF"
        r"|.*?(?:unbound variable|parameter n|[Bb]ad substitution)).*+)(?:\n.*: `.*+)?",
        kind=K.ERROR, statuses=(1, 2, 127)),
    Recogniser(
        (": line ", "sh: ", "sh:"),
        r"(?=[^\s:]++: (?:\w++: )?line \d|[^\s:]*sh:)" + _SHELL
        + r"(?!warning| *\d++ |kill: |wait: )(?P<error>.++)",
        Weight.ERROR, K.ERROR, statuses=(1, 2, 126, 127)),
)
# fmt: on
