"""The environment and umask that this process passes on to a job."""

import os


def environment() -> dict[str, str]:
    """As the process was started. `os.environ` would hold Python's own LC_CTYPE (PEP 538)."""
    try:
        with open("/proc/self/environ", "rb") as file:
            return parse_environment(file.read())
    except OSError:  # there is no /proc, or the process is not dumpable
        return dict(os.environ)


def parse_environment(block: bytes) -> dict[str, str]:
    """From the contents of /proc/PID/environ."""
    entries = (entry.partition("=") for entry in os.fsdecode(block).split("\0"))
    return {name: value for name, equals, value in entries if equals}


def umask() -> int:
    """`os.umask` can only read it by changing it, which other threads would see."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        digits = status.read().partition(b"\nUmask:")[2].split()[:1]
    if digits:
        return int(digits[0], 8)
    mask = os.umask(0o077)  # some sandboxes leave it out
    os.umask(mask)
    return mask
