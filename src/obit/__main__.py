"""The entry point of `obit` and of `python -m obit`."""

import gc
from importlib import import_module


def main() -> None:
    gc.disable()  # importing makes no garbage; it is turned on again once the command is loaded
    import_module("obit.cli.main").main()


if __name__ == "__main__":
    main()
