"""The launcher's side of PMI-1, by which MPICH's ranks find each other. No I/O is done here.

A request is one line of `key=value` words and gets one line back. The ranks `put` their addresses,
meet at a barrier, and `get` the others'. Flux's RFC 13 describes the wire protocol.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

Request = dict[bytes, bytes]

LONGEST_LINE = 65536
_MAXES = b"cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"
_MOST_STORED = 256 << 20
_QUOTED = 60


class Violation(Exception):
    """A rank cannot be served. The message continues "rank N ..."."""


class Abort(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(f"called MPI_Abort with code {code}")
        self.code = code


def parse(line: bytes) -> Request:
    """The `key=value` words of a request. The key `value` comes last, and may hold spaces."""
    head, has_value, value = line.partition(b" value=")
    words = [word.partition(b"=") for word in head.split()]
    request = {key: text for key, equals, text in words if equals}
    if b"cmd" not in request and b"mcmd" not in request:
        raise Violation(f"sent a line that is not PMI: {quoted(line)}")
    return request | {b"value": value} if has_value else request


def quoted(line: bytes) -> str:
    return repr(line[:_QUOTED])[1:] + "..." * (len(line) > _QUOTED)


class Pmi:
    """`apps` has, for each rank, which of the launch's programs it runs. `send` takes a reply."""

    def __init__(
        self, name: str, apps: Sequence[int], send: Callable[[int, bytes], object]
    ) -> None:
        self._name, self._apps, self._send = name.encode(), apps, send
        self.size = len(apps)
        self._values = {b"PMI_process_mapping": b"(vector,(0,1,%d))" % len(apps)}
        self._services: dict[bytes, bytes] = {}
        self._stored = 0
        self.active: set[int] = set()  # between MPI_Init and MPI_Finalize
        self.finalized: set[int] = set()
        self.waiting: set[int] = set()  # at the barrier

    def hear(self, rank: int, line: bytes) -> None:
        """Answer one request of a rank. Raises Violation or Abort."""
        request = parse(line)
        if request.get(b"mcmd") == b"spawn":
            raise Violation("called MPI_Comm_spawn, which obit mpiexec does not serve")
        command = request.get(b"cmd", b"").decode(errors="replace")
        answer = getattr(self, f"_on_{command}", None)
        if answer is None:
            raise Violation(f"sent a PMI command that does not exist: {quoted(line)}")
        try:
            reply = answer(rank, request)
        except KeyError as error:
            lacks = error.args[0].decode()
            raise Violation(f"sent a PMI line that has no {lacks}: {quoted(line)}") from None
        if reply:
            self._send(rank, reply + b"\n")

    def release(self) -> None:
        released, self.waiting = self.waiting, set()
        for rank in released:
            self._send(rank, b"cmd=barrier_out rc=0\n")

    def _on_init(self, rank: int, request: Request) -> bytes:
        if (version := request[b"pmi_version"]) != b"1":
            raise Violation(f"asked for PMI version {quoted(version)}, and obit serves version 1")
        self.active.add(rank)
        return b"cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1"

    def _on_get_maxes(self, _rank: int, _: Request) -> bytes:
        return _MAXES

    def _on_get_appnum(self, rank: int, _: Request) -> bytes:
        return b"cmd=appnum rc=0 appnum=%d" % self._apps[rank]

    def _on_get_universe_size(self, _rank: int, _: Request) -> bytes:
        return b"cmd=universe_size rc=0 size=%d" % self.size

    def _on_get_my_kvsname(self, _rank: int, _: Request) -> bytes:
        return b"cmd=my_kvsname rc=0 kvsname=" + self._name

    def _on_put(self, _rank: int, request: Request) -> bytes:
        self._store(self._values, request[b"key"], request[b"value"])
        return b"cmd=put_result rc=0 msg=success"

    def _on_get(self, _rank: int, request: Request) -> bytes:
        if (value := self._values.get(request[b"key"])) is None:
            return b"cmd=get_result rc=-1 msg=key_not_found value=unknown"
        return b"cmd=get_result rc=0 msg=success value=" + value

    def _on_barrier_in(self, rank: int, _: Request) -> None:
        if rank in self.waiting:
            raise Violation("entered a PMI barrier that it was in already")
        self.waiting.add(rank)
        if len(self.waiting) == self.size:
            self.release()

    def _on_finalize(self, rank: int, _: Request) -> bytes:
        self.active.discard(rank)
        self.finalized.add(rank)
        return b"cmd=finalize_ack rc=0"

    def _on_abort(self, _rank: int, request: Request) -> None:
        code = request.get(b"exitcode", b"1")
        raise Abort(int(code) if code.removeprefix(b"-").isdigit() and len(code) < 12 else 1)

    def _on_publish_name(self, _rank: int, request: Request) -> bytes:
        if request[b"service"] in self._services:
            return b"cmd=publish_result rc=1 msg=key_already_present"
        self._store(self._services, request[b"service"], request[b"port"])
        return b"cmd=publish_result rc=0 msg=success"

    def _on_unpublish_name(self, _rank: int, request: Request) -> bytes:
        if self._services.pop(request[b"service"], None) is None:
            return b"cmd=unpublish_result rc=1 msg=service_not_found"
        return b"cmd=unpublish_result rc=0 msg=success"

    def _on_lookup_name(self, _rank: int, request: Request) -> bytes:
        if (port := self._services.get(request[b"service"])) is None:
            return b"cmd=lookup_result rc=1 msg=service_not_found"
        return b"cmd=lookup_result rc=0 msg=success port=" + port

    def _store(self, table: dict[bytes, bytes], key: bytes, value: bytes) -> None:
        self._stored += len(key) + len(value) + 100  # and what a dict's entry costs
        if self._stored > _MOST_STORED:
            raise Violation(f"overfilled the {_MOST_STORED >> 20} MiB that PMI keeps for a launch")
        table[key] = value
