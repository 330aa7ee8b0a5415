"""Scripts with #PBS directives, for TORQUE and for PBS Professional."""

from obit.formats.pbs.job import GRAMMAR, obit_id, read, read_command

__all__ = ["GRAMMAR", "obit_id", "read", "read_command"]
