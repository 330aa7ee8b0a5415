"""--begin, and the start times of sbatch and qsub."""

import time
from datetime import datetime
from pathlib import Path

import pytest

from obit.formats.batch.begin import pbs_begin, slurm_begin
from obit.model.errors import BadInput
from obit.queue.state import timetable
from obit.wire.loop import Loop

NOW = datetime(2027, 1, 30, 15, 30).timestamp()


def test_a_job_waits_for_its_time_across_a_restart(queue):
    later, soon = (
        queue.shell("true", "--begin", "+1h"),
        queue.shell("date +%s.%N>t", "--begin", "+1"),
    )
    begin = queue.row(soon)["begin"]
    queue.client.shut_down()
    queue.do("wait", soon)
    assert float(Path("t").read_text()) >= begin
    assert queue.row(later)["obstacle"] == "begin"
    assert "waiting until " in queue.do("ls")
    queue.do("update", later, "--begin", "now")
    queue.do("wait", later)
    assert "--begin: '25:00' is not a time" in queue.refusal("submit", "--begin", "25:00", "true")


def test_sbatch_and_qsub_obey_a_start_time(queue):
    queue.do("sbatch", "--begin=now+1hour", "--wrap", "true")
    queue.do(
        "qsub", "-a", time.strftime("%Y%m%d%H%M", time.localtime(time.time() + 3600)), "--", "true"
    )
    assert [row["obstacle"] for row in queue.ls()] == ["begin", "begin"]
    assert "BeginTime" in queue.do("squeue") and " W " in queue.do("qstat")


def test_a_clock_that_is_set_is_followed(monkeypatch):
    loop, due, clock = Loop(), [], [1000.0]
    monkeypatch.setattr(timetable.time, "time", lambda: clock[0])
    monkeypatch.setattr(timetable, "_LOOK_AT_THE_CLOCK", 0.01)
    table = timetable.Timetable(loop, due.extend)
    for task, when in (
        ("soon", 1000.001),
        ("tonight", 30_000),
        ("dropped", 20_000),
        ("later", 1e6),
    ):
        table.add(task, when)
    table.discard("dropped")
    clock[0] = 0.0
    loop.call_later(0.05, lambda: (due.append("set"), clock.__setitem__(0, 30_000)))
    loop.run_until(lambda: len(due) > 1)
    assert due == ["set", "soon", "tonight"]


@pytest.mark.parametrize(
    ("parse", "text", "moment"),
    [
        (slurm_begin, "now+90", "2027-01-30 15:31:30"),
        (slurm_begin, "now+2days", "2027-02-01 15:30"),
        (slurm_begin, "teatime", "2027-01-30 16:00"),
        (slurm_begin, "noon", "2027-01-31 12:00"),
        (slurm_begin, "tomorrow", "2027-01-31 00:00"),
        (slurm_begin, "4:05 PM", "2027-01-30 16:05"),
        (slurm_begin, "09:00", "2027-01-31 09:00"),
        (slurm_begin, "01/02", "2028-01-02 00:00"),
        (slurm_begin, "020327", "2027-02-03 00:00"),
        (slurm_begin, "2027-03-01T12:34:56", "2027-03-01 12:34:56"),
        (pbs_begin, "1100", "2027-01-31 11:00"),
        (pbs_begin, "291100.30", "2027-03-29 11:00:30"),
        (pbs_begin, "01011100", "2028-01-01 11:00"),
        (pbs_begin, "202702031100", "2027-02-03 11:00"),
    ],
)
def test_other_systems_times(parse, text, moment):
    assert parse(text, NOW) == datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize("parse", [slurm_begin, pbs_begin])
@pytest.mark.parametrize("text", ["", "soon", "2599", "now+1year", "12", "13/45"])
def test_a_time_that_cannot_be_read_is_refused(parse, text):
    with pytest.raises(BadInput, match="is not a time"):
        parse(text, NOW)
