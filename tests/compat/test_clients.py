"""Programs that were written for the real systems, unmodified, through the shims."""

import sys

import pytest

from harness import until

DASK = """
import sys
import dask_jobqueue
from distributed import Client

options = dict(cores=1, memory="1GB", processes=1, nanny=False, log_directory="logs")
options |= dict(scheduler_options={"host": "127.0.0.1", "dashboard_address": None})
options |= dict(worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"])
options |= dict(disk="1GB") if sys.argv[1] == "HTCondorCluster" else dict(walltime="00:02:00")
with getattr(dask_jobqueue, sys.argv[1])(**options) as cluster, Client(cluster) as client:
    cluster.scale(jobs=1)
    print(*client.submit(eval, "6 * 7, __import__('os').environ['OBIT_JOB_ID']").result(50))
"""
SUBMITIT = """
import operator, time
import submitit

executor = submitit.SlurmExecutor("logs")
executor.update_parameters(time=5)
print([job.result() for job in executor.map_array(operator.mul, [2, 6], [3, 7])])
job = executor.submit(time.sleep, 60)
while job.get_info(mode="force").get("State") != "RUNNING":
    time.sleep(0.1)
job.cancel()
print(job.job_id)
"""
REQUEUED = """
import os, pathlib, time
import submitit

class Work(submitit.helpers.Checkpointable):
    def __call__(self):
        if "SLURM_RESTART_COUNT" not in os.environ:
            pathlib.Path("working").touch()
            time.sleep(60)
        return os.environ["SLURM_RESTART_COUNT"]

executor = submitit.SlurmExecutor("logs")
executor.update_parameters(time=5)
job = executor.submit(Work())
while not os.path.exists("working"):
    time.sleep(0.05)
job._interrupt(timeout=True)
print(job.result())
"""


@pytest.mark.parametrize(("cluster", "id"), [("PBSCluster", "1"), ("HTCondorCluster", "1.0")])
def test_dask_jobqueue_starts_a_worker_and_cancels_it(site, cluster, id):
    assert site.do(f"{sys.executable} {site.write('client.py', DASK)} {cluster}") == f"42 {id}"
    assert site.ending("1").reason in ("stop-requested", "exited")


def test_submitit_submits_polls_and_cancels(site):
    site.configure(2, "[defaults]\ngrace = 1\n")
    assert site.do(f"{sys.executable} {site.write('client.py', SUBMITIT)}") == "[6, 42]\n2"
    until(lambda: "CANCELLED" in site.do("sacct -j 2"), "the cancellation")


def test_submitit_checkpoints_and_requeues(site):
    assert site.do(f"{sys.executable} {site.write('client.py', REQUEUED)}") == "1"
