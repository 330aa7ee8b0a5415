"""Many requests at the same moment. `test_model.py` mixes their kinds."""

from concurrent.futures import ThreadPoolExecutor

from obit.model.spec import JobSpec

from harness import until


def at_once(*actions):
    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(lambda action: action(), actions))


def test_every_update_of_running_tasks_counts(queue):
    id, client = queue.submit("--time", "1h", "--array", "1-3", "sleep", "60"), queue.client
    queue.reaches(f"{id}.2", "running")
    at_once(
        *[lambda: client.update(JobSpec(), more_time=60, ids=[id])] * 10,
        *[lambda: client.update(JobSpec(), more_time=1, ids=[f"{id}.1"])] * 10,
        lambda: client.update(JobSpec(priority=4), ids=[id]),
        lambda: client.update(JobSpec(retries=2), ids=[id]),
    )
    assert [(row["time"], row["priority"]) for row in queue.ls()] == [(4210, 4), *[(4200, 4)] * 2]
    assert [queue.why(f"{id}.{n}")["limits"]["time"] for n in (1, 2)] == [4210, 4200]
    assert queue.row(f"{id}.1")["spec"].retries == 2


def test_of_many_reruns_and_cleans_one_takes_effect(queue):
    id, client = queue.submit("true"), queue.client
    queue.do("wait", id)
    queue.do("pause")
    answers = at_once(*[lambda: client.rerun(JobSpec(), ids=[id])] * 10)
    assert sum(answer["count"] for answer in answers) == 1 and queue.row(id)["attempt"] == 2
    client.submit([queue.spec("true")] * 1200)
    client.stop(all=True)
    cleaned = [id for answer in at_once(*[client.clean] * 4) for id in answer["ids"]]
    assert sorted(map(int, cleaned)) == list(range(1, 1202)) and queue.ls() == []


def test_an_update_that_the_daemon_dies_over_is_not_left_half_made(queue):
    id = queue.gated("job", "--time", "1h", "--array", "1-2%1")
    keeper, daemon = queue.started("job")[1], queue.daemon()
    request = {"changes": {}, "more_time": 60, "chosen": {"ids": [id]}}
    with ThreadPoolExecutor(1) as pool, queue.suspended(keeper):
        pool.submit(list, queue.client.open("update", **request))
        until(lambda: queue.row(f"{id}.2")["time"] == 3660)
        queue.kill(daemon)
    assert [row["time"] for row in queue.ls()] == [3660, 3660]
    until(lambda: queue.why(f"{id}.1")["limits"]["time"] == 3660)
