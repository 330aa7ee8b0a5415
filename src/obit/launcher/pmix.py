"""Serves PMIx, by which Open MPI's ranks find each other, through PMIx's own library.

All the ranks are on this machine, so the library needs nothing of its host but their number. The
constants are those of pmix_common.h, which the PMIx standard's ABI fixes.
"""

import ctypes
import os
import signal
from collections.abc import Iterator, Sequence

from obit.keeper.context import make_private_folder, remove_private_folder
from obit.model.errors import ObitError

LIBRARY, _OPEN_MPI = "libpmix.so.2", b"libmpi.so.40"
_SUCCESS = (0, -157)  # the second is "done at once"
_STRING, _UINT32, _RANK, _REGEX = 3, 14, 40, 49
_INFO_SIZE = 552
_HEAD = 1 << 20  # of a program, within which it names the libraries that it needs
_INTERPRETERS = ("python", "julia", "R", "perl", "sh", "bash", "dash", "zsh", "env")
# Open MPI 4 would otherwise take a rank that its own mpirun did not start for a world of one.
_FOR_OPEN_MPI = {"OMPI_MCA_ess": "pmi", "OMPI_MCA_schizo": "ompi"}
# MPICH 5 aborts if it is offered both PMI and PMIx, and is not told which to take.
_FOR_MPICH = {"MPIR_CVAR_PMI_VERSION": os.environ.get("MPIR_CVAR_PMI_VERSION", "1")}


class _Process(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", ctypes.c_uint32))


def library_for(program: str | None, search: str) -> str | None:
    """The PMIx library to load, if the program may turn out to use Open MPI.

    A script or an interpreter may, wherever Open MPI is installed. `search` is the ranks' PATH.
    """
    try:
        with open(program or "", "rb") as file:
            head = file.read(_HEAD)
    except OSError:  # the keeper will say what is wrong with it
        return None
    folder, name = os.path.split(program or "")
    folders = (f for f in (folder, *search.split(":")) if os.path.exists(f"{f}/ompi_info"))
    home = next(folders, None)
    runs_others = head.startswith(b"#!") or name.rstrip("0123456789.") in _INTERPRETERS
    if _OPEN_MPI not in head and not (home and runs_others):
        return None
    # A wheel, conda or a site's build has its own copy.
    own = (f"{home}/../lib/{place}{LIBRARY}" for place in ("openmpi/", "") if home)
    return next(filter(os.path.exists, own), LIBRARY)


class PmixServer:
    def __init__(self, library: str, size: int) -> None:
        """Raises ObitError."""
        self._namespace = f"obit.{os.getpid()}".encode()
        self._kept: list[object] = []  # what the library's pointers lead to
        try:
            self._pmix = ctypes.CDLL(library, os.RTLD_GLOBAL)
            self._load = self._pmix.PMIx_Info_load
        except (OSError, AttributeError) as error:
            raise ObitError(f"PMIx 4.2 or later cannot be loaded: {error}") from None
        self._folder = make_private_folder()
        # Its threads must leave every signal to the launcher's loop.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._start(size)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def environment(self, rank: int) -> dict[str, str | None]:
        """Register a rank, and return the variables that lead it to the server."""
        process = ctypes.byref(_Process(self._namespace, rank))
        self._call("server_register_client", process, os.getuid(), os.getgid(), None, None, None)
        found = ctypes.POINTER(ctypes.c_char_p)()
        self._call("server_setup_fork", process, ctypes.byref(found))
        variables = (os.fsdecode(entry).partition("=")[::2] for entry in _until_null(found))
        return {
            **dict(variables),
            **_FOR_OPEN_MPI,
            **_FOR_MPICH,
            "OMPI_MCA_orte_tmpdir_base": self._folder,
        }

    def close(self) -> None:
        remove_private_folder(self._folder)

    def _start(self, size: int) -> None:
        callbacks = (ctypes.c_void_p * 64)()  # none is needed
        self._kept.append(callbacks)
        folder = os.fsencode(self._folder)
        settings = [(b"pmix.srvr.tmpdir", folder, _STRING), (b"pmix.sys.tmpdir", folder, _STRING)]
        self._call("server_init", callbacks, *self._infos(settings))
        ranks = ",".join(map(str, range(size))).encode()
        nodes, places = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("generate_regex", os.fsencode(os.uname().nodename), ctypes.byref(nodes))
        self._call("generate_ppn", ranks, ctypes.byref(places))
        count, zero = ctypes.byref(ctypes.c_uint32(size)), ctypes.byref(ctypes.c_uint32(0))
        sizes = (b"pmix.job.size", b"pmix.univ.size", b"pmix.max.size", b"pmix.local.size")
        facts: list[tuple[bytes, object, int]] = [
            *((key, count, _UINT32) for key in sizes),
            (b"pmix.jobid", self._namespace, _STRING),
            (b"pmix.lpeers", ranks, _STRING),
            (b"pmix.lldr", zero, _RANK),
            (b"pmix.tmpdir", folder, _STRING),
            (b"pmix.nsdir", folder, _STRING),
            (b"pmix.nmap", nodes, _REGEX),
            (b"pmix.pmap", places, _REGEX),
        ]
        self._call("server_register_nspace", self._namespace, size, *self._infos(facts), None, None)

    def _infos(self, entries: Sequence[tuple[bytes, object, int]]) -> tuple[object, object]:
        """An array of pmix_info_t, and its length."""
        array = ctypes.create_string_buffer(_INFO_SIZE * len(entries))
        self._kept.append(array)
        for at, (key, value, kind) in enumerate(entries):
            self._load(ctypes.byref(array, at * _INFO_SIZE), key, value, ctypes.c_uint16(kind))
        return array, ctypes.c_size_t(len(entries))

    def _call(self, name: str, *arguments: object) -> None:
        if (status := getattr(self._pmix, f"PMIx_{name}")(*arguments)) not in _SUCCESS:
            raise ObitError(f"PMIx_{name} failed with status {status}")


def _until_null(strings: "ctypes._Pointer[ctypes.c_char_p]") -> Iterator[bytes]:
    for at in range(1 << 16) if strings else ():
        if not (entry := strings[at]):
            return
        yield entry
