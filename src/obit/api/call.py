"""The program of a job that `obit.Executor` submits: it makes one call, and stores its outcome."""

import os
import pickle
import sys
import traceback
from pathlib import Path

import cloudpickle

CALL, OUTCOME = "call", "outcome"


def main() -> None:
    folder = Path(sys.argv[1])
    (folder / OUTCOME).unlink(missing_ok=True)  # an earlier attempt's
    try:
        with open(folder / CALL, "rb") as file:
            sys.path[:] = pickle.load(file)  # the caller's, so that its modules are found
            function, arguments, keywords = pickle.load(file)
        _store(folder, cloudpickle.dumps((function(*arguments, **keywords), None)))
    except Exception as error:  # noqa: BLE001 - any exception is the caller's to see
        traceback.print_exc()
        _store(folder, cloudpickle.dumps((_portable(error), traceback.format_exc())))
        sys.exit(1)


def _portable(error: Exception) -> Exception:
    """The exception, or a stand-in for one that cannot be pickled and unpickled."""
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:  # noqa: BLE001 - pickling runs the exception's own code
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


def _store(folder: Path, data: bytes) -> None:
    (folder / "draft").write_bytes(data)
    os.replace(folder / "draft", folder / OUTCOME)


if __name__ == "__main__":
    main()
