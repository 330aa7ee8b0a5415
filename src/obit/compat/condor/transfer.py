"""The steps that bring a job's files to its scratch folder, and its results back."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from obit.compat.condor.proc import OUTPUT_TRANSFER_FAILED, Proc, hold_facts
from obit.compat.jobs import EnclosingJob
from obit.formats.htcondor.commands import parse_boolean, parse_remaps
from obit.keeper.protocol import AddNote, ChooseNext
from obit.model.stop import NextAction
from obit.wire import codec

_PATIENCE = 60  # of a silent server


def main() -> None:
    job = EnclosingJob()
    transfer = Transfer(Proc(job.spec, job.assignment.id, job.folder), job.private_folder or "")
    inward = sys.argv[1] == "in"
    if inward:
        troubles = list(transfer.bring(sys.argv[2:], again=job.assignment.attempt > 1))
    else:
        troubles = list(transfer.take_back(os.environ))
    if not troubles:
        return
    message = f"Transfer {sys.argv[1]}put files failure: {'; '.join(troubles[:5])}"
    if inward or os.environ["OBIT_STATE"] == "stopped":
        job.keeper.request(AddNote(message=message))
    else:
        facts = hold_facts(message, OUTPUT_TRANSFER_FAILED)
        job.keeper.request(ChooseNext(then=NextAction.HOLD, message=message, details=facts))
    sys.exit(1)


class Transfer:
    """Its two methods go on past a file that fails, and yield what went wrong."""

    def __init__(self, proc: Proc, private_folder: str) -> None:
        self._proc = proc
        self._scratch = f"{private_folder}/scratch"
        self._manifest = f"{private_folder}/transferred"
        self._relative = parse_boolean(proc.transfer.get("preserve_relative_paths", "false"))
        self._when = proc.transfer.get("when_to_transfer_output", "ON_EXIT").upper()
        self._remaps = parse_remaps(proc.transfer.get("transfer_output_remaps", ""))

    def bring(self, programs: list[str], again: bool) -> Iterator[str]:
        for name in (*programs, *self._proc.listed("transfer_input_files")):
            try:
                if "://" in name:
                    _download(name, self._scratch)
                else:
                    target = os.path.join(self._scratch, self._place(name))
                    _copy(os.path.join(self._proc.folder, name), target)
                    if name in programs:
                        os.chmod(target, 0o755)
            except (OSError, ValueError) as error:  # ValueError is a URL that cannot be read
                yield f"{name}: {getattr(error, 'strerror', None) or error}"
        with open(self._manifest, "w") as file:
            file.write(codec.dumps(self._files()))
        if again and self._when == "ON_EXIT_OR_EVICT":
            for name in self._proc.listed("transfer_output_files"):
                if not name.endswith("/") and os.path.exists(saved := self._destination(name)):
                    _copy(saved, os.path.join(self._scratch, name))

    def take_back(self, ending: Mapping[str, str]) -> Iterator[str]:
        success = str(self._proc.spec.foreign.get("success_exit_code", 0))
        if (
            ending["OBIT_REASON"] == "launch-failed"
            or not os.path.exists(self._manifest)
            or (ending["OBIT_STATE"] == "stopped" and self._when != "ON_EXIT_OR_EVICT")
            or (self._when == "ON_SUCCESS" and ending["OBIT_EXIT_STATUS"] != success)
        ):
            return
        names = self._proc.listed("transfer_output_files")
        if "transfer_output_files" not in self._proc.transfer:
            with open(self._manifest) as file:
                brought = codec.loads(file.read())
            names = [name for name, mark in self._files().items() if brought.get(name) != mark]
        for name in names:
            try:
                _copy(os.path.join(self._scratch, name), self._destination(name))
            except OSError as error:
                yield f"{name}: {error.strerror or error}"

    def _files(self) -> dict[str, list[int]]:
        """Those at the top of the scratch folder, with numbers that change when they do."""
        with os.scandir(self._scratch) as entries:
            found = {entry.name: entry.stat() for entry in entries if entry.is_file()}
        return {name: [file.st_mtime_ns, file.st_size] for name, file in found.items()}

    def _place(self, name: str) -> str:
        """Where a file goes, within the folder at the other end. `dir/` is a folder's contents."""
        plain = os.path.normpath(name)
        if self._relative and not os.path.isabs(plain) and plain.split("/")[0] != "..":
            return plain
        return "" if name.endswith("/") else os.path.basename(plain)

    def _destination(self, name: str) -> str:
        place = self._place(name)
        new = self._remaps.get(name) or self._remaps.get(place, place)
        transfer = self._proc.transfer
        folder = transfer.get("output_destination") or transfer.get("output_directory")
        if folder and new == place:
            new = os.path.join(folder, place)
        if "://" in new.removeprefix("file://"):
            raise OSError(f"{new} is not on this machine")
        return os.path.join(self._proc.folder, new.removeprefix("file://"))


def _copy(source: str, target: str) -> None:
    if os.path.isdir(source):
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        os.stat(source)  # so that no folder is made for a file that is missing
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copy2(source, target)


def _download(url: str, folder: str) -> None:
    name = os.path.basename(unquote(urlsplit(url).path)) or "index.html"
    with urlopen(url, timeout=_PATIENCE) as source, open(f"{folder}/{name}", "wb") as target:
        shutil.copyfileobj(source, target)
