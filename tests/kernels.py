"""Runs a command as on a kernel, or in a sandbox, that lacks some system calls."""

import os
import sys

REFUSE = """
import ctypes, os, struct, sys
# A seccomp filter that answers these system calls, or these requests of ioctl, with ENOSYS.
LOAD, JUMP_IF, RETURN = 0x20, 0x15, 0x06
rules, refuse = [], (RETURN, 0, 0, 0x50000 | 38)
for word in sys.argv[1].split(","):
    number, *request = map(int, word.split(":"))
    rules += [(LOAD, 0, 0, 0), (JUMP_IF, 0, 3 if request else 1, number)]
    rules += [(LOAD, 0, 0, 24), (JUMP_IF, 0, 1, *request), refuse] if request else [refuse]
code = ctypes.create_string_buffer(
    b"".join(struct.pack("HBBI", *rule) for rule in [*rules, (RETURN, 0, 0, 0x7FFF0000)])
)
libc, long = ctypes.CDLL(None), ctypes.c_long
assert libc.prctl(38, long(1), long(0), long(0), long(0)) == 0
assert libc.prctl(22, long(2), struct.pack("HP", len(rules) + 1, ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""
PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434
KCMP, IOCTL, PTRACE = (312, 16, 101) if os.uname().machine == "x86_64" else (272, 29, 117)
PIDFD_GET_INFO = f"{IOCTL}:{0xC040FF0B}"


def refusing(*calls):
    return [sys.executable, "-S", "-c", REFUSE, ",".join(map(str, calls))]
