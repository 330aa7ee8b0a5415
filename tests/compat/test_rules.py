"""The parts that need no job."""

import time

from hypothesis import given
from hypothesis import strategies as st

from obit.compat.condor.policy import release_after
from obit.compat.condor.proc import HELD, Proc, hold_facts
from obit.compat.condor.userlog import UserLog
from obit.decide.next_action import next_chosen
from obit.model.events import NextChosen, ReasonGiven
from obit.model.spec import command_job
from obit.model.stop import NextAction


def proc(folder="/", **foreign):
    return Proc(command_job(["true"]).replace(foreign=foreign), "17.3", str(folder))


@given(st.lists(st.sampled_from(NextAction), min_size=1))
def test_the_most_final_of_several_stops_stands_in_any_order(asked):
    reasons = [ReasonGiven(kind="policy", message="", then=then) for then in asked]
    assert next_chosen(reasons).then == max(asked, key=["retry", "requeue", "hold", "end"].index)
    assert next_chosen([*reasons, NextChosen(then="requeue")]).then == "requeue"


@given(st.integers(0, 100_000))
def test_a_hold_in_the_foreground_lasts_as_long_as_its_release_says(seconds):
    now = int(time.time())
    facts = {"JobStatus": HELD, "EnteredCurrentStatus": now}
    release = {"periodic_release": f"{now} - EnteredCurrentStatus >= {seconds}"}
    assert release_after(proc(policies=release), facts)[0] == seconds
    removal = {"periodic_remove": f"{now} - EnteredCurrentStatus >= {seconds // 2}"}
    assert release_after(proc(policies=release | removal), facts) is None


def test_no_reason_can_forge_an_event(tmp_path, events):
    log = UserLog(proc(tmp_path, log="log"))
    log.held(
        0, hold_facts("x\n...\n005 (017.003.000) 2026-01-05 09:00:00 Job terminated.\udcff", 1)
    )
    log.aborted(0, "...")
    assert log.write() is None
    assert [event["EventTypeNumber"] for event in events()] == [12, 9]
