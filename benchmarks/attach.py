"""How long a key that is typed in `obit attach` takes to be echoed.

python benchmarks/attach.py
"""

import os
import statistics
import subprocess
import time

from measure import OBIT, private_queue, row

from obit.model.spec import command_job


def echo() -> None:
    with private_queue() as (client, env):
        (id,) = client.submit([command_job(["sh", "-c", "echo up; sleep 60"]).replace(tty=True)])
        master, slave = os.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        with subprocess.Popen(["setsid", "--ctty", OBIT, "attach", id], env=env, **streams):
            while b"up" not in os.read(master, 4096):
                pass
            times = []
            for _ in range(200):
                time.sleep(0.02)
                began = time.monotonic()
                os.write(master, b"x")
                while b"x" not in os.read(master, 4096):
                    pass
                times.append(time.monotonic() - began)
            os.write(master, b"\x1d")
    median = statistics.median(times)
    figure = f"{median * 1000:.2f} ms, {max(times) * 1000:.1f} at most"
    row("a key is echoed in", figure, median < 0.01, "10 ms")


if __name__ == "__main__":
    echo()
