"""Job files of every dialect, read into JobSpecs. Reading a file runs nothing that it names."""

from importlib import import_module

from obit.formats.detect import detect
from obit.formats.source import JobFile, Source, read_source

__all__ = ["JobFile", "Source", "read_job_file", "read_source"]


def read_job_file(path: str, enforce: bool = False) -> JobFile:
    """Read a job file, or standard input for "-". Raises BadInput with file, place and cause.

    The memory and disk of a file written for another system are requests. With `enforce` they
    are limits too.
    """
    source = read_source(path)
    job_file: JobFile = import_module(f"obit.formats.{detect(source)}").read(source)
    return job_file.enforced() if enforce else job_file
