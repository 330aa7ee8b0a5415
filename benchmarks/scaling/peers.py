"""How long other programs take over many copies of the job, two at a time, with its output kept."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile

from measure import timed

from scaling.run import COMMAND

_JOB = shlex.join(COMMAND)
_HYPERQUEUE = """
import sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client = cluster.client()
    for count in (1, int(sys.argv[1])):
        began, job = time.monotonic(), Job()
        for _ in range(count):
            job.program(sys.argv[2:])
        client.wait_for_jobs([client.submit(job)])
    print(time.monotonic() - began)
"""


def xargs(count: int) -> float:
    """All output goes to one file, since a file for each would take a shell for each."""
    with tempfile.TemporaryFile() as output:
        return timed("xargs", "-P2", "-I{}", *COMMAND, input=b"x\n" * count, stdout=output)


def has_spooler() -> bool:
    return bool(shutil.which("tsp"))


def spooler(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, "TS_SOCKET": f"{folder}/socket", "TMPDIR": folder}
        try:
            timed("tsp", "-S", "2", env=env)
            return timed(
                "sh", "-c", f"for i in $(seq {count}); do tsp {_JOB}; done; tsp -w", env=env
            )
        finally:
            timed("tsp", "-K", env=env, check=False)


def has_pueue() -> bool:
    return bool(shutil.which("pueued") and shutil.which("pueue"))


def pueue(count: int) -> float:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        homes = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR")
        env = {**os.environ, **dict.fromkeys(homes, folder)}
        with subprocess.Popen(["pueued"], env=env, stdout=subprocess.DEVNULL) as daemon:
            try:
                ready = "for i in $(seq 100); do pueue parallel 2 && exit; sleep 0.1; done; exit 1"
                timed("sh", "-c", ready, env=env, stderr=subprocess.DEVNULL)
                script = f"for i in $(seq {count}); do pueue add {_JOB}; done; pueue wait"
                return timed("sh", "-c", script, env=env)
            finally:
                daemon.terminate()


def _with_hyperqueue(code: str) -> list[str]:
    """It listens on TCP, so it gets a network of its own."""
    python = os.environ.get("HYPERQUEUE_PYTHON", sys.executable)
    private = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c"]
    prepare = 'ip link set lo up && hostname localhost && exec "$@"'
    return [*private, prepare, "sh", python, "-c", code]


def has_hyperqueue() -> bool:
    return not subprocess.run(_with_hyperqueue("import hyperqueue"), capture_output=True).returncode


def hyperqueue(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [*_with_hyperqueue(_HYPERQUEUE), str(count), *COMMAND]
        done = subprocess.run(words, cwd=folder, capture_output=True, check=True)
    return float(done.stdout.split()[-1])
