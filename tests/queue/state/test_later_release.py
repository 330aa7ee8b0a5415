"""What a later release has stored, or says, is shown as it is."""

import json
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing

from obit import Queue, Report
from obit.queue.state.reports import unpack
from obit.show.live.board import Board

from harness import OBIT, obit, until

NEW = {"later_key": {"a": 1}}


def rewrite(queue, table, column, where, change):
    with closing(sqlite3.connect(queue.home / "queue.db")) as db, db:
        (text,) = db.execute(f"SELECT {column} FROM {table} WHERE {where}").fetchone()
        text = json.dumps(unpack(Report, text, None, "").to_data()) if column == "report" else text
        changed = change(json.loads(text)) if callable(change) else change
        value = changed if isinstance(changed, str) else json.dumps(changed)
        db.execute(f"UPDATE {table} SET {column} = ? WHERE {where}", (value,))


def later_spec(spec):
    after = [entry | NEW for entry in spec.get("after", ())]
    return spec | NEW | {"steps": [step | NEW for step in spec["steps"]], "after": after}


def later_report(report):
    reason = {**report["reasons"][0], "kind": "later-kind", "source": "later-source", **NEW}
    return report | {
        **NEW,
        "state": "later-state",
        "reason": "later-kind",
        "reasons": [reason],
        "exit": report["exit"] | NEW,
        "usage": report["usage"] | NEW,
        "timeline": [*report["timeline"], {"event": "later-event", "at": 1.0, **NEW}],
    }


def test_stored_rows_with_unknown_words_and_keys_are_shown_and_run(queue):
    queue.ending(queue.submit("false"))
    queue.submit("--hold", "true")
    queue.submit("--after", "2", "echo", "hello")
    queue.submit("--hold", "--array", "1-2", "true")
    queue.submit("--hold", "true")
    queue.do("update", "4.2", "--priority", "1")  # which gives it a row of its own
    queue.do("daemon", "stop")
    rewrite(queue, "tasks", "report", "job = 1", later_report)
    with closing(sqlite3.connect(queue.home / "queue.db")) as db, db:
        db.execute("UPDATE tasks SET state = 'later-state', reason = 'later-kind' WHERE job = 1")
        db.execute("UPDATE tasks SET state = 'suspended' WHERE job = 4 AND idx = 2")
        db.execute("ALTER TABLE tasks ADD COLUMN later_column TEXT")
    rewrite(queue, "jobs", "counts", "number = 1", {"later-state": 1})
    rewrite(queue, "jobs", "counts", "number = 4", {"held": 1, "suspended": 1})
    rewrite(queue, "jobs", "waits_for", "number = 3", lambda entries: [entries[0] | NEW])
    rewrite(queue, "jobs", "spec", "number = 5", lambda spec: spec | {"engine": "later-engine"})
    for number in (1, 2, 3):
        rewrite(queue, "jobs", "spec", f"number = {number}", later_spec)

    table = queue.do("ls")
    assert "later-state  later-kind" in table and "1 held, 1 suspended" in table
    report = queue.why("1")
    assert report["state"] == "later-state" and report["reasons"][0]["kind"] == "later-kind"
    for part in (report, report["exit"], report["usage"], report["reasons"][0]):
        assert part["later_key"] == {"a": 1}
    for command in ("why 1", "why 1 --html", "events", "stats", "metrics"):
        assert "later-state" in queue.do(*command.split()), command
    for command in ("squeue -t all", "sacct", "qstat -x", "qstat -f", "scontrol show job 1"):
        queue.do(*command.split())
    assert Queue().job(1).result().reason == "later-kind"
    board = Board(queue.client, "a test")
    assert [(job.state, job.mark) for job in board.listing().jobs][-1] == ("later-state", "·")
    assert board.story("1").headline and board.tree("1").summary
    assert obit("wait", "1").returncode == 1
    assert "cannot wait" in queue.refusal("wait", "4")

    queue.do("release", "2", "5")
    queue.do("wait", "3")
    assert queue.do("logs", "3") == "hello\n"
    assert queue.row("5")["waiting"] == "this obit has no engine 'later-engine'"
    assert obit("doctor").returncode == 0
    queue.do("clean", "1")
    queue.do("stop", "--all")
    queue.client.shut_down()


def test_a_journal_with_unknown_events_and_keys_gives_its_report(queue):
    id = queue.gated("job", code=3)
    queue.started("job")
    queue.do("daemon", "stop")
    queue.open("job")
    until(lambda: not queue.parts())
    (journal,) = (queue.home / "journals").iterdir()
    events = [json.loads(line) | NEW for line in journal.read_text().splitlines()]
    for event in events:
        event.update({key: event[key] | NEW for key in ("usage", "exit", "rules") if key in event})
    reason = {"event": "reason", "at": 0.0, "kind": "later-kind", "message": "later words"}
    events[-1:-1] = [{"event": "later-event", **NEW}, reason]
    journal.write_text("".join(json.dumps(event) + "\n" for event in events))
    report = queue.why(id)
    assert (report["reason"], report["exit"]["code"]) == ("later-kind", 3)
    assert {"event": "later-event", "at": None, **NEW} in report["timeline"]
    assert "later words" in queue.do("why", id)


def test_rows_from_a_newer_daemon_are_printed_as_they_come(queue):
    queue.ending(queue.submit("false"))
    (row,) = queue.ls()
    row |= {"state": "later-state", "reason": "later-kind", "exit": row["exit"] | NEW, **NEW}
    queue.do("daemon", "stop")
    (queue.home / "run/socket").unlink()
    commands = ["ls --json", "ls"]

    def answer():
        for _ in commands:
            with listener.accept()[0] as client:
                client.makefile().readline()
                page = {"ok": True, "rows": [row], "cursor": None, "notes": [], **NEW}
                client.sendall(json.dumps(page).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("obit-home/run/socket")
        listener.listen()
        threading.Thread(target=answer, daemon=True).start()
        shown = [subprocess.check_output([OBIT, *c.split()], text=True) for c in commands]
    assert json.loads(shown[0]) == [row] and "later-state  later-kind" in shown[1]
