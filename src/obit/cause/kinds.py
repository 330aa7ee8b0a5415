"""What an error's words show, whichever program wrote them. All phrases are in lower case."""

from typing import NamedTuple

from obit.model.cause import CauseKind as K


class Sign(NamedTuple):
    kind: K
    phrases: tuple[str, ...]
    fix: str = ""
    group: str = ""  # the name of all such errors, where their details differ from task to task


WINDOWS_FIX = "convert the script's line ends, with dos2unix or sed -i 's/\\r$//'"
MEMORY_FIX = "give the job more memory, or have it hold less at once"

# The first that fits is taken.
# fmt: off
_SIGNS = (
    Sign(K.GPU_OUT_OF_MEMORY, (
        "cuda out of memory", "cuda error: out of memory", "cuda_error_out_of_memory",
        "cudaerrormemoryallocation", "cublas_status_alloc_failed", "cudnn_status_alloc_failed",
        "cuda failure 'out of memory", "cuda failure 2 'out of memory", "cuda.memory.outofmemory",
        "gpuassert: out of memory", "oom when allocating tensor", "failed to cuda calloc",
        "resource_exhausted: out of memory"),
        "use a smaller batch or model, or a GPU with more memory", "CUDA out of memory"),
    Sign(K.GPU_OUT_OF_MEMORY, (
        "hip out of memory", "hiperroroutofmemory", "xpu out of memory", "out of gpu memory"),
        "use a smaller batch or model, or a GPU with more memory", "GPU out of memory"),
    Sign(K.RESOURCE_LIMIT, ("insufficient shared memory", "out of shared memory"),
        "enlarge /dev/shm (docker run --shm-size), or use fewer workers", "out of shared memory"),
    Sign(K.RESOURCE_LIMIT, (
        "can't start new thread", "unable to create native thread", "fork: retry", "cannot fork",
        "fork: resource temporarily", "pthread_create failed", "thread creation failed"),
        "start fewer threads and processes, or raise ulimit -u", "too many processes"),
    Sign(K.OUT_OF_MEMORY, ("java heap space", "gc overhead limit"),
        "raise java's -Xmx", "Java heap out of memory"),
    Sign(K.OUT_OF_MEMORY, ("javascript heap out of memory",),
        "raise node's --max-old-space-size", "JavaScript heap out of memory"),
    Sign(K.OUT_OF_MEMORY, (
        "out of memory", "memoryerror", "bad_alloc", "cannot allocate", "can't allocate memory",
        "memory allocation of", "memory exhausted", "allowed memory size", "failed to allocate",
        "insufficient virtual memory", "not enough memory", "oom-kill", "oom_kill"),
        MEMORY_FIX, "out of memory"),
    Sign(K.DISK_FULL, ("quota exceeded",),
        "delete files, or ask for a larger quota", "disk quota exceeded"),
    Sign(K.DISK_FULL, ("no space left", "enospc", "disk is full", "disk full"),
        "free some space, or write elsewhere; temporary files go to $TMPDIR", "no space left"),
    Sign(K.RESOURCE_LIMIT, ("too many open files",),
        "close files sooner, or raise ulimit -n", "too many open files"),
    Sign(K.RESOURCE_LIMIT, ("file too large",), "raise ulimit -f", "file too large"),
    Sign(K.RESOURCE_LIMIT, ("argument list too long",),
        "pass the arguments in a file, or through xargs", "argument list too long"),
    Sign(K.PERMISSION, ("read-only file system",), "write elsewhere", "read-only file system"),
    Sign(K.PERMISSION, (
        "permission denied", "permissionerror", "operation not permitted", "accessdenied"),
        "check the file's owner and mode; a program needs chmod +x", "permission denied"),
    Sign(K.NOT_FOUND, (
        "no module named", "cannot find module", "cannot find package", "no package called",
        "in @inc", "cannot load such file", "not found in current path", "classnotfoundexception",
        "noclassdeffounderror", "could not find or load main class"),
        "install it, or activate the environment that has it"),
    Sign(K.NOT_FOUND, ("cannot open shared object", "is missing the library", "version `glibc"),
        "install the library, or add its folder to LD_LIBRARY_PATH"),
    Sign(K.NOT_FOUND, (
        "no such file", "filenotfound", "nosuchfile", "file not found", "unable to access jarfile",
        "can't cd to"),
        "check the path, and the folder in which the job runs", "no such file"),
    Sign(K.ASSERTION, ("assertion", "assert ", "check failed", "is not true")),
)

# A program says these when another has failed, or has told it to stop.
_ECHOES = (
    "broken pipe", "brokenpipe", "epipe", "reset by peer", "connectionreset", "closed by peer",
    "connection closed", "keyboardinterrupt", "signalexception", "cancellederror",
    "calledprocesserror", "non-zero exit", "nonzero exit", "exit status", "exit code", "exitcode",
    "exited with", "command failed", "brokenprocesspool", "terminatedworker", "workerlost",
    "childfailederror", "processexitedexception", "exited unexpectedly", "killed by signal",
    "brokenbarrier", "collective operation timeout", "ncclremoteerror", "remote process exited",
    "communicator was aborted", "actordiederror", "killedworker", "without an active exception",
    "previous error", "giving up",
)
# A program says these when one that ran before it has left its work undone.
_MISSING_INPUT = (
    "no such file", "filenotfound", "nosuchfile", "not exist", "cannot open", "unexpected end",
    "eoferror", "empty", "truncated", "no data", "jsondecodeerror", "end of file", "no lines",
    "connection refused",
)
# fmt: on


def sign_in(words: str) -> Sign | None:
    lower = words.lower()
    for sign in _SIGNS:
        for phrase in sign.phrases:
            if phrase in lower:
                return sign
    return None


def is_echo(words: str) -> bool:
    return any(map(words.lower().__contains__, _ECHOES))


def misses_input(words: str) -> bool:
    return any(map(words.lower().__contains__, _MISSING_INPUT))
