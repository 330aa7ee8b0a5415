"""GPUs, through the `obit` command and a stand-in for nvidia-smi."""

import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import nvidia
import pytest
from nvidia import context, uuid

from obit.linux.login import user

from harness import OBIT, obit, until

SHOW = 'echo "[$CUDA_VISIBLE_DEVICES]"; '


@pytest.fixture
def machine(queue, monkeypatch):
    queue.configure("cpus = 8\n")
    return nvidia.Machine(monkeypatch)


def submit(*options, script=SHOW, **variables):
    return obit("submit", *options, "--", "sh", "-c", script, env=os.environ | variables)


def output(queue, id):
    assert queue.ending(id.strip())["state"] == "succeeded"
    return queue.do("logs", id.strip()).strip()


def waits(queue, id, words):
    until(lambda: words in (queue.row(id)["waiting"] or ""), f"job {id} to wait with {words!r}")


def test_the_submitters_choice_bounds_its_job_and_not_the_queue(queue, machine):
    bounded = submit("--gpus", "1", "--hold", CUDA_VISIBLE_DEVICES="2").stdout  # starts the daemon
    assert output(queue, submit("--gpus", "3").stdout) == "[0,1,2]"
    by_uuid = submit("--gpus", "2", CUDA_VISIBLE_DEVICES=f"{uuid(2)[:9]}, 1,-1,0")
    assert output(queue, by_uuid.stdout) == "[1,2]"
    own = queue.spec("sh", "-c", SHOW, gpus=1, env={"CUDA_VISIBLE_DEVICES": "1"})
    assert output(queue, *queue.client.submit([own])) == "[1]"
    assert "CUDA_VISIBLE_DEVICES=2 leaves it 1" in queue.refusal("update", "1", "--gpus", "2")
    queue.do("release", "1")
    assert output(queue, bounded) == "[2]"


def test_a_bounded_job_waits_for_its_own_card_across_daemons(queue, machine):
    machine.set(contexts=[context(1, os.getpid())])
    id = submit("--gpus", "1", CUDA_VISIBLE_DEVICES="1").stdout.strip()
    queue.kill(queue.daemon())
    waits(queue, id, "outside the queue")
    assert queue.client.status()["gpus"][1]["users"] == [user()]
    machine.set(contexts=[])
    assert output(queue, id) == "[1]"


def test_a_choice_that_cannot_be_honoured_is_never_dropped_in_silence(queue, machine):
    until(lambda: queue.client.request("status")["gpus"])
    for value in ("", "7", "junk"):
        refused = submit("--gpus", "0.5", CUDA_VISIBLE_DEVICES=value)
        assert refused.returncode == 125
        assert f"CUDA_VISIBLE_DEVICES={value} leaves it 0" in refused.stderr
    warned = submit(CUDA_VISIBLE_DEVICES="1")
    assert "despite CUDA_VISIBLE_DEVICES=1; add --gpus 1" in warned.stderr
    assert output(queue, warned.stdout) == "[]"
    assert "despite CUDA_VISIBLE_DEVICES=1" in queue.do("why", warned.stdout.strip())
    assert submit(CUDA_VISIBLE_DEVICES="").stderr == ""


def test_what_obit_set_does_not_bound_a_job_that_a_job_submits(queue, machine):
    inner = shlex.join([OBIT, "submit", "--gpus", "3", "--", "sh", "-c", SHOW]) + " 2>warning"
    for gpus in ("0", "1"):
        assert output(queue, output(queue, queue.shell(inner, "--gpus", gpus))) == "[0,1,2]"


def test_amds_variables_bound_a_job_and_are_set_for_it(queue):
    queue.configure("gpus = 4\n")
    script = 'echo "$HIP_VISIBLE_DEVICES/$GPU_DEVICE_ORDINAL/${ROCR_VISIBLE_DEVICES-unset}"'
    chosen = {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}
    assert output(queue, submit("--gpus", "1", script=script, **chosen).stdout) == "3/3/unset"
    assert output(queue, submit(script=script, **chosen).stdout) == "//"


def test_mig_instances_go_by_uuid_and_are_busy_one_by_one(queue, machine):
    machine.set(cards=[0, 3], contexts=[context(1, os.getpid(), instance=0)])
    queue.configure("cpus = 8\ngpus = [1]\n")
    first = queue.gated("first", "--gpus", "1", before=SHOW)
    queue.started("first")
    assert queue.do("logs", first) == f"[{uuid(1, 1)}]\n"
    second = submit("--gpus", "1", CUDA_VISIBLE_DEVICES="1").stdout.strip()
    assert output(queue, second) == f"[{uuid(1, 2)}]"
    report = queue.why(second)
    assert (report["devices"], report["device_uuids"]) == ([202], [uuid(1, 2)])
    assert [gpu["memory"] for gpu in queue.client.status()["gpus"]] == [19968 << 20] * 3


def test_a_failing_nvidia_smi_is_shown_and_retried_and_holds_up_only_gpu_jobs(queue, machine):
    machine.set(fault="down")
    late = submit("--gpus", "1")
    assert "nvidia-smi" in late.stderr
    waits(queue, "1", nvidia.NO_DRIVER)
    for command in (["doctor"], ["daemon", "status"], ["ls"]):
        assert nvidia.NO_DRIVER in queue.do(*command)
    assert queue.ending(queue.shell("true"))["state"] == "succeeded"
    machine.set(fault=None)
    assert output(queue, "1") == "[0]"
    machine.set(fault="down")
    until(lambda: queue.client.status()["gpu_problem"])
    waits(queue, queue.shell(SHOW, "--gpus", "1"), "unknown")
    queue.configure('gpu_busy_above = "never"\n')
    assert output(queue, "3") == "[0]"


def test_a_hung_nvidia_smi_holds_up_no_other_job_and_doctor_names_it(queue, machine):
    machine.set(fault="hung")
    assert "nvidia-smi gave no answer" in queue.do("doctor")
    queue.configure("cpus = 1\n")
    first = queue.shell(SHOW, "--gpus", "1")
    assert output(queue, queue.shell(SHOW)) == "[]"
    assert "nvidia-smi has given no answer yet" in queue.do("doctor")
    machine.set(fault=None)
    assert output(queue, first) == "[0]"
    machine.set(fault="hung")
    until(lambda: queue.client.status()["gpu_problem"])
    second = queue.shell(SHOW, "--gpus", "1")
    assert output(queue, queue.shell(SHOW)) == "[]"
    waits(queue, second, "no answer yet")
    machine.set(fault=None)
    assert output(queue, second) == "[0]"


def test_a_share_is_handed_on_once_the_ended_job_has_left_and_its_peak_is_kept(queue, machine):
    machine.set(cards=[0])
    bare = "env -i setsid sh -c 'sleep 60 & echo $! > orphan'; "
    first = queue.gated("first", "--gpus", "0.5", before=bare)
    leader, orphan = queue.started("first")[0], int(Path("orphan").read_text())
    machine.set(contexts=[context(0, leader, 1024), context(0, orphan, 2048)], busy=90)
    until(lambda: queue.client.report(first).usage.peak_gpu_memory == 3 << 30)
    machine.set(contexts=[context(0, orphan, 100)])
    queue.do("daemon", "stop")
    queue.gated("second", "--gpus", "0.5")
    queue.started("second")
    assert "on GPU 0" in queue.do("ls")
    assert f"90%, 100 MiB of 80 GiB; job {first}; job 2" in queue.do("daemon", "status")
    third = queue.shell(SHOW, "--gpus", "0.5")
    queue.open("first")
    waits(queue, third, "to leave the GPU")
    machine.set(contexts=[])
    assert output(queue, third) == "[0]"
    told = queue.do("why", first)
    assert f"0 ({uuid(0)})" in told and "at most 3 GiB of GPU memory" in told


def test_in_a_pool_a_job_keeps_to_its_cards_and_its_lease_lasts_until_it_has_left(queue, machine):
    Path("pool.toml").write_text("cpus = 8\ngpus = 3\n")
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        words = [OBIT, "pool", "serve", "--socket", f"{folder}/socket", "--config", "pool.toml"]
        arbiter = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        try:
            arbiter.stderr.readline()
            queue.configure(f'pool = "{folder}/socket"\n')
            first = queue.gated("first", "--gpus", "3")
            machine.set(contexts=[context(2, queue.started("first")[0], 100)])
            until(lambda: queue.client.report(first).usage.peak_gpu_memory)
            second = submit("--gpus", "1", CUDA_VISIBLE_DEVICES=uuid(2)).stdout.strip()
            queue.open("first")
            queue.do("wait", first)
            leases = json.loads(queue.do("pool", "status", "--json"))["leases"]
            assert [lease["id"] for lease in leases] == [first]
            machine.set(contexts=[])
            assert output(queue, second) == "[2]"
        finally:
            queue.configure("")
            arbiter.terminate()
            arbiter.communicate()
