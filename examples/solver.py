"""Prints a few results, and then reads a null pointer."""

import ctypes
import time

for step in range(3):
    print("residual", 10.0**-step)
    time.sleep(0.1)
ctypes.string_at(0)
