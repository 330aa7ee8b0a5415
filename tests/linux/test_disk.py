import os
import subprocess
import sys
from pathlib import Path

import pytest

from obit.linux.disk import folder_size

from harness import needs_root

MIB = 1 << 20


def du(path):
    return int(subprocess.run(["du", "-sxB1", path], capture_output=True).stdout.split()[0])


def fill(path, size=MIB):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.write(os.urandom(size))
        os.fsync(file.fileno())


def python(code, *wrapper):
    code = f"import os; from obit.linux.disk import folder_size\n{code}"
    return int(subprocess.check_output([*wrapper, sys.executable, "-c", code]))


def test_links_and_holes_add_nothing():
    fill("outside/big", 4 * MIB)
    fill("job/a/b/\udcff\n")
    os.link("job/a/b/\udcff\n", "job/again")
    os.symlink("../outside", "job/folder")
    os.symlink("../outside/big", "job/file")
    os.symlink("loop", "job/loop")
    os.mkfifo("job/fifo")
    with open("job/sparse", "wb") as sparse:
        sparse.truncate(1 << 30)
    assert MIB <= folder_size("job") == du("job") < 2 * MIB


def test_the_folder_itself_may_be_a_link():
    fill("job/file")
    os.symlink("job", "link")
    assert folder_size("link") == du("job")


def test_depth_is_limited_by_neither_paths_nor_descriptors(tmp_path):
    try:
        for _ in range(1200):
            os.makedirs("sibling/leaf")
            os.mkdir("deeper")
            os.chdir("deeper")
        fill("bottom")
        os.chdir(tmp_path)
        limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (10, 10))"
        assert python(f"{limit}; print(folder_size('.'))") == du(".") > MIB
    finally:
        subprocess.run(["rm", "-rf", tmp_path / "deeper"], check=True)


@pytest.mark.parametrize("change", ["mv {} moved", "mv {} moved; rm -r job/a", "rm -r {}"])
def test_a_folder_that_changes_under_the_walk_does_not_lead_it_astray(monkeypatch, change):
    fill("y/outside", 8 * MIB)
    fill("x/outside", 8 * MIB)
    for name in ("job/a/x", "job/a/y"):
        os.makedirs(f"{name}/inner/leaf")
    fill("job/b/c/file")
    fill("job/0/c/file")
    inner = {os.stat(f"{name}/inner").st_ino: name for name in ("job/a/x", "job/a/y")}
    scandir = os.scandir

    def meddling(fd):
        if name := inner.get(os.fstat(fd).st_ino):
            inner.clear()
            subprocess.run(change.format(name), shell=True, check=True)
        return scandir(fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", meddling)
        assert 2 * MIB <= folder_size("job") < 3 * MIB
    assert not inner


def test_what_cannot_be_read_is_left_out():
    for name in ("open", "private", "unsearchable"):
        fill(f"job/{name}/inner/file")
    os.chmod("job/private", 0)
    os.chmod("job/unsearchable", 0o444)
    size = python("os.chdir('job'); os.geteuid() or os.setuid(65534); print(folder_size('.'))")
    for name in ("private", "unsearchable"):
        os.chmod(f"job/{name}", 0o700)
    assert MIB <= size < 2 * MIB


@needs_root
def test_another_file_system_is_left_out():
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("namespaces cannot be made here")
    os.makedirs("job/other")
    script = 'mount -t tmpfs none job/other && head -c 1M /dev/zero > job/other/file && exec "$@"'
    assert python("print(folder_size('job'))", "unshare", "--mount", "sh", "-c", script, "sh") < MIB


def test_a_folder_that_cannot_be_listed_is_an_error():
    fill("file")
    with pytest.raises(FileNotFoundError):
        folder_size("missing")
    with pytest.raises(NotADirectoryError):
        folder_size("file")
