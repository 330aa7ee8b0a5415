"""Scripts with #PBS directives, for TORQUE and for PBS Professional."""

from obit.formats.pbs.job import GRAMMAR, read, read_command

__all__ = ["GRAMMAR", "read", "read_command"]
