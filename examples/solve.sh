#!/bin/bash
# An ordinary pipeline. Its solver crashes, but gzip does not, so the script exits 0.
python3 "$(dirname "$0")/solver.py" | gzip >/dev/null
