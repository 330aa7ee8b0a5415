"""Several people's queues on one machine."""

import asyncio
import json
import os
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from obit.queue.client import Client
from obit.show.live.board import Board
from obit.show.top.app import Top

from harness import OBIT, needs_root, until


@needs_root
def test_one_user_s_job_gets_the_next_free_gpu_though_another_has_a_hundred_waiting(pool, ann, bob):
    pool.serve()
    (
        ann.holds("first"),
        ann.holds("second"),
        ann.holds("sweep", "--array", "1-100", "--priority", 9, "--hold"),
    )
    pool.started(2)
    ann.do("release", 3)
    bob.waits(bob.holds("single"), f"waiting for GPUs held by {ann.name}")
    Path("first.go").touch()
    assert pool.started(3)[2] == "single"
    waiting = until(lambda: [one for one in pool.status()["waiting"] if one["name"] == "sweep"])
    assert (waiting[0]["user"], waiting[0]["count"]) == (ann.name, 100)


def test_others_see_a_job_s_name_size_and_times_and_nothing_else(pool, ann, bob):
    pool.serve("[resources]\nlicences = 1")
    name = "<b>\x1b[2J"
    ann.do(
        "submit",
        "--name",
        name,
        "--gpus",
        2,
        "--time",
        "1h",
        "--resource",
        "licences=1",
        "--",
        "sh",
        "-c",
        "sleep 60 # secret",
    )
    (lease,) = until(lambda: pool.status()["leases"])
    assert (lease["user"], lease["name"], lease["devices"]) == (ann.name, name, [0, 1])
    assert lease["size"] == {"cpus": 1, "memory": 0, "gpus": 2, "resources": {"licences": 1}}
    bob.waits(bob.do("submit", "--resource", "licences=1", "true"), "waiting for licences held by")
    shown = bob.do("pool", "status")
    assert "<b>\\x1b[2J" in shown and "2 of 2 GPUs" in shown and "until " in shown
    assert "secret" not in shown + json.dumps(pool.status())


@needs_root
def test_only_a_preemptible_job_exceeds_a_maximum_and_it_gives_way_with_its_grace(pool, ann, bob):
    pool.serve('[users.default]\nmax = { gpus = 1, time = "2h" }')
    assert "more gpus than your maximum" in ann.refusal("submit", "--gpus", 2, "true")
    assert "more time than your maximum" in ann.refusal("submit", "--time", "3h", "true")
    ann.holds("within")
    pool.started(1)
    ann.waits(ann.holds("beyond"), "at their maximum")
    script = "trap 'echo saved >>started; exit' TERM; echo spare >>started; sleep 60 & wait"
    spare = ann.do("submit", "--gpus", 1, "--preemptible", "--", "sh", "-c", script)
    pool.started(2)
    bob.holds("needed")
    assert pool.started(4) == ["within", "spare", "saved", "needed"]
    report = json.loads(ann.do("why", spare, "--json"))
    assert (report["state"], report["earlier_attempts"][0]["reason"]) == ("queued", "preempted")
    assert json.loads(ann.do("ls", "--json", 1))[0]["time"] == 7200


@needs_root
def test_reserved_room_is_lent_only_to_jobs_that_will_be_out_of_it_in_time(pool, ann, bob):
    pool.serve()
    id = bob.do("pool", "reserve", "--gpus", 2, "--from", "+1h", "--for", "4h")
    assert "too much of gpus" in ann.refusal("pool", "reserve", "--gpus", 1, "--for", "2h")
    assert f"is {bob.name}'s" in ann.refusal("pool", "cancel", id)
    pool.restart()
    assert [one["id"] for one in pool.status()["reservations"]] == [id]
    ann.waits(ann.holds("long", "--time", "2h"), f"reserved by {bob.name}")
    ann.holds("short", "--time", "10m")
    assert pool.started(1) == ["short"]
    bob.do("pool", "cancel", id)
    assert pool.started(2) == ["short", "long"]


@needs_root
def test_a_gpu_that_is_used_outside_the_pool_is_not_lent_and_its_user_is_shown(pool, ann):
    smi = Path("bin/nvidia-smi")
    smi.parent.mkdir()
    smi.write_text(
        Path(__file__).with_name("nvidia-smi").read_text().replace("PID", str(os.getpid()))
    )
    smi.chmod(0o755)
    ann.env["PATH"] = f"{smi.parent.absolute()}:{ann.env['PATH']}"
    pool.serve()
    ann.holds("one")
    ann.waits(ann.holds("two"), "in use outside the pool")
    status = pool.status()
    assert [lease["devices"] for lease in status["leases"]] == [[1]]
    assert status["outside"] == [{"gpu": 0, "user": "root"}]


def test_the_page_shows_the_pool(pool, ann):
    pool.serve()
    ann.do("submit", "--name", "<i>", "--gpus", 1, "sleep", 60)
    until(lambda: pool.status()["leases"])
    with subprocess.Popen(
        [*ann.prefix, OBIT, "web"], env=ann.env, stdout=subprocess.PIPE, text=True
    ) as web:
        origin, _, token = web.stdout.readline().strip().partition("/#token=")
        request = Request(f"{origin}/parts/pool", headers={"Authorization": f"Bearer {token}"})
        page = build_opener(ProxyHandler({})).open(request, timeout=30).read().decode()
        web.terminate()
    assert "1 of 2 GPUs" in page and "&lt;i&gt;" in page


def test_top_shows_the_pool_even_to_a_user_who_has_no_job(pool, ann):
    pool.serve()
    ann.holds("training")
    pool.started(1)
    (home := Path(os.environ["OBIT_HOME"])).mkdir()
    (home / "config.toml").write_text(f'pool = "{pool.socket}"\n')
    board = Board(Client(), "a test")
    board.start_daemon()

    async def look():
        async with Top(board, "").run_test(size=(140, 30)) as pilot:
            while "training" not in pilot.app.export_screenshot():
                await pilot.pause(0.05)
            await pilot.press("p")
            return pilot.app.export_screenshot()

    try:
        assert "training" not in asyncio.run(look())
    finally:
        Client().shut_down()
