"""This machine as a cluster of one node, whose partitions are the queues in config.toml."""

from typing import NamedTuple

from obit.model.spec import JobSpec
from obit.queue import requests
from obit.queue.client import Client
from obit.queue.config import DEFAULT_QUEUE


class Partition(NamedTuple):
    name: str
    default: bool
    paused: bool
    defaults: JobSpec  # its own over the server's, as are the maxima
    maxima: JobSpec


class Machine:
    def __init__(self, client: Client) -> None:
        status, settings = client.ask(requests.Status()), client.ask(requests.Settings())
        self.capacity, self.reserved, self.paused = status.capacity, status.reserved, status.paused
        self.cpus, self.gpus = int(self.capacity.cpus), int(self.capacity.gpus)
        # Other systems count whole CPUs, and one of which a share is taken is not idle.
        self.idle_cpus = max(0, int(self.capacity.cpus - self.reserved.cpus))
        self.busy_cpus = self.cpus - self.idle_cpus
        self.grace = settings.defaults.grace
        self.partitions = [
            Partition(
                name=name,
                default=name == (settings.defaults.queue or DEFAULT_QUEUE),
                paused=name in status.paused_queues,
                defaults=rules.defaults.over(settings.defaults),
                maxima=rules.max.over(settings.max),
            )
            for name, rules in settings.queues.items()
        ]
