"""Applies the periodic policies of jobs that are idle or held in the queue."""

import os
import select
import time

from obit.compat.condor.notices import Notices, proc_of
from obit.compat.condor.policy import periodic, rules_in, until_the_next_check
from obit.compat.condor.proc import number_in
from obit.model.errors import ObitError
from obit.model.reasons import Kind
from obit.model.stop import NextAction
from obit.queue import requests
from obit.queue.client import Client

_SHARE_OF_A_CORE = 0.05


def apply_policies(folder: str) -> None:
    """Runs until the daemon closes standard input."""
    notices, client = Notices(folder), Client(os.path.dirname(os.path.dirname(folder)))
    due: float | None = 0.0
    try:
        while True:
            notices.process_all()
            if due is not None and time.monotonic() >= due:
                began = time.monotonic()
                ruled = [_apply(notices, client, id) for id in notices.waiting_ids()]
                pause = max(until_the_next_check(), (time.monotonic() - began) / _SHARE_OF_A_CORE)
                due = time.monotonic() + pause if any(ruled) else None
            patience = None if due is None else max(0, due - time.monotonic())
            if select.select([0], [], [], patience)[0]:
                if not _has_news():
                    notices.process_all()
                    return
                due = time.monotonic() + 1 if due is None else due
    except FileNotFoundError:  # the queue's folder has been deleted
        pass


def _has_news() -> bool:
    try:
        return bool(os.read(0, 1 << 16))
    except ConnectionError:  # the daemon has died
        return False


def _apply(notices: Notices, client: Client, id: str) -> bool:
    """Carry out a policy that fires. True if the job has one that could, in its present status."""
    if (notice := notices.waiting(id)) is None:
        return False
    proc = proc_of(notice)
    action = periodic(proc, notice.facts)
    # A request would start a daemon that has been stopped on purpose.
    if action and client.status():
        chosen = requests.Chosen(ids=(id,), states=(notice.new,))
        try:
            if action.then is NextAction.REQUEUE:
                notices.released_by(id, action.message)
                client.ask(requests.Release(chosen=chosen))
            else:
                stop = requests.Stop(chosen=chosen, reason=Kind.POLICY, message=action.message)
                client.ask(stop.replace(then=action.then))
        except ObitError:  # the job has been cleaned away, or the daemon has gone
            return False
    return bool(rules_in(proc, int(number_in(notice.facts, "JobStatus"))))
