"""One machine shared between users: an arbiter that lends its resources to their queues.

    protocol.py   the messages            server.py    connections, and what each may ask
    config.py     the pool's file         arbiter.py   members, leases and reservations
    client.py     finding and trusting it records.py   what it keeps on disk
    unit.py       its system service      status.py    what everyone may see

A queue's side is queue/dispatch/membership.py, and the decisions are in decide/share.py.
"""
