"""Job files of every dialect, read into JobSpecs."""

from importlib import import_module

from obit.formats.detect import detect
from obit.formats.source import JobFile, Source, Topic, read_source

__all__ = ["JobFile", "Source", "Topic", "read_job_file", "read_source"]


def read_job_file(path: str, enforce: bool = False, run_commands: bool = False) -> JobFile:
    """Read a job file, or standard input for "-". Raises BadInput with file, place and cause.

    The memory and disk of a file written for another system are requests. With `enforce` they
    are limits too. An HTCondor file can take its text or its items from a command's output; such
    a command is run only with `run_commands`, and otherwise earns a warning.
    """
    source = read_source(path).replace(run_commands=run_commands)
    job_file: JobFile = import_module(f"obit.formats.{detect(source)}").read(source)
    job_file = job_file.with_few_warnings()
    return job_file.enforced() if enforce else job_file
