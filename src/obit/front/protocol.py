"""The messages between a front and its keeper."""

from obit.model.record import Tagged


class Message(Tagged, key="op"):
    pass


class Heard(Message, tag="heard"):
    """To the keeper: the front was sent a signal."""

    signal: int
    sender: int


class Concluded(Message, tag="concluded"):
    """To the front: a job is over, and this is the status to exit with."""

    status: int


class Suspend(Message, tag="suspend"):
    """To the front: the leader has been suspended by this signal, so do likewise."""

    signal: int
    pid: int
