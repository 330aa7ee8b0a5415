"""Finding a pool, trusting it, and asking it one thing."""

import os
import socket
import stat
from typing import NamedTuple, TypeVar

from obit.linux.login import user_name
from obit.model.errors import BadInput, ObitError
from obit.model.options import parse_text
from obit.pool.protocol import VERSION, Message, Refusal
from obit.wire.codec import line
from obit.wire.sockets import Connection, peer_of
from obit.wire.toml_file import Table, read_toml, table_of, value_of

M = TypeVar("M", bound=Message)

MACHINE_FILE = "/etc/obit/member.toml"  # by which an administrator has every queue join
_PATIENCE = 5.0


class PoolAway(ObitError):
    """The arbiter cannot be reached, or is not one to trust."""


class PoolAddress(NamedTuple):
    socket: str
    owner: str | None = None  # an account to trust, besides root and this user


def pool_named_in(table: Table) -> PoolAddress | None:
    """The pool that a queue's config.toml names, or else the administrator's. Raises BadInput."""
    if "pool" in table:
        return None if table["pool"] is False else _address(table)
    try:
        found = os.stat(MACHINE_FILE)
    except OSError:  # no pool is installed
        return None
    if found.st_uid != 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return None
    return read_toml(
        MACHINE_FILE, lambda data: _address(table_of(data, "", ("pool", "pool_owner")))
    )


def installed_at() -> int | None:
    """A number that changes whenever the administrator's file does."""
    try:
        return os.stat(MACHINE_FILE).st_ctime_ns
    except OSError:  # no pool is installed
        return None


def _address(table: Table) -> PoolAddress:
    path = os.path.expanduser(value_of("pool", parse_text, table.get("pool")))
    if not os.path.isabs(path):
        raise BadInput(f"pool: {path!r} is not an absolute path")
    if "pool_owner" not in table:
        return PoolAddress(path)
    return PoolAddress(path, value_of("pool_owner", parse_text, table["pool_owner"]))


def connect(pool: PoolAddress) -> socket.socket:
    """A socket that does not block. Raises PoolAway."""
    sock = socket.socket(socket.AF_UNIX)
    sock.setblocking(False)
    try:
        sock.connect(pool.socket)
    except OSError as error:
        sock.close()
        why = "it is not running" if isinstance(error, ConnectionError) else error.strerror or error
        raise PoolAway(f"the pool at {pool.socket} does not answer: {why}") from None
    uid = peer_of(sock)[1]
    if uid not in (0, os.geteuid()) and pool.owner not in (user_name(uid), str(uid)):
        sock.close()
        raise PoolAway(
            f"the pool at {pool.socket} is run by {user_name(uid)}, who is not trusted; to trust"
            f' them, put pool_owner = "{user_name(uid)}" in config.toml'
        )
    return sock


def ask(pool: PoolAddress, request: Message, answer: type[M]) -> M:
    """Raises PoolAway, or BadInput with the arbiter's refusal."""
    with connect(pool) as sock:
        sock.settimeout(_PATIENCE)
        connection = Connection(sock)
        try:
            connection.send(line(request.replace(v=VERSION)))
            reply = Message.from_data(connection.receive() or {})
        except TimeoutError:
            pid = peer_of(sock)[0]
            raise PoolAway(f"the pool's arbiter (pid {pid}) gave no answer in 5 s") from None
        except ConnectionError:  # it was just ending
            reply = Message()
    if isinstance(reply, Refusal):
        raise BadInput(reply.error)
    if not isinstance(reply, answer):
        raise PoolAway(f"the pool at {pool.socket} ended before it answered")
    return reply
