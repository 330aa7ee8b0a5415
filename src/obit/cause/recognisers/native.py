"""C, C++ and Fortran: the C library, the sanitizers, the loader and the runtimes."""

from obit.cause.recognisers.row import ABORTED, Recogniser, Weight
from obit.model.cause import CauseKind as K

_CRASHED = (139, 134, 135, 136, 132)
# gfortran's backtrace. The first frame with a relative or own source file is the program's.
_BACKTRACE = (
    r"(?:\n\n(?:Error termination\. )?Backtrace.*+(?:\n#.*+|\n\tat .*\.[cS]:\d++)*+"
    r"(?:\n\tat (?P<file>[^:\n]*+):(?P<line>\d++))?(?:\n[#\t].*+)*+)?"
)

# fmt: off
ROWS = (
    Recogniser(
        ("Assertion `", "Assertion '"),
        r"(?:(?P<program>[^\s:]++): )?(?P<file>[^\s:]++):(?P<line>\d++): .*?"
        r"(?P<error>Assertion [`'].*)",
        kind=K.ASSERTION, statuses=ABORTED),
    Recogniser(  # musl's
        ("Assertion failed: ",), r"(?P<error>Assertion failed: .*)",
        kind=K.ASSERTION, statuses=ABORTED),
    Recogniser(
        ("terminate called after",),
        r".*?terminate called after throwing an instance of '(?P<type>[^'\n]*+)'"
        r"(?:(?:\n.*+){0,3}?\n  what\(\): ++(?P<error>.*))?",
        says="uncaught {type}: {error}", statuses=ABORTED),
    Recogniser(
        ("uncaught exception of type ",), r".*?uncaught exception of type (?P<error>.*)",
        says="uncaught {error}", statuses=ABORTED),
    Recogniser(
        ("terminate called ", "pure virtual method"),
        r".*?(?P<error>terminate called (?:without|recursively).*|pure virtual method called)",
        kind=K.CRASH, statuses=ABORTED),
    Recogniser(
        (" detected ***",),
        r".*?\*\*\* (?P<error>(?:stack smashing|buffer overflow) detected) \*\*\*.*",
        kind=K.CRASH, statuses=ABORTED),
    Recogniser(
        ("free(): ", "alloc(): ", "double free or", "munmap_chunk()", "corrupted ", "malloc_"),
        r"(?:.*?[ .%\]])??(?P<error>(?:(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\)"
        r": [a-z]|double free or corruption|corrupted (?:size vs|double-linked)).*)",
        kind=K.CRASH, statuses=ABORTED,
        fix="its heap is corrupt: build it with -fsanitize=address, or run it under valgrind"),
    Recogniser(
        ("Sanitizer: ",),
        r"(?:==(?P<pid>\d++)==)? ?(?:ERROR|WARNING): "
        r"(?P<error>\w+Sanitizer: (?:(?! on | \(| 0x).)*+).*+"
        r"(?:(?:\n.*+){0,80}?\nSUMMARY: \S++ \S++ (?:(?P<file>[^\s:]++):(?P<line>\d++))?.*)?",
        kind=K.CRASH, statuses=(1, 23, 66, 77, 134)),
    Recogniser(("SUMMARY: ",), r"SUMMARY: (?P<error>\w+Sanitizer: .*)", kind=K.CRASH),
    Recogniser(
        (": runtime error: ",),
        r"(?P<file>[^\s:]++):(?P<line>\d++):\d++: (?P<error>runtime error: .*)",
        Weight.ERROR, K.CRASH, statuses=(1, 134)),
    Recogniser(  # glog and Abseil
        ("Check failed: ",),
        r"(?:.* (?P<file>[^\s:]++):(?P<line>\d++)\] |.*?)(?P<error>Check failed: .*)",
        kind=K.ASSERTION, statuses=ABORTED),

    Recogniser(
        ("error while loading shared libraries",),
        r"(?P<program>[^\s:]++): error while loading shared libraries: (?P<library>[^:\n]++): "
        r"cannot open shared object file: No such.*",
        kind=K.NOT_FOUND, says="{program} is missing the library {library}", statuses=(127,)),
    Recogniser(
        ("error while loading shared libraries", "symbol lookup error", " not found (required by"),
        r"(?P<program>[^\s:]++): (?P<error>(?:error while loading|symbol lookup error"
        r"|[^\s:]++: version `).*)",
        kind=K.NOT_FOUND, says="{program}: {error}", statuses=(127, 1),
        fix="it found other libraries than it was built with: check LD_LIBRARY_PATH, or rebuild"),

    Recogniser(
        ("At line ",),
        r"At line (?P<line>\d++) of file (?P<file>\S++).*+\n(?P<error>Fortran runtime error: .*)",
        statuses=(2,)),
    Recogniser(
        ("Fortran runtime error: ", "Operating system error: ", ": Error allocating "),
        r".*?(?P<error>(?:Fortran runtime error:|Operating system error:|Error allocating) .*)"
        + _BACKTRACE, statuses=(1, 2)),
    Recogniser(("ERROR STOP",), r"(?P<error>ERROR STOP\b.*)" + _BACKTRACE, kind=K.ERROR),
    Recogniser(("STOP ",), r"(?P<error>STOP (?!0$).+)", Weight.LAST_WORD, K.ERROR),
    Recogniser(
        ("Program received signal SIG",),
        r"Program received signal (?P<error>SIG(?:SEGV|FPE|BUS|ILL|ABRT): .*)" + _BACKTRACE,
        kind=K.CRASH, statuses=_CRASHED),
    Recogniser(("forrtl: severe",), r"(?P<error>forrtl: severe .*)"),
    Recogniser(("forrtl: error (78)",), r"forrtl: error \(78\).*", Weight.NOISE),  # SIGTERM
    Recogniser(("Error termination. ",), r"Error termination\. .*(?:\n[#\t].*+)*+", Weight.NOISE),
)
# fmt: on
