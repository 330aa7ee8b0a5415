"""Compilers, linkers, and the tools that run them."""

from obit.cause.recognisers.row import Recogniser, Weight
from obit.model.cause import CauseKind as K

_BUILD = K.BUILD_ERROR
_MAKE = r"g?make(?:\[\d++\])?: "
_LINKER = r"(?:\S*[/-])?(?:ld(?:\.\w++)?|mold): (?:error: )?"
_PLACE = r"(?P<file>[^\s:(]++)[:(](?P<line>\d++)(?:[:,]\d++)?\)?:"

# fmt: off
ROWS = (
    Recogniser(
        (" signal terminated program ",),
        r"\S++: (?:fatal|internal compiler) error: (?P<signal>[A-Za-z ]+?) signal terminated "
        r"program (?P<program>\S++)",
        Weight.NOTICE),
    Recogniser(
        ("*** [",),
        _MAKE + r"\*\*\* \[(?:\S++ )?(?P<target>[^]\n]*+)\] (?!Error)(?P<signal>[A-Za-z /]*[a-z])"
        r"(?P<core> \(core dumped\))?$",
        Weight.NOTICE, says="make's recipe for {target}"),

    Recogniser(  # GCC, Clang, nvcc, javac and tsc
        (" error",), _PLACE + r" (?:fatal )?error(?: \w++)?: (?P<error>.*+)",
        kind=_BUILD, says="error: {error}", statuses=(1, 2)),
    Recogniser(  # gfortran
        (".f", ".F"),
        _PLACE + r"\n\n(?: .*+\n){1,6}+(?:Fatal )?Error: (?P<error>.*+)",
        kind=_BUILD, says="error: {error}", statuses=(1, 2)),
    Recogniser(
        ("error[E", "error: "),
        r"(?P<error>error(?:\[E\d++\])?: .*+)\n ++--> (?P<file>[^\s:]++):(?P<line>\d++).*+",
        kind=_BUILD, statuses=(1, 101, 2)),
    Recogniser(
        (".go:",), r"(?P<file>[^\s:]+\.go):(?P<line>\d++):\d++: (?P<error>.*+)",
        kind=_BUILD, statuses=(1, 2)),
    Recogniser(
        ("undefined reference to ", "multiple definition of "),
        r".*?: (?P<error>(?:undefined reference to|multiple definition of) [^;\n]*+).*",
        kind=_BUILD, statuses=(1, 2)),
    Recogniser(
        (": cannot find ", "undefined symbol: ", ": unable to find library"),
        _LINKER + r"(?P<error>(?:cannot find|undefined symbol:|unable to find library) [^:\n]*+).*",
        kind=_BUILD, says="ld: {error}", statuses=(1, 2)),
    Recogniser(
        ("CMake Error",),
        r"CMake Error(?: at (?P<file>[^:\n]++):(?P<line>\d++) .*+| in .*+|:)\s++"
        r"(?P<error>.*+(?:\n  .++){0,3}+)",
        kind=_BUILD, says="CMake: {error}", runs=("cmake",), statuses=(1, 2)),
    Recogniser(
        (".  Stop.",),
        rf"(?:{_MAKE}|{_PLACE} )\*\*\* (?P<error>.*)\.  Stop\.",
        kind=_BUILD, says="make: {error}", runs=("make", "gmake"), statuses=(2,)),
    Recogniser(
        ("ninja: error: ",), r"(?P<error>ninja: error: .*+)",
        kind=_BUILD, runs=("ninja",), statuses=(1,)),
    Recogniser(
        ("make",), _MAKE + r"(?P<name>[^\s:]++): (?:No such file or directory|Command not found)",
        kind=K.NOT_FOUND, says="{name}: command not found", statuses=(127, 2),
        fix="install it, or add its folder to PATH"),

    Recogniser(
        ("*** [",),
        _MAKE + r"\*\*\* \[(?:(?P<file>[^\s:]++):(?P<line>\d++): )?(?P<target>[^]\n]*+)\] "
        r"Error (?P<status>\d++)",
        kind=_BUILD, says="make: the recipe for {target} exited with code {status}",
        runs=("make", "gmake"), statuses=(2,), echo=True),
    Recogniser(
        ("FAILED: ",), r"FAILED: (?:\[code=\d++\] )?(?P<target>\S++)\n.*+",
        Weight.ERROR, _BUILD, "the build of {target} failed", ("ninja",), (1,), echo=True),
    Recogniser(
        ("collect2: ", "error: ", "ninja: build stopped"),
        r"(?P<error>(?:collect2: error|\S++: error: linker command failed|ninja: build stopped"
        r"|error: (?:aborting due to|could not compile)).*+)",
        kind=_BUILD, echo=True),
    Recogniser(
        ("(ignored)", "*** Waiting", "*** Deleting", "not remade because"),
        _MAKE + ".*+", Weight.NOISE),
)
# fmt: on
