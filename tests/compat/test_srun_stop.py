"""The tasks of the look-alike srun get the stop signal at once, and only they do."""

import sys
from pathlib import Path

import pytest

from harness import until, written

TASK = "trap 'sleep 0.5; echo $? >saved; exit' TERM; touch began; sleep 60 & wait"
DRIVER = """
import signal, subprocess
signal.signal(signal.SIGTERM, lambda *_: None)
subprocess.run("srun -n1 bash task.sh", shell=True)
"""


@pytest.mark.parametrize("scope", ["cascade", "tree"])
def test_a_task_saves_under_a_program_that_handles_the_signal_and_only_waits(site, scope):
    Path("task.sh").write_text(TASK)
    Path("driver.py").write_text(DRIVER)
    site.write("job.sh", f"#SBATCH -o out\n{sys.executable} driver.py\n")
    site.do(f"obit submit --grace 50 --hold-back 50 --scope {scope} --file job.sh")
    until(Path("began").exists)
    site.do("scancel 1")
    assert written("saved") == "0\n"
