"""The name by which keepers, those of earlier releases too, start the output helper."""

from obit.keeper.output.helper import main

__all__ = ["main"]
