"""Very short tasks, which a keeper takes one after another, each run with settings of their own."""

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


def test_failed_tasks_are_rerun_with_a_new_setting_among_those_that_wait(queue):
    id = queue.shell(
        "[ $((OBIT_ARRAY_INDEX % 7))$OBIT_ATTEMPT != 31 ]", "--hold", "--array", "1-120"
    )
    first = [f"{id}.{index}" for index in SOME]
    queue.do("release", *first)
    queue.client.wait(ids=first)
    queue.do("pause")
    queue.do("rerun", id, "--failed", "--grace", "9")
    queue.do("release", id)
    queue.do("pause", "--resume")
    queue.do("wait", id)
    expected = [(2, 9) if index in SOME else (1, 30) for index in range(1, 121)]
    assert [(row["attempt"], row["grace"]) for row in queue.ls()] == expected


def test_tasks_of_an_array_continue_and_are_retried_among_the_others(queue):
    script = (
        "echo $OBIT_ARRAY_INDEX/$OBIT_ATTEMPT >> runs; case $OBIT_ARRAY_INDEX/$OBIT_ATTEMPT in"
        " [5-8]0/1) sleep 60;; *5/1) exit 1;; esac"
    )
    options = ("--continues", "1", "--retries", "1", "--time", "1.5", "--cpus", "0.5")
    id = queue.shell(script, "--array", "1-200", "--hold", *options)
    long = [f"{id}.{index}" for index in (50, 60, 70, 80)]
    queue.client.release(ids=long)
    queue.reaches(long[-1], "running")
    queue.client.pause()
    for task in long:
        queue.reaches(task, "queued")
    queue.do("release", id)
    queue.do("pause", "--resume")
    queue.do("wait", id)
    again = [f"{n}/2" for n in range(1, 201) if f"{id}.{n}" in long or n % 10 == 5]
    assert sorted(queue.runs()) == sorted([*(f"{n}/1" for n in range(1, 201)), *again])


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
