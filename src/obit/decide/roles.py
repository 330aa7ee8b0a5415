"""The part that a process plays in its tree, as far as one snapshot tells."""

from __future__ import annotations

import signal

from obit.decide import programs
from obit.model.process import Process, parents_first

Table = dict[int, Process]


def rank_scripts(table: Table, number: int) -> dict[Process, set[int]]:
    """The ranks' wrapper scripts that signal `number` would end at once.

    Each comes with the pids, under the same launcher, that need time to save or to drain.
    """
    parents = {process.ppid for process in table.values()} & table.keys()
    savers: dict[int, set[int]] = {p: set() for p in parents if programs.is_all_or_none(table[p])}
    scripts = {}
    for process in parents_first(table) if savers else ():
        if process.ppid not in savers:
            continue
        fellows = savers.setdefault(process.pid, savers[process.ppid])
        is_rank = programs.is_all_or_none(table[process.ppid])
        dies = not process.handles(number) or programs.catches_everything(process)
        wraps = programs.is_shell(process) or process.wait_options is not None  # as time(1) does
        if is_rank and dies and wraps:
            scripts[process] = fellows
        elif not dies or process.reads_pipe:  # a reader has the last output to write
            fellows.add(process.pid)
    # Whatever reads a script's output, at any remove, would wait for that script's end.
    behind = downstream(table, [script.pid for script in scripts]) if scripts else set()
    for pid in behind & savers.keys():
        savers[pid].discard(pid)
    return scripts


def downstream(table: Table, sources: list[int]) -> set[int]:
    """The sources, and all that read their output, at any remove."""
    readers: dict[int, list[int]] = {}
    for pid, process in table.items():
        for writer in process.writers:
            readers.setdefault(writer, []).append(pid)
    reached = list(sources)
    for pid in reached:
        reached.extend(readers.pop(pid, ()))
    return set(reached)


def would_reach_helpers(launcher: Process, table: Table) -> bool:
    """True if the launcher would forward a signal to its ranks' children, such as data loaders.

    False if it has ranks on other machines, which only it can reach.
    """
    if not programs.forwards_to_groups(launcher):
        return False
    children = [process for process in table.values() if process.ppid == launcher.pid]
    hosts = [launcher] if programs.is_all_or_none(launcher) else children
    if not all(map(programs.is_all_or_none, hosts)):
        return False
    ranks = {process.pid for process in table.values() if table.get(process.ppid) in hosts}
    return any(process.ppid in ranks for process in table.values())


def fed_by_launchers(table: Table) -> set[int]:
    """The pids whose input is a pipe from their launcher, as rank 0's is, and not a pipeline."""
    return {
        pid
        for pid, reader in table.items()
        if reader.writers
        and all(
            writer in _ancestors(reader, table) and programs.is_launcher(table[writer])
            for writer in reader.writers
        )
    }


def has_wrapper_s_input(reader: Process, table: Table) -> bool:
    """True for a wrapper, or the work beneath one, whose input is a pipe that an ancestor holds.

    `subprocess.Popen(..., stdin=PIPE)` makes such a pipe, and no output of the job's is in it.
    """
    writers, parent = {pid for pid in reader.writers if pid in table}, table.get(reader.ppid)
    if not writers or not writers <= set(_ancestors(reader, table)):
        return False
    inherited = parent is not None and parent.pid not in writers and parent.reads_pipe
    return inherited or any(process.ppid == reader.pid for process in table.values())


def _ancestors(process: Process, table: Table) -> list[int]:
    line: list[int] = []
    while process.ppid in table and process.ppid not in line:
        process = table[process.ppid]
        line.append(process.pid)
    return line


def feeding(table: Table) -> set[int]:
    """The heads of pipelines, and their ancestors. In `exec tool < <(source)`, one is a child."""
    found: set[int] = set()
    for pid in {pid for process in table.values() for pid in process.writers if pid in table}:
        if not any(writer in table for writer in table[pid].writers):
            while pid in table and pid not in found:
                found.add(pid)
                pid = table[pid].ppid
    return found


def in_background(child: Process, shell: Process) -> bool | None:
    """Whether the shell started the child with `&`, or None if that cannot be told.

    Without job control, a shell starts a background child with SIGINT and SIGQUIT ignored and a
    /dev/null of its own for input. bash ignores SIGQUIT for itself, and a shell that is in the
    background hands both on to every child.
    """
    marked = child.ignores(signal.SIGINT if programs.is_shell(child) else signal.SIGQUIT)
    if marked and not shell.ignores(signal.SIGINT):
        return True
    if child.stdin == "null":
        return True if marked or programs.resets_signals(child) else None
    if child.pgid != shell.pgid:
        return None
    if child.stdin == "other" and (marked or programs.resets_signals(child)):
        return None
    return False
