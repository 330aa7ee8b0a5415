"""Trains for some epochs of half a second, and takes a second to save if it is told to stop."""

import signal
import sys
import time

told = []
signal.signal(signal.SIGTERM, lambda number, _: told.append(number))
for epoch in range(1, int(sys.argv[1]) + 1 if sys.argv[1:] else 5):
    time.sleep(0.5)
    print(f"epoch {epoch}", flush=True)
    if told:
        time.sleep(1)
        print(f"saved a checkpoint at epoch {epoch}")
        break
