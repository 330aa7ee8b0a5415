"""The engines beside the local one. Each is loaded by name, when it is first needed."""

from __future__ import annotations

import os

from obit.model.errors import BadInput
from obit.model.spec import JobSpec
from obit.queue.dispatch.settings import QueueSettings
from obit.queue.engine import Cluster, Listener, engine_module
from obit.wire.loop import Loop

_NAMES = ("slurm",)


class Clusters:
    def __init__(self, settings: QueueSettings, loop: Loop, listener: Listener) -> None:
        self._settings, self._loop, self._listener = settings, loop, listener
        self._loaded: dict[str, Cluster] = {}

    def of(self, spec: JobSpec) -> Cluster | None:
        return self.named(spec.engine)

    def named(self, name: str) -> Cluster | None:
        """None for the local engine, and for one that this obit lacks."""
        if name in _NAMES and name not in self._loaded:
            try:
                module = engine_module(name)
            except ImportError:  # the installation has been moved
                return None
            self._loaded[name] = module.engine(self._settings, self._loop, self._listener)
        return self._loaded.get(name)

    def adopt(self) -> None:
        for name in _NAMES:
            if os.path.isdir(f"{self._settings.home.path}/{name}") and (
                cluster := self.named(name)
            ):
                cluster.adopt()

    def silent_keepers(self) -> list[str]:
        return [words for cluster in self._loaded.values() for words in cluster.silent_keepers()]

    def recorded(self) -> None:
        for cluster in self._loaded.values():
            cluster.recorded()


def check_engine(asked: JobSpec, settled: JobSpec) -> None:
    """Refuse a job with a cluster's options and the local engine: it would run on a login node."""
    if settled.engine == "local":
        # A foreign file runs here whatever cluster it was written for.
        in_file = {**asked.foreign.get("options", {}), "account": asked.foreign.get("account")}
        said = {name: getattr(asked, name) for name in ("partition", "account", "sbatch")}
        names = [name for name, value in said.items() if value not in (None, in_file.get(name))]
        if names or (asked.nodes > 1 and asked.dialect in ("command", "toml")):
            raise BadInput(f"--{[*names, 'nodes'][0]} is for a cluster; give --engine slurm too")
