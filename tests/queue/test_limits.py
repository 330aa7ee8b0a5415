"""A job has the resource limits of the shell that submitted it, or is told why not."""

import resource
import subprocess

from obit.linux import rlimits

from harness import OBIT


def shell(script):
    """`obit` is "$0"."""
    done = subprocess.run(["bash", "-ec", script, OBIT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_each_job_has_its_own_submitters_limits_even_when_rerun(queue):
    shell('ulimit -Ss 4096; ulimit -Sn 300; "$0" daemon start')
    show = "bash -c 'ulimit -Sa; ulimit -Ha'"
    shells = ["ulimit -Ss 8000; ulimit -n 200; ulimit -St 900", "ulimit -Ss 4096; ulimit -Sn 300"]
    for id, limits in enumerate(shells, 1):
        done = shell(f'{limits}; "$0" submit -- {show} >/dev/null; {show}')
        queue.do("wait", id)
        assert (queue.do("logs", id), done.stderr) == (done.stdout, "")
    queue.do("rerun", "1")
    queue.do("wait", "1")
    assert (queue.home / "logs/1.log").read_text().count("(seconds, -t) 900\n") == 2


def test_a_limit_above_the_daemons_hard_one_is_named_at_once_and_in_the_report(queue):
    shell('ulimit -n 200; "$0" daemon start')
    done = shell("""ulimit -Sn 400; "$0" submit -- sh -c 'ulimit -n'""")
    queue.do("wait", "1")
    assert queue.do("logs", "1") == "200\n"
    assert "ulimit -n 200, not 400" in done.stderr
    assert "ulimit -n 200, not 400" in queue.do("why", "1")


def test_limits_like_the_keepers_own_cost_no_fork_and_a_cluster_only_raises_them():
    assert rlimits.changes(rlimits.own() | {"OF_A_LATER_KERNEL": (1, 1)}) == ()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert rlimits.raises({"NOFILE": (soft - 1, soft - 1)}) == {}
    assert rlimits.raises({"NOFILE": (-1, -1)}) == {"NOFILE": (-1, hard)}
