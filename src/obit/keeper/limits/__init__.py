"""Measures a job, and says when it has reached a limit."""

from obit.keeper.limits.limits import Limits

__all__ = ["Limits"]
