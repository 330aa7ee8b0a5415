"""How a report is kept in the database: a short head, and its JSON compressed.

The head has what tells the report from its neighbours' in a listing, so that a long listing need
unpack few. An array's first report to come from a keeper is kept with the job too, as its *sample*,
and the later ones are compressed against that. Release 0.1 stored the JSON as text.
"""

import struct
import time
import zlib
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from math import nan
from typing import TypeGuard, TypeVar

from obit.model.cause import Cause, Watching
from obit.model.fold import timestamp
from obit.model.origin import Git
from obit.model.reasons import Kind, State
from obit.model.record import Record
from obit.model.report import Reason, Report
from obit.model.status import Exit, Usage
from obit.queue.state.damage import GARBLED, Damaged
from obit.wire import codec

Packed = bytes | str
R = TypeVar("R", bound=Record)

HEAD = struct.Struct("<B8sIId")  # flags, a digest of the rest that is listed, start, end, wall time
ESCALATED, CAUSE, SAMPLED = 1, 2, 4  # the flags
# What most reports have in common. Every stored one needs it, byte for byte: never edit it.
_COMMON = (
    b'"cause":{"kind":"exception","basis":"output","at":0.0,"message":"python: Error: ","command":'
    b'"python3","pid":1,"step":"bash","rank":null,"evidence":["Traceback (most recent call last):",'
    b'"  File \\"/home/.py\\", line 1, in <module>"],"fix":null},"deaths":[{"pid":1,"ppid":1,'
    b'"command":"","at":0.0,"exit":{"code":1}}],"state":"failed","failures":1,"next":"failed"},'
    b'"state":"stopped","reason":"wall-time-limit","source":"supervisor","message":"reached its '
    b'time limit of ","limit":"time"},{"kind":"signalled","message":"killed by SIGTERM"},{"event":'
    b'"stop","grace":30.0,"signal":"SIGTERM","at":0.0},{"event":"signal","born":0.0,"handled":false'
    b'},"exit":{"signal":"SIGTERM","core":false},"stopped":true,{"event":"gone","pids":[1]},'
    b'{"event":"sample","cpu":null,"memory":1,"peak":1,"processes":null,"at":0.0},"enforcement":'
    b'"cgroup","watching":"shell","git":{"commit":"","changed":true},"changed":false},"limits":{},'
    b"/.local/state/obit/logs/"
    b'{"id":"1.1","name":"sh","state":"succeeded","reason":"exited","attempt":1,"host":"",'
    b'"enforcement":"proc","submitted_at":"2027-01-01T00:00:00Z","started_at":"2027-01-01T00:00:00Z'
    b'","ended_at":"2027-01-01T00:00:00Z","reasons":[{"kind":"exited","source":"job","at":0.00,'
    b'"message":"exited with code 0","signal":null}],"cause":null,"deaths":[],"watching":"pidfd",'
    b'"exit":{"code":0},"escalated":false,"usage":{"wall":0.00,"cpu":0.00,"peak_memory":1},'
    b'"command":["sh","-c",""],"folder":"/tmp/","git":null,"changed_scripts":[],"snapshot":null,'
    b'"grace":30.0,"limits":{"time":600.0},"ended_by":"sh","steps":[{"name":"sh","state":'
    b'"succeeded","failures":0,"runs":[{"pid":1,"started":0.00,"exit":{"code":0},"ended":0.00,'
    b'"stopped":false,"error":null}],"final":false}],"ranks":[],"leftovers":[],"logs":[{"path":'
    b'"/home/.log","offset":0}],"timeline":[{"event":"start","time":1,"enforcement":"proc","at":0.0'
    b'},{"event":"run","step":"sh","pid":1,"at":0.00},{"event":"exit","at":0.00,"step":"sh","pid":1'
    b',"exit":{"code":0},"stopped":false,"failures":0,"next":"succeeded"},{"event":"reason","kind":'
    b'"exited","message":"exited with code 0","at":0.00},{"event":"end","time":1,"usage":{"wall":'
    b'0.00,"cpu":0.00,"peak_memory":1},"at":0.00}],"earlier_attempts":[]}'
)
_MOST_OF_A_SAMPLE = 4000  # a part of the format too
_WINDOW, _MEMORY = 13, 4  # zlib's defaults take longer to set up than a report does to compress


class Ending(Record):
    """The few fields of a stored report that a listing needs. The rest are kept, undecoded."""

    state: State
    name: str | None = None
    host: str | None = None
    enforcement: str = "proc"
    started_at: str | None = None
    ended_at: str | None = None
    reasons: tuple[Reason, ...] = ()
    exit: Exit = Exit()
    escalated: bool = False
    usage: Usage = Usage()
    command: tuple[str, ...] | None = None
    grace: float | None = None
    ended_by: str | None = None
    cause: Cause | None = None
    watching: Watching | None = None
    folder: str | None = None
    git: Git | None = None
    snapshot: str | None = None


# The head has the times, and a listing takes the name and the command from the spec.
_DIGESTED = sorted(
    set(Ending.field_names()) - {"name", "command", "started_at", "ended_at", "usage", "reasons"}
)


def pack(report: Report, sample: bytes | None = None) -> bytes:
    given, wall = vars(report), report.usage.wall
    listed = [given.get(name, ()) for name in _DIGESTED], [r.message for r in report.reasons[:1]]
    head = HEAD.pack(
        ESCALATED * report.escalated | CAUSE * bool(report.cause) | SAMPLED * bool(sample),
        blake2b(codec.dumps(listed).encode(), digest_size=8).digest(),
        _seconds(report.started_at),
        _seconds(report.ended_at),
        nan if wall is None else wall,
    )
    packer = zlib.compressobj(wbits=_WINDOW, memLevel=_MEMORY, zdict=_dictionary(sample))
    return head + packer.compress(codec.dumps(report).encode()) + packer.flush()


@lru_cache(maxsize=16)
def _dictionary(sample: bytes | None) -> bytes:
    return _COMMON + _text(sample, None)[:_MOST_OF_A_SAMPLE] if sample else _COMMON


def _text(stored: bytes, sample: bytes | None) -> bytes:
    dictionary = _dictionary(sample if stored[0] & SAMPLED else None)
    return zlib.decompressobj(zdict=dictionary).decompress(stored[HEAD.size :])


def could_be_a_sample(stored: object) -> TypeGuard[bytes]:
    """True of only one of an array's reports."""
    if not isinstance(stored, bytes) or len(stored) < HEAD.size:
        return False
    flags, _, started, _, _ = HEAD.unpack_from(stored)
    return bool(started and not flags & SAMPLED)


@lru_cache(maxsize=8)
def _seconds(stamp: str | None) -> int:
    """0 if there is no time, or the head has no room for it."""
    unix = int(datetime.fromisoformat(stamp).timestamp()) if stamp else 0
    return unix if 0 < unix < 1 << 32 else 0


def may_have(flag: int, stored: Packed) -> bool:
    return isinstance(stored, str) or bool(stored[0] & flag)


def unpack(kind: type[R], stored: Packed, sample: bytes | None, path: str) -> R:
    """A report from the database at `path`, as a Report or an Ending. Raises Damaged."""
    with suppress(*GARBLED, zlib.error):
        text = _text(stored, sample) if isinstance(stored, bytes) else stored
        return kind.from_data(codec.loads(text))
    raise Damaged(path, "a report in it is garbled")


def without_a_run(kind: Kind, message: str) -> Report:
    """An ending that no keeper saw. Its id is filled in when it is read, so many can share it."""
    return Report(
        id="",
        name="",
        state=kind.state,
        reason=kind,
        reasons=(Reason(kind=kind, source=kind.source, at=None, message=message),),
        ended_at=timestamp(time.time()),
    )
