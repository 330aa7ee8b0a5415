"""Jobs through a logout, a restart of the daemon, a reboot and a power cut."""

import json

import pytest

from guest import USER
from harness import until

SAVED_ONCE = ["attempt 1", "SIGTERM", "saved"]
WITH_AND_WITHOUT_UNIT = pytest.mark.parametrize(
    "set_up", ["true", pytest.param("obit daemon install", marks=pytest.mark.short)]
)


def trains(name):
    """Behind a shell and a pipe."""
    return f"--cpus 0.5 -- sh -c 'python3 train.py {name} | cat'"


def started(*names):
    return "".join(f"until [ -s {name} ]; do sleep .2; done;" for name in names)


def notes(guest, name):
    """As root, so that looking is no login of the user's."""
    return guest.ssh(f"cat /home/{USER}/{name}", user="root").splitlines()


def endings(guest, id):
    report = json.loads(guest.ssh(f"obit why {id} --json"))
    return [(one["state"], one["reason"]) for one in (*report["earlier_attempts"], report)]


def test_without_linger_jobs_outlive_a_logout(guest):
    background = "nohup obit run --report r.json python3 train.py b >/dev/null 2>&1 &"
    guest.ssh(f"obit submit {trains('a')}; {background} {started('a', 'b')}")
    # logind stops the manager 10 s after the last session, and no event says that it has not.
    state = guest.ssh(f"sleep 15; loginctl show-user {USER} --value -p State", user="root")
    assert (state, notes(guest, "a"), notes(guest, "b")) == ("closing", *[["attempt 1"]] * 2)
    guest.ssh(f"touch finish; obit wait 1; {started('r.json')} grep -q succeeded r.json")


@WITH_AND_WITHOUT_UNIT
def test_at_a_reboot_jobs_save_and_those_that_may_go_on_do(guest, set_up):
    options = {"a": "--continues 3", "b": "--preemptible", "c": ""}
    submits = "".join(f"obit submit {more} {trains(name)};" for name, more in options.items())
    background = "nohup sh scoped 'python3 train.py d | cat' --report r.json >/dev/null 2>&1 &"
    guest.ssh(f"{set_up}; {background} {started('d')} {submits} {started(*'abc')}")
    guest.reboot()
    if set_up != "true":  # nobody needs to log in
        until(lambda: "attempt 2" in notes(guest, "a"), patience=200)
    guest.ssh("touch finish; obit wait 1 2")
    assert notes(guest, "a") == notes(guest, "b") == [*SAVED_ONCE, "attempt 2"]
    assert notes(guest, "c") == notes(guest, "d") == SAVED_ONCE
    assert endings(guest, 1) == [("stopped", "node-shutdown"), ("succeeded", "exited")]
    assert endings(guest, 3) == [("stopped", "node-shutdown")]
    assert json.loads(guest.ssh("cat r.json"))["reason"] == "node-shutdown"


@pytest.mark.parametrize(
    ("set_up", "folder", "setting"),
    [
        ("true", "system.conf.d", "[Manager]\nDefaultTimeoutStopSec"),
        ("obit daemon install", "system/user@.service.d", "[Service]\nTimeoutStopSec"),
    ],
    ids=["in a session", "under the unit"],
)
def test_a_grace_that_systemd_does_not_allow_is_cut_and_the_ending_is_recorded(
    guest, set_up, folder, setting
):
    folder = f"/run/systemd/{folder}"
    guest.ssh(
        f"mkdir -p {folder}; echo '{setting}=8' >{folder}/short.conf; systemctl daemon-reload",
        user="root",
    )
    stubborn = "sh -c 'trap \"\" TERM; echo >a; sleep 600'"
    guest.ssh(f"{set_up}; obit submit -- {stubborn}; {started('a')}")
    guest.reboot()
    report = json.loads(guest.ssh("obit why 1 --json"))
    assert (report["state"], report["reason"]) == ("stopped", "node-shutdown")
    assert [event["grace"] for event in report["timeline"] if event["event"] == "stop"] == [6]


def test_after_a_power_cut_only_the_jobs_that_may_go_on_do(guest):
    submits = f"obit submit --continues 3 {trains('a')}; obit submit {trains('b')};"
    guest.ssh(f"{submits} {started('a', 'b')}")
    guest.cut_power()
    guest.power_on()
    guest.ssh("touch finish; obit wait 1")
    assert endings(guest, 1) == [("lost", "node-failed"), ("succeeded", "exited")]
    assert endings(guest, 2) == [("lost", "node-failed")]
    assert notes(guest, "b") == ["attempt 1"]


def test_the_unit_takes_the_queue_over_and_spares_its_jobs_until_it_is_uninstalled(guest):
    place = "cat /proc/$(obit daemon start --json | grep -oP 'pid\": ?\\K\\d+')/cgroup"
    guest.ssh(f"obit submit {trains('a')}; obit wait 1 >/dev/null 2>&1 & {started('a')}")
    assert guest.ssh(f"obit daemon install; {place}").endswith("/obit.service")
    assert guest.ssh(f"systemctl --user restart obit; {place}").endswith("/obit.service")
    assert guest.ssh(f"obit daemon stop; {place}").endswith("/obit.service")
    guest.ssh("touch finish; obit wait 1")
    assert notes(guest, "a") == ["attempt 1"]
    guest.ssh('until [ -z "$(ls .local/state/obit/journals)" ]; do sleep .2; done')
    assert "/session-" in guest.ssh(f"obit daemon uninstall; {place}")
    assert guest.ssh("find .config -name '*.service'; ls /var/lib/systemd/linger") == ""


def test_a_full_machine_is_named_and_no_container_is_blamed(guest):
    report = json.loads(
        guest.ssh("obit run --report r.json sh -c 'python3 hog.py | cat'; cat r.json")
    )
    assert (report["state"], report["reason"]) == ("stopped", "memory-limit")
    why = guest.ssh("obit why r.json")
    assert "the machine ran out of memory" in why
    assert "container" not in why
