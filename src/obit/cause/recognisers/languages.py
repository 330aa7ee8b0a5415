"""The runtimes of Java, Node, Rust, Go, R, Julia, Perl, Ruby, PHP and Lua."""

from obit.cause.recognisers.row import ABORTED, Recogniser, Weight
from obit.model.cause import CauseKind as K

# The first frame outside the JDK, and then the last of the causes.
_JAVA_STACK = (
    r"(?:(?:\n[^\t\n].*+){1,4}(?=\n\tat ))?(?:\n\tat (?:java|jdk|sun)\..*+)*+"
    r"(?:\n\tat [^(\n]*+\((?P<file>[^:)\n]*+):(?P<line>\d++)\).*+)?"
    r"(?:\nCaused by: (?P<inner>.*+)|\n\t.*+)*+"
)
_NODE_ERROR = r"(?P<error>[\w.$]++(?: \[\w++\])?: .*+)"
_R = ("R", "Rscript")
_PERL_PLACE = r" at (?P<script>(?P<file>\S++)) line (?P<line>\d++)(?:\.|, .*+)$(?:\n\t.*+)*+"

# fmt: off
ROWS = (
    Recogniser(
        ('Exception in thread "main"',),
        r'.*?Exception in thread "main" (?P<error>.*+)' + _JAVA_STACK,
        runs=("java",), statuses=(1,)),
    Recogniser(
        ('Exception in thread "',), r'Exception in thread "[^"\n]*+" (?P<error>.*+)' + _JAVA_STACK,
        Weight.ERROR, runs=("java",), statuses=(1,)),
    Recogniser(
        ("Exception", "Error"),
        r"(?P<error>(?:[a-z]\w*+\.)++[A-Z][\w$]*+(?:: .*+)?)(?=\n\tat )" + _JAVA_STACK,
        Weight.LAST_WORD, runs=("java",)),
    Recogniser(
        ("Error: Could not find or load main", "Error: Unable to access jarfile"),
        r"Error: (?P<error>.*+)(?:\nCaused by: .*+)?",
        kind=K.NOT_FOUND, runs=("java",), statuses=(1,)),
    Recogniser(
        ("during initialization of VM",), r"Error occurred during .*+\n(?P<error>.*+)",
        kind=K.ERROR, says="java cannot start: {error}", runs=("java",), statuses=(1,)),
    Recogniser(
        ("A fatal error has been detected by the Java",),
        r"# A fatal error .*+\n#\n# ++(?P<error>[^(\n]*+).*+(?:\n#.*+)*+",
        kind=K.CRASH, says="the Java runtime crashed: {error}", runs=("java",), statuses=ABORTED,
        fix="see the hs_err_pid file that java wrote"),
    Recogniser(
        ("insufficient memory for the Java",), r"# There is insufficient memory.*+(?:\n#.*+)*+",
        kind=K.OUT_OF_MEMORY, says="the Java runtime ran out of memory", runs=("java",)),

    # Node shows the source and a caret only for an error that nothing caught.
    Recogniser(
        ("^\n",),
        r"[ \t]*+\^++\n\n?(?:<ref \*\d> )?\[?" + _NODE_ERROR + r"(?="
        r"(?:\n.*+){0,12}?\n(?:    at |Node))"
        r"(?:\n(?!    at |Node\.js).*+){0,12}+(?:\n    at .*?\bnode:.*+)*+"
        r"(?:\n    at (?:[^(\n]*+\()?(?P<file>[^\s\[]+?):(?P<line>\d++):\d++.*+)?"
        r"(?:\n  \[cause\]: (?P<inner>.*+)|\n[ }].*+)*+(?:\n++Node\.js v.*+)?",
        runs=("node", "MainThread"), statuses=(1,)),
    Recogniser(
        ("^\n",), r"[ \t]*+\^++\n(?P<error>.++)\n\(Use `node --trace-uncaught.*+(?:\n\nNode.*+)?",
        says="uncaught {error}", runs=("node", "MainThread"), statuses=(1,)),
    Recogniser(
        ("FATAL ERROR: ",), r"FATAL ERROR: .*(?P<error>JavaScript heap out of memory)",
        statuses=(134, 133)),

    Recogniser(
        (" panicked at ",),
        r".*?thread '(?:main|<unnamed>|[^'\n]*+)'(?: \(\d++\))? panicked at "
        r"(?:'(?P<old>.*)', )?(?P<file>[^\s:]++):(?P<line>\d++):\d++(?::\n(?P<error>.*+))?"
        r"(?:\n  left: .*+\n right: .*+)?(?:\nstack backtrace:|\n   .*+|\nnote: .*+)*+",
        says="panic: {old}{error}", statuses=(101, 134)),
    Recogniser(
        ("has overflowed its stack", "memory allocation of "),
        r"(?P<error>thread .* has overflowed its stack|memory allocation of \d++ bytes failed)",
        kind=K.CRASH, statuses=ABORTED),

    Recogniser(
        ("panic: ", "fatal error: "),
        r"(?P<error>(?:panic|fatal error): .*+)(?:\n.*+){0,6}?\n(?:goroutine \d|runtime stack:).*+"
        r"(?:\n(?:runtime[./]|panic\(|testing\.).*+\n\t.*+)*+"
        r"(?:\n.++\n\t(?P<file>[^\s:]++):(?P<line>\d++).*+)?(?:\n.++\n\t.*+)*+",
        statuses=(2, 134)),
    Recogniser(
        ("--- FAIL: ",), r"--- FAIL: (?P<test>\S++).*+(?:\n    (?P<error>.*+))?",
        kind=K.ASSERTION, says="{test} failed: {error}", statuses=(1,)),

    Recogniser(
        ("Error",),
        r"Error(?: in (?P<call>.*?) ?)?:(?:\n(?:! | ++)| |$)(?P<error>.*+)"
        r"(?:\n(?:.*?(?P<inner>cannot open .*+)|(?!Error|Execution halted).*+)){0,20}+"
        r"\nExecution halted",
        says="Error: {error}", runs=_R, statuses=(1,)),
    Recogniser(
        ("*** caught ",), r" \*\*\* (?P<error>caught (?:segfault|bus error|illegal operation)) .*",
        kind=K.CRASH, runs=_R, statuses=(139, 135, 132)),

    Recogniser(
        ("ERROR: ",),
        r"ERROR: (?:LoadError: )*+(?P<error>.*+)(?:\n.*+){0,12}?\nStacktrace:"
        r"(?:\n++(?: ++nested task error:|caused by:) (?P<inner>.*+)|\n++ .*+)*+"
        r"(?:\nin expression starting at (?P<file>[^:\n]*+):(?P<line>\d++))?",
        runs=("julia",), statuses=(1,)),
    Recogniser(
        ("] signal ", "signal ("),
        r"(?:\[(?P<pid>\d++)\] )?signal [ \d().-]++: "
        r"(?P<error>Segmentation fault|Bus error|Illegal instruction|Abort\w*+)",
        kind=K.CRASH, runs=("julia",), statuses=(139, 135, 132, 134)),

    Recogniser(
        (":in `", ":in '"),
        r"(?:<internal:\S++|(?P<file>[^\s:]++):(?P<line>\d++):in) ?(?:in )?[`'][^'\n]*+': "
        r"(?P<error>.*) \((?P<type>[A-Z][\w:]*+)\)$"
        r"(?:\n\t.*+|\n\S+?:in [`'][^'\n]*+': (?P<inner>.*+))*+",
        says="{type}: {error}", runs=("ruby",), statuses=(1,)),
    Recogniser(
        (": syntax error",),
        r"(?:ruby: )?(?P<file>\S+?\.rb|-e):(?P<line>\d++): (?P<error>syntax error.*)",
        runs=("ruby",), statuses=(1,)),

    # Perl's warnings look just like its errors, but for their words.
    Recogniser(
        ("Can't locate ",), r"(?P<error>Can't locate \S++ in @INC).*+(?:\nBEGIN failed.*+)?",
        runs=("perl",)),
    Recogniser(
        (" line ",),
        r"(?:Use of uninit|Name \"|Argument \"|Wide character|Subroutine \S++ redefined|Deep recur"
        r"|BEGIN failed|Compilation failed|Useless use|Odd number|\"my\" variable).*",
        Weight.NOISE),
    Recogniser(
        (" line ",), r"(?P<error>.+?)" + _PERL_PLACE + r"(?:\nExecution of .*+)?",
        Weight.ERROR, runs=("perl",), statuses=(255, 2, 9, 13, 17, 20, 21, 22, 25, 28, 29)),

    Recogniser(
        ("PHP Fatal error: ", "PHP Parse error: "),
        r"PHP (?:Fatal|Parse) error: ++(?P<error>.*+)(?:\nStack trace:|\n[# ].*+)*+",
        runs=("php",), statuses=(255,)),
    Recogniser(
        ("lua",), r"(?:\S*/)?(?P<program>lua[\w.]*+): (?P<error>.*+)(?:\nstack trace.*+|\n\t.*+)++",
        statuses=(1,)),
)
# fmt: on
