"""The companion of a job that has policies or an event log.

A keeper runs it beside each attempt. The queue runs it, with a folder of notices, while any such
job waits.
"""

import os
import sys

from obit.compat.condor.attempt import follow
from obit.compat.condor.waiting import apply_policies


def main() -> None:
    if len(sys.argv) > 1:
        apply_policies(sys.argv[1])
    else:
        follow()
    sys.stderr.flush()
    os._exit(0)
