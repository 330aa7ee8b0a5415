"""The name by which daemons, of this release and of earlier ones, start the local zygote."""

from obit.queue.engine import engine_module


def main() -> None:
    engine_module("local", "zygote").main()
