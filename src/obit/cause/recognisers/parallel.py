"""Launchers and pools that report their workers' ends, and MPI, CUDA and NCCL."""

from obit.cause.recognisers.row import ABORTED, Recogniser, Weight
from obit.model.cause import CauseKind as K

_NOTICE = Weight.NOTICE
_TORCH_RANK = r"  rank ++: (?P<rank>\d{1,7}) .*+\n  exitcode ++: "
_PID = r" \(pid: (?P<pid>\d{1,8})\).*+"

# fmt: off
NOTICES = (
    Recogniser(
        ("Root Cause (first observed failure)",),
        r"Root Cause .*+\n(?:.*+\n){1,4}?" + _TORCH_RANK
        + r"(?:-(?P<signal>\d\d?)|(?P<code>\d{1,3}))" + _PID, _NOTICE, says=""),
    # torchrun looks ten times a second, so it may take a victim for the first. No victim has these.
    Recogniser(
        ("  rank      : ",), _TORCH_RANK + r"-(?P<signal>11|4|7|8)" + _PID, _NOTICE, says=""),
    Recogniser(
        ("DataLoader worker (pid ",),
        r".*?DataLoader worker \(pid (?P<pid>\d{1,8})\) is killed by signal: "
        r"(?P<signal>[^.\n]++).*",
        _NOTICE, says="a DataLoader worker"),
    Recogniser(
        (" terminated with signal SIG",),
        r".*?process (?P<rank>\d{1,7}) terminated with signal (?P<signal>SIG\w++)", _NOTICE,
        says=""),
    Recogniser(
        (" died with <Signals.",),
        r"[\w.]++: Command '\[?'?(?P<program>[^\s']++).*? died with <Signals\.(?P<signal>\w++).*+",
        _NOTICE, says=""),
    Recogniser(
        ("exit codes of the workers",), r".*?of the workers are \{(?P<signal>SIG\w++).*+",
        _NOTICE, says="a worker"),
    Recogniser(
        (" noticed that process rank ",),
        r"\S++ noticed that process rank (?P<rank>\d{1,7}) .*? exited on\ssignal "
        r"(?P<signal>\d\d?).*",
        _NOTICE, says=""),
    Recogniser(
        ("  Process name: [",),
        r"  Process name: \[.*,(?P<rank>\d{1,7})\]\s++Exit code: ++(?P<code>\d{1,3})$",
        _NOTICE, says=""),
    # Hydra says this too of the ranks that it has killed because another failed.
    Recogniser(
        ("TERMINATED WITH THE EXIT STRING",),
        r"YOUR APPLICATION .*\(signal (?P<signal>\d\d?)\)(?:\n(?:This typ|Please see).*+)*+",
        _NOTICE, says="an MPI process", echo=True),
    Recogniser(
        ("srun: error: ",),
        r"srun: error: \S++ tasks? (?P<rank>\d{1,7})\S* (?:Exited with exit code (?P<code>\d{1,3})"
        r"|(?P<signal>Segmentation fault|Killed|Aborted|Bus error|Illegal instruction)).*+",
        _NOTICE, says=""),
)

ROWS = (
    Recogniser(
        ("called MPI_Abort",),
        r"(?:Abort\(\d++\) on node (?P<rank>\d{1,7}) )?.*?"
        r"application called MPI_Abort\([^,\n]*+, (?P<abort>-?\d++).*+",
        kind=K.ERROR, says="MPI_Abort was called with code {abort}", echo=True),
    Recogniser(
        ("MPI_ABORT was invoked",),
        r"MPI_ABORT was invoked on rank (?P<rank>\d{1,7}) .*+(?:\n.*+){0,2}?"
        r"\n(?:with errorcode| ++Errorcode:) (?P<abort>-?\d++).*+(?:\n.*+){0,4}+",
        kind=K.ERROR, says="MPI_Abort was called with code {abort}", echo=True),
    Recogniser(
        ("Fatal error in ",),
        r"(?:Abort\(\d++\) on node (?P<rank>\d{1,7}) [^:\n]*+: )?(?P<error>Fatal error in [^,\n]*+)"
        r", error stack:(?:\n\w++\(\d++\)\.*+: (?P<inner>.*+))*+",
        kind=K.ERROR),
    Recogniser(
        ("*** An error occurred in MPI",),
        r".*?\*\*\* An error occurred in (?P<call>\w++)(?:\n.*+){0,3}?\n.*?\*\*\* "
        r"(?P<error>MPI_ERR_.*+)"
        r"(?:\n.*?\*\*\* .*+){0,3}+",
        kind=K.ERROR, says="{call} failed: {error}"),
    Recogniser(
        ("BAD TERMINATION OF",), r"= ++BAD TERMINATION.*+(?:\n=.*+)*+", Weight.NOISE),
    Recogniser(
        ("Primary job  terminated", "detected that one or more processes"),
        r"(?:Primary job|\S++ detected that) .*+\n.*+", Weight.NOISE),
    Recogniser(
        ("Unexpected bus error encountered in worker",), r"ERROR: Unexpected bus error.*+",
        kind=K.RESOURCE_LIMIT, statuses=(135,),
        says="a DataLoader worker had a bus error, as with insufficient shared memory"),
    Recogniser(
        ("Unexpected segmentation fault encountered in worker",), r"ERROR: Unexpected seg.*+",
        kind=K.CRASH, statuses=(139,), says="a DataLoader worker had a segmentation fault"),
    Recogniser(
        ("oom-kill event", "oom_kill event"),
        r"slurmstepd\S*+ error: (?P<error>Detected [^.\n]*+).*+",
        kind=K.OUT_OF_MEMORY),
    Recogniser(("srun: ", "slurmstepd"), r"(?:srun|slurmstepd\S*): .*(?:task|CANC|Term).*",
               Weight.NOISE),

    # Each thread of a CUDA kernel reports a failed assertion, and the host then hears only of that.
    Recogniser(
        ("], thread: [",),
        r"(?P<file>[^\s:]++):(?P<line>\d++): .*? thread: \[[\d,]++\] (?P<error>Assertion .*+)"
        r"(?:\n.*? thread: \[.*+)*+",
        kind=K.ASSERTION, says="in a CUDA kernel: {error}"),
    Recogniser(
        ("Watchdog caught collective",),
        r"(?!  what).*?Watchdog caught collective operation timeout: .*?OpType=(?P<call>\w++).*+",
        kind=K.BLOCKED, says="NCCL timed out in {call}, which some rank never joined",
        statuses=ABORTED, echo=True,
        fix="look for a rank that died, or took another path; NCCL_DEBUG=INFO shows more"),
    Recogniser((" NCCL WARN ",), r".*? (?P<error>NCCL WARN .*+)", Weight.ERROR, K.ERROR),
    Recogniser(
        ("CUDA error", "CUDA Error", "GPUassert", "CUDA_ERROR_", "CUBLAS_STATUS_", "cudaError"),
        r"(?!.*?(?i:warn))(?P<error>\S.*+)", Weight.ERROR, K.ERROR),
)
# fmt: on
