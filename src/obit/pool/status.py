"""What every user may see of the pool."""

import time

from obit.decide.share import amounts_of, dominant_share
from obit.pool.arbiter import Arbiter
from obit.pool.member import Member
from obit.pool.protocol import Hold, Lease, OutsideUse, PublicJob, Status, UserShare, Waiting, Want


def status_of(arbiter: Arbiter) -> Status:
    config, members, name_of = arbiter.config, arbiter.members.values(), arbiter.name_of
    total, recent = amounts_of(config.capacity.need), arbiter.recent_use()
    shares = [
        UserShare(
            user=name_of(uid),
            weight=arbiter.rules(uid).weight,
            recent=dominant_share(recent.get(uid, {}), total),
        )
        for uid in {*recent, *(member.uid for member in members)}
    ]
    return Status(
        capacity=config.capacity,
        devices=config.devices,
        leases=tuple(_lease(hold, m, name_of(m.uid)) for m in members for hold in m.holds),
        waiting=tuple(_waiting(want, m, name_of(m.uid)) for m in members for want in m.wants),
        users=tuple(sorted(shares, key=lambda one: (-one.recent, one.user))),
        reservations=tuple(arbiter.reservations.current(time.time())),
        outside=tuple(
            OutsideUse(gpu=gpu, user=user) for gpu, user in sorted(arbiter.outside_use())
        ),
    )


def _lease(hold: Hold, member: Member, user: str) -> Lease:
    return Lease(
        **{name: getattr(hold, name) for name in Hold.field_names()},
        user=user,
        queue=member.queue,
        away=member.send is None,
        until=None if hold.span is None else hold.since + hold.span,
    )


def _waiting(want: Want, member: Member, user: str) -> Waiting:
    why = "its queue does not answer" if member.slow else member.why.get(want.key, "about to start")
    job = {name: getattr(want, name) for name in PublicJob.field_names()}
    return Waiting(**job, user=user, count=want.count, why=why)
