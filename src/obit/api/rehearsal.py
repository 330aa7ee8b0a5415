"""Finds the trees to rehearse a stop on: a queued job's, a keeper's, or any process's."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from obit.api.keepers import running_keeper
from obit.decide.rehearse import Scene
from obit.decide.stop import unsettled
from obit.keeper import protocol
from obit.keeper.client import KeeperClient
from obit.keeper.log import Log
from obit.keeper.stop.scene import look_at
from obit.keeper.stop.tree import Trees
from obit.linux import procfs, survey
from obit.model.errors import BadInput, ObitError
from obit.model.process import Process
from obit.model.spec import JobSpec
from obit.model.stop import Rules
from obit.queue.client import Client
from obit.wire.journal import Journal

Changes = Mapping[str, Any]  # to the rules

_KEEPER = "obit-keeper"
_PATIENCE = 10.0
_LOOKS = 10


@dataclass
class Subject:
    title: str
    rules: Rules
    scenes: list[Scene]
    job: str | None = None


def of_job(id: str, changes: Changes) -> Subject:
    lacks, instead = "so there is no stop to rehearse", "run obit rehearse --pid PID"
    keeper = running_keeper(Client(), id, lacks, instead)
    return _settled(_ask, keeper.address, changes, keeper.job)


def of_process(pid: int, changes: Changes) -> Subject:
    """The tree beneath a pid. For `obit run`, a keeper or a leader, the job's own rules hold."""
    process = procfs.read(pid)
    if process is None or not process.alive:
        raise BadInput(f"there is no process {pid}")
    owners = procfs.field(procfs.contents(procfs.folder(pid) + "/status"), b"Uid")[:1]
    if os.geteuid() and owners != [b"%d" % os.geteuid()]:
        raise BadInput(f"{process} is another user's, and obit could not stop it")
    for keeper in _keepers_beside(process):
        for address in survey.listening_at(keeper):
            if address.startswith("@obit-") and (keeper != process.ppid or _leads(pid, address)):
                return _settled(_ask, address, changes)
    return _settled(_look, process, changes)


def _keepers_beside(process: Process) -> Iterator[int]:
    below = procfs.children(process.pid) if process.command == "obit" else []
    for other in map(procfs.read, [process.pid, *below, process.ppid]):
        if other and other.command == _KEEPER:
            yield other.pid


def _leads(pid: int, address: str) -> bool:
    with KeeperClient(address, _PATIENCE) as keeper:
        return pid in keeper.request(protocol.Status()).leaders.values()


def _settled(look: Callable[..., Subject], *arguments: object) -> Subject:
    """Take a snapshot, and again while a shell is about to fork, as the stop does."""
    for _ in range(_LOOKS):
        subject = look(*arguments)
        if not any(unsettled(scene.table, subject.rules) for scene in subject.scenes):
            break
        time.sleep(0.005)
    return subject


def _look(root: Process, changes: Changes) -> Subject:
    rules = JobSpec().stop_rules().replace(**changes)

    def roots() -> list[int]:
        return [root.pid] if procfs.is_running(*root.identity) else []

    tree = Trees(Log(Journal(-1)), [survey.stdin_of(root.pid)]).under(roots)
    table = look_at(tree, rules.signal)
    table.pop(os.getpid(), None)
    return Subject(str(root), rules, [Scene(table, root.pid)])


def _ask(address: str, changes: Changes, id: str | None = None) -> Subject:
    request = protocol.Scenes(signal=changes.get("signal"))
    try:
        with KeeperClient(address, _PATIENCE) as keeper:
            answer = keeper.request(request.replace(job=id) if id else request)
    except TimeoutError:
        raise ObitError("the job's keeper does not answer; it may be suspended") from None
    scenes = [
        Scene(
            {process.pid: process for process in map(_process, scene.processes)},
            scene.leader,
            scene.step,
            {launcher: list(ranks) for launcher, ranks in scene.launches},
        )
        for scene in answer.scenes
    ]
    rules = answer.rules.replace(**changes)
    return Subject(f"job {answer.job} ({answer.name})", rules, scenes, answer.job)


def _process(facts: Mapping[str, Any]) -> Process:
    process = Process(facts["pid"], facts["ppid"], facts["command"])
    vars(process).update({k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()})
    return process
