"""HTCondor submit files."""

from obit.formats.htcondor.submit import read

__all__ = ["read"]
