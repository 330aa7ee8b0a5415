"""A damaged database or journal is named, has a way out, and starts nothing a second time."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from obit.model.spec import JobSpec

from harness import obit, until

pytestmark = pytest.mark.destructive
NOTE = "echo $OBIT_JOB_ID >> runs; echo output of $OBIT_JOB_ID"


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def wipe_page(table):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
            (page,) = db.execute(query, (table,)).fetchone()
        overwrite(path, (page - 1) * 4096, bytes(4096))

    return damage


def garble(text):
    return lambda path: overwrite(path, path.read_bytes().rindex(text), b"\xff" * 3)


@pytest.fixture
def busy(queue):
    """Job 1 has ended, 2 is running, 3 is queued, and 4 is held."""
    queue.do("wait", queue.shell(NOTE))
    queue.gated("two", "--cpus", "2", code=7)
    queue.shell(NOTE)
    queue.shell(NOTE, "--hold", "--name", "fourth")
    queue.started("two")
    return queue


def carries_on(queue):
    """The running job ends truly, nothing has run twice, and no id or log is used again."""
    assert queue.shell(NOTE) == "5"
    queue.open("two")
    queue.do("wait", "5")
    assert queue.ending("2")["exit"]["code"] == 7
    assert len(queue.runs()) == len(set(queue.runs()))
    assert (queue.home / "logs/1.log").read_text() == "output of 1\n"
    assert "queue.db" not in obit("ls").stderr and obit("doctor").returncode == 0


WHOLE = {"1": "succeeded", "2": "running", "3": "queued", "4": "held"}
DAMAGE = {
    "header": (lambda path: overwrite(path, 0, b"garbage" * 30), WHOLE),
    "index": (wipe_page("tasks_by_state"), WHOLE),
    "settings": (wipe_page("meta"), WHOLE | {"3": "held"}),
    "tasks": (wipe_page("tasks"), WHOLE | {"3": "held"}),
    "jobs": (wipe_page("jobs"), WHOLE | {"3": "lost", "4": "lost"}),
    "environments": (wipe_page("contexts"), WHOLE | {"3": "lost", "4": "lost"}),
    "one spec": (garble(b'"fourth"'), WHOLE | {"4": "lost"}),
    "cut short": (lambda path: os.truncate(path, 5000), {"2": "running"}),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_database_is_named_and_repaired_and_its_original_kept(busy, how):
    damage, states = DAMAGE[how]
    busy.do("daemon", "stop")
    damage(database := busy.home / "queue.db")
    original = database.read_bytes()
    refusal = busy.refusal("ls")
    assert f"{database} is damaged" in refusal and "obit doctor --repair" in refusal
    doctor = obit("doctor")
    assert doctor.returncode == 1 and f"{database} is damaged" in doctor.stdout
    said = busy.do("doctor", "--repair")
    (kept,) = busy.home.glob("queue.db.damaged-*")
    assert kept.read_bytes() == original and str(kept) in said
    assert states.items() <= busy.states().items() <= (WHOLE | states).items()
    if states.get("4") == "lost":
        assert "submit it again" in busy.refusal("rerun", "4")
    carries_on(busy)


@pytest.mark.parametrize("how", [Path.unlink, lambda path: os.truncate(path, 0)], ids=["rm", "0"])
def test_a_database_that_is_gone_is_made_anew_with_the_jobs_that_are_running(busy, how):
    busy.do("daemon", "stop")
    how(busy.home / "queue.db")
    assert "queue.db is damaged (it has been deleted or emptied)" in obit("doctor").stdout
    assert "queue.db was deleted or emptied" in obit("ls").stderr
    assert busy.row("2")["name"] == "two" and "3" not in busy.states()
    busy.do("doctor", "--repair")
    carries_on(busy)


def test_a_database_that_is_gone_is_saved_from_the_log_of_a_killed_daemon(busy):
    busy.kill(busy.daemon())
    (busy.home / "queue.db").unlink()
    assert busy.states() == WHOLE


UNDER_A_DAEMON = {
    "all deleted": lambda home: [path.unlink() for path in home.glob("queue.db*")],
    "moved": lambda home: (home / "queue.db").rename("moved.db"),
    "emptied": lambda home: os.truncate(home / "queue.db", 0),
    "log deleted": lambda home: (home / "queue.db-wal").unlink(),
    "log emptied": lambda home: os.truncate(home / "queue.db-wal", 0),
    "log garbled": lambda home: overwrite(home / "queue.db-wal", 0, bytes(64)),
    "index deleted": lambda home: (home / "queue.db-shm").unlink(),
}


@pytest.mark.parametrize("how", UNDER_A_DAEMON)
def test_a_daemon_whose_files_are_damaged_writes_them_again(queue, how):
    queue.submit("--hold", "true")
    UNDER_A_DAEMON[how](queue.home)
    queue.submit("--hold", "true")
    queue.kill(queue.daemon())
    assert queue.states() == {"1": "held", "2": "held"}
    assert how == "log garbled" or "queue.db" in obit("daemon", "status").stderr


def test_a_daemon_that_cannot_write_them_again_refuses_jobs_and_still_stops_them(busy):
    busy.do("daemon", "stop")
    busy.daemon()
    wipe_page("earlier_attempts")(busy.home / "queue.db")
    done = obit("submit", "--hold", "true")
    if done.returncode:
        assert "obit doctor --repair" in done.stderr
    obit("stop", "2")
    busy.do("doctor", "--repair")
    assert busy.ending("2")["reason"] == "stop-requested"
    assert ("5" in busy.states()) == (done.returncode == 0)


@pytest.mark.parametrize("how", ["log deleted", "older copy"])
def test_after_changes_are_lost_no_job_that_may_have_run_starts_unasked(queue, how):
    queue.do("pause")
    ran = queue.shell(NOTE)
    queue.client.submit([queue.spec("sh", "-c", NOTE, stdout="own.log", stderr="own.log")])
    queue.client.stop(ids=[queue.submit("--after", ran, "true")], then="hold")
    queue.do("daemon", "stop")
    shutil.copy(queue.home / "queue.db", "older.db")
    queue.do("pause", "--resume")
    queue.do("wait", ran, "2", queue.shell(NOTE))
    until(lambda: not any((queue.home / "journals").iterdir()))
    if how == "log deleted":
        queue.kill(queue.daemon())
        (queue.home / "queue.db-wal").unlink()
    else:
        queue.do("daemon", "stop")
        shutil.copy("older.db", queue.home / "queue.db")
    assert "lost its latest changes" in queue.refusal("submit", "true")
    assert "held until obit release" in queue.do("doctor", "--repair")
    queue.do("pause", "--resume")
    queue.do("wait", queue.shell(NOTE))
    assert queue.states() == {"1": "lost", "2": "held", "3": "failed", "5": "succeeded"}
    assert sorted(queue.runs()) == ["1", "2", "4", "5"]


def test_a_page_in_the_midst_of_a_long_history_costs_only_its_own_tasks(queue):
    id = queue.submit("--hold", "--each-line", "-", "echo", input="an item of some length\n" * 3000)
    queue.client.update(JobSpec(name="marked"), ids=[f"{id}.1500"])
    queue.do("daemon", "stop")
    database = queue.home / "queue.db"
    overwrite(database, database.read_bytes().index(b"marked") // 4096 * 4096, b"\xff" * 4096)
    assert "1 job saved in part" in queue.do("doctor", "--repair")
    rows = queue.ls()
    assert len(rows) == 3000 and 0 < sum(row["state"] == "lost" for row in rows) <= 750
    assert all(row["item"].endswith("length") for row in rows if row["state"] == "held")


def test_an_arrays_reports_outlive_the_row_of_their_job(queue):
    id = queue.shell("exit $OBIT_ARRAY_INDEX", "--array", "1-4", "--retries", "1")
    obit("wait", id)
    queue.do("daemon", "stop")
    wipe_page("jobs")(queue.home / "queue.db")
    assert "1 job saved in part" in queue.do("doctor", "--repair")
    for index in range(1, 5):
        report = queue.why(f"{id}.{index}")
        assert [r["exit"]["code"] for r in (*report["earlier_attempts"], report)] == [index] * 2


def test_a_large_database_is_served_at_once_and_its_damage_found_meanwhile(queue):
    queue.submit("--hold", "true")
    queue.do("daemon", "stop")
    with closing(sqlite3.connect(queue.home / "queue.db")) as db, db:
        db.execute("CREATE TABLE padding AS SELECT zeroblob(40 << 20)")
    wipe_page("earlier_attempts")(queue.home / "queue.db")
    until(lambda: "obit doctor --repair" in obit("ls").stderr)
    assert "queue.db is damaged" in queue.refusal("submit", "true")
    assert "1 job saved whole" in queue.do("doctor", "--repair")


def test_the_repair_of_a_sound_queue_changes_nothing(busy):
    pid = busy.daemon()
    assert "is sound" in busy.do("doctor", "--repair")
    assert (busy.daemon(), busy.states(), list(busy.home.glob("*damaged*"))) == (pid, WHOLE, [])


def keep_lines(count):
    return lambda path: path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:count]))


JOURNALS = {
    "deleted": Path.unlink,
    "emptied": keep_lines(0),
    "first line": keep_lines(1),
    "head garbled": lambda path: overwrite(path, 0, bytes(20)),
    "all garbled": lambda path: overwrite(path, 0, b"\xff" * path.stat().st_size),
    "key garbled": lambda path: overwrite(path, path.read_bytes().index(b'"keeper"'), b'"x'),
}


@pytest.mark.parametrize("daemon", ["stays", "is replaced", "is away"])
def test_a_job_whose_journal_is_damaged_as_it_runs_keeps_its_slot_and_its_status(queue, daemon):
    queue.configure(f"cpus = {len(JOURNALS)}\n")
    ids = [queue.gated(str(n), code=n) for n in range(1, len(JOURNALS) + 1)]
    following = queue.submit("true")
    leaders = [queue.started(id)[0] for id in ids]
    until(lambda: queue.row(ids[-1])["wall"] > 0.5)
    if daemon != "stays":
        queue.do("daemon", "stop")
    for damage, path in zip(JOURNALS.values(), (queue.home / "journals").iterdir(), strict=True):
        damage(path)
    if daemon == "is replaced":
        assert queue.states() == dict.fromkeys(ids, "running") | {following: "queued"}
        for id in ids:
            queue.client.update(JobSpec(time=3600.0), ids=[id])
    for id in ids:
        queue.open(id)
    until(lambda: not any(map(queue.alive, leaders)))
    if daemon == "is away":
        until(lambda: not queue.parts())
    assert [queue.ending(id)["exit"]["code"] for id in ids] == list(map(int, ids))
    assert sorted(queue.runs()) == ids
    assert "journal of job" in obit("ls").stderr
    until(lambda: list(queue.home.glob("journal.damaged-*")))
    queue.do("doctor", "--repair")
    assert obit("ls").stderr == ""


def test_a_job_whose_journal_is_damaged_after_its_end_is_not_run_again(queue, daemon_faults):
    damages = list(JOURNALS.values())
    damages += [lambda path: os.truncate(path, path.stat().st_size // 2), garble(b"verdict")]
    queue.configure(f"cpus = {len(damages)}\n")
    ids = [queue.gated(str(n)) for n in range(1, len(damages) + 1)]
    for id in ids:
        queue.started(id)
    queue.do("daemon", "stop")
    for id in ids:
        queue.open(id)
    until(lambda: not queue.parts())
    for damage, path in zip(damages, (queue.home / "journals").iterdir(), strict=True):
        damage(path)
    assert "journal" in obit("doctor").stdout
    rows = json.loads(obit("wait", "--json", *ids).stdout)
    # Only the queue's own first line can be done without.
    assert sorted(row["state"] for row in rows) == ["lost"] * (len(ids) - 1) + ["succeeded"]
    assert sorted(queue.runs()) == ids
    assert daemon_faults(), "a lost job must fail any test that is not marked"


@pytest.mark.parametrize("daemon_too", [False, True])
def test_no_very_short_task_is_doubled_when_the_journals_are_emptied(queue, daemon_too):
    id = queue.shell(NOTE, "--array", "1-600")
    for count in (20, 100, 300):
        until(lambda: Path("runs").exists() and len(queue.runs()) > count)  # noqa: B023
        if daemon_too:
            queue.kill(queue.daemon())
        for path in (queue.home / "journals").iterdir():
            path.write_bytes(b"")
        queue.daemon()
    queue.client.wait(ids=[id])
    runs = queue.runs()
    assert len(runs) == len(set(runs))
    assert {id for id, state in queue.states().items() if state != "lost"} <= set(runs)
