"""Finds out which code an attempt is about to run."""

from __future__ import annotations

import os
from time import monotonic

from obit.keeper import snapshot
from obit.keeper.context import Context
from obit.linux import git
from obit.linux.scripts import fingerprint
from obit.model.origin import Git, Origin

# The tasks of an array share git's answer for so long that asking costs them next to nothing.
_FRESH, _TIMES_ITS_COST = 1.0, 200


class Origins:
    """One for each keeper's process, which may keep many attempts."""

    def __init__(self) -> None:
        self._key: object = None
        self._until = 0.0
        self._git: Git | None = None

    def of(self, context: Context) -> Origin:
        frozen = context.spec.frozen
        changed = [
            path
            for path, mark in context.spec.scripts.items()
            if fingerprint(snapshot.frozen_path(frozen, path) if frozen else path) != mark
        ]
        return Origin(
            git=frozen.git if frozen else self._git_of(context),
            changed_scripts=tuple(changed),
            snapshot=snapshot.copy_of(frozen, frozen.top) if frozen else None,
        )

    def _git_of(self, context: Context) -> Git | None:
        assignment, began = context.assignment, monotonic()
        if not assignment.asks_git:
            return None
        key = assignment.array_id or assignment.id, assignment.attempt, context.folder
        if key != self._key or began > self._until:
            self._git = git.state(context.folder or os.curdir, assignment.environ)
            now = monotonic()
            self._key, self._until = key, now + max(_FRESH, (now - began) * _TIMES_ITS_COST)
        return self._git
