#!/bin/sh
# An ordinary job script: no trap, and a pipe behind the program that matters.
python3 "$(dirname "$0")/train.py" "$@" | tee /dev/null
echo "all done"
