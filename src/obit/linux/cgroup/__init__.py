"""A cgroup for one job, beneath the one that obit is in, in either version of cgroups."""

from obit.linux.cgroup.base import Cgroup
from obit.linux.cgroup.choose import create, describe, of_slurm_step, reopen

__all__ = ["Cgroup", "create", "describe", "of_slurm_step", "reopen"]
