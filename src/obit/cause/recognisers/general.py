"""The shapes that errors have in programs of any kind."""

from obit.cause.recognisers.row import Recogniser, Weight
from obit.model.cause import CauseKind as K

# How strerror(3) describes the errors that end jobs, less the first letter, whose case varies.
# fmt: off
_ERRNO = (
    "o such file", "ermission denied", "o space left on device", "uota exceeded",
    "annot allocate memory", "oo many open files", "ead-only file system", "nput/output error",
    "peration not permitted", "s a directory", "ot a directory", "ile exists", "ile too large",
    "tale file handle", "onnection refused", "onnection timed out", "ddress already in use",
    "rgument list too long", "xec format error", "emory exhausted", "ut of memory",
    "o route to host", "ame or service not known", "roken pipe", "onnection reset by peer",
)
_TROUBLE = (
    "annot ", "an't ", "ould not ", "nable to ", "ailed", "FAILED", "nvalid ", "issing", "ot found",
    "oes not exist", "nexpected ", "nrecognized ", "nknown ", "orrupt", "runcated", "not in ",
    "is empty", "is required", "n't ", "yntax error", "nterminated ", "imed out", "ismatch",
    "must be ", "oo many ", "oo few ", "ot recognized", "ot supported", "sage: ",
)
_LACK = ("no ", "No ", "not ", "bad ", "Bad ")
_NO_WARNING = (
    r"(?![^:\n]{0,60}?(?i:warn|\binfo\b|\bdebug\b|\bnote\b)|[^:\n]*+: (?i:warn)|[WI]\d{4} |\+)"
)
_GOOD_NEWS = (
    r"(?i:.*?\b(?:not?|bad) (?:\w++ )?(?:err|fail|warn|prob|issue|change|need|more|new|yet|\d))"
)
_PROGRAM = r"(?:(?P<program>[^\s:\[]++)(?: [a-z]++)?: )"
_LEVEL = r"(?:ERROR|FATAL|CRITICAL|Error|Fatal(?: [Ee]rror)?|error|fatal(?: error)?)"

# obit's notes may share a file with the job's output, and quote it.
OBITS_OWN = Recogniser(("obit: ",), r"obit: .*+", Weight.NOISE)

ROWS = (
    Recogniser(
        ("Error", "Exception"),
        r"(?P<error>(?:\w++\.)*+[A-Z]\w*?(?:Error|Exception)(?: \[\w++\])?: .++)(?:\n    at .*+)*+",
        Weight.LAST_WORD),
    Recogniser(
        _ERRNO, _NO_WARNING + rf"(?P<error>(?={_PROGRAM}?)\S.*?[:\]\"(] ?[A-Za-z]?"
        rf"(?:{'|'.join(_ERRNO)}|isk quota exceeded).*+)",
        Weight.ERROR, K.ERROR, statuses=(1, 2, 126, 127)),
    Recogniser(
        ("rror", "ERROR", "atal", "FATAL", "CRITICAL", "[E::"),
        _NO_WARNING + rf"(?P<error>(?:{_PROGRAM}(?:[^:\n]{{1,40}}+:\d++: )?|[\w.]++ - |\*++ ?)?"
        rf"(?:{_LEVEL}(?::(?! *+[-\d.e]++%?(?:$|[, ]))| ++[-|] )|\[{_LEVEL} *+\]|\[E::"
        r"|(?:ERROR|FATAL) ).++)",
        Weight.ERROR, K.ERROR, statuses=(1, 2, 128, 255)),
    Recogniser(
        _TROUBLE, _NO_WARNING + r"(?P<error>(?P<program>[a-z./][^\s:]*+): .++)",
        Weight.LAST_WORD, K.ERROR),
    Recogniser(
        (*_TROUBLE[:-1], *_ERRNO),
        _NO_WARNING + r"(?!.*?(?:\b0 |\bno |: 0\b|=0\b)(?<!\bno (?=such|space)))(?P<error>\S.++)",
        Weight.LAST_WORD, K.ERROR),
    Recogniser(  # as Perl's `die` and Python's `sys.exit` print it, with nothing to mark it
        _LACK, _NO_WARNING + rf"(?!{_GOOD_NEWS})(?=.*?\b(?:{'|'.join(_LACK)}))(?P<error>\S.++)",
        Weight.LAST_WORD, K.ERROR),
)
# fmt: on
