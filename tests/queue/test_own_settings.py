"""Very short tasks, which a keeper takes one after another, each run with settings of their own."""

from collections import Counter
from pathlib import Path

from obit.model.spec import JobSpec

SOME = range(3, 120, 7)


def test_tasks_that_were_updated_one_by_one_run_with_their_own_settings(queue):
    id = queue.shell("true", "--hold", "--array", "1-120", "--grace", "7")
    for index in SOME:
        queue.client.update(JobSpec(grace=float(index)), ids=[f"{id}.{index}"])
    queue.do("release", id)
    queue.do("wait", id)
    assert [row["grace"] for row in queue.ls()] == [n if n in SOME else 7 for n in range(1, 121)]


def test_the_failed_tasks_are_rerun_with_a_new_setting(queue):
    id = queue.shell("[ $((OBIT_ARRAY_INDEX % 3 * OBIT_ATTEMPT)) != 1 ]", "--array", "1-150")
    queue.client.wait(ids=[id])
    queue.do("rerun", id, "--failed", "--grace", "9")
    queue.do("wait", id)
    assert Counter((row["attempt"], row["grace"]) for row in queue.ls()) == {
        (1, 30): 100,
        (2, 9): 50,
    }


def test_tasks_of_an_array_continue_and_are_retried_among_the_others(queue):
    script = (
        "echo $OBIT_ARRAY_INDEX/$OBIT_ATTEMPT >> runs; case $OBIT_ARRAY_INDEX/$OBIT_ATTEMPT in"
        " [1-4]/1) sleep 60;; *5/1) exit 1;; esac"
    )
    options = ("--continues", "1", "--retries", "1", "--time", "1", "--cpus", "0.4")
    id = queue.shell(script, "--array", "1-100", "--hold", *options)
    queue.do("release", *(f"{id}.{index}" for index in range(1, 5)))
    for index in range(1, 5):
        queue.reaches(f"{id}.{index}", "running")
    queue.do("pause")
    for index in range(1, 5):
        queue.reaches(f"{id}.{index}", "queued")
    queue.do("release", id)
    queue.do("pause", "--resume")
    queue.do("wait", id)
    again = [f"{n}/2" for n in range(1, 101) if n < 5 or n % 10 == 5]
    assert sorted(queue.runs()) == sorted([*(f"{n}/1" for n in range(1, 101)), *again])


def test_nothing_of_one_task_is_left_over_for_the_next(queue):
    """Each differs from the one before it, and every third is like the first again."""
    script = 'echo "$OBIT_ARRAY_INDEX:${X-}:${PWD##*/}" >> "$0"'
    Path("odd").mkdir()
    plain = queue.spec("sh", "-c", script, str(Path("runs").absolute()))
    kinds = [plain, plain.replace(env={"X": "x"}), plain.replace(folder="odd")]
    (id,) = queue.client.submit(kinds * 50, together=True)
    queue.do("wait", id)
    here = Path.cwd().name
    ends = [f":{here}", f"x:{here}", ":odd"]
    assert sorted(queue.runs()) == sorted(f"{n}:{ends[n % 3]}" for n in range(150))
