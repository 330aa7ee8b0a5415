"""Real cgroups, made beneath the test's own, in whichever version this machine offers."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from obit.linux import cgroup
from obit.linux.cgroup import place as cgroup_place
from obit.linux.oom import OomWatch

from harness import PATIENCE, needs_root, until

MIB = 1 << 20
NOBODY = 65534
PRELUDE = """
import json, os, sys
from obit.linux import cgroup
from obit.linux.oom import OomWatch
def hog(procs_file=None):
    if not (pid := os.fork()):
        if procs_file:
            os.write(os.open(procs_file, os.O_WRONLY), b"0")
        b"x" * (200 << 20)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
def make():
    return cgroup.create("inner", memory=32 << 20, needs_memory=True, own_pids=[os.getpid()])
"""


def inside(group, code, *wrapper):
    """Python in the cgroup. It can wait on its standard input, which ends with the `with`."""
    join = ["sh", "-c", 'echo 0 > "$0" && exec "$@"', group.procs_file]
    command = [*join, *wrapper, sys.executable, "-uc", PRELUDE + code]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(group, expression, before="", wrapper=()):
    with inside(group, f"{before}\nprint(json.dumps({expression}))", *wrapper) as process:
        return json.loads(process.stdout.read())


def children(group):
    return [path.name for path in Path(group.path).iterdir() if path.is_dir()]


def test_the_hard_limit_kills_and_rings_the_alarm(make_cgroup):
    group = make_cgroup(32 * MIB)
    with select.epoll() as epoll:
        epoll.register(*group.alarm)
        assert (epoll.poll(0), group.oom_kills(), group.reached_limit()) == ([], 0, False)
        with inside(group, 'b"x" * (200 << 20)') as process:
            while not group.oom_kills():
                assert epoll.poll(PATIENCE)
        assert process.returncode == -signal.SIGKILL
        assert group.reached_limit()
        until(lambda: group.oom_kills() and not epoll.poll(0), "the alarm to clear")


def test_the_page_cache_neither_counts_nor_kills(make_cgroup):
    group = make_cgroup(64 * MIB)
    code = """
with open("big", "wb", buffering=0) as file:
    for _ in range(12):
        file.write(bytes(8 << 20))
        os.fsync(file.fileno())
kept = b"x" * (16 << 20)
print(); sys.stdin.read()
"""
    if subprocess.check_output(["stat", "-fc", "%T", "."]) == b"tmpfs\n":
        pytest.skip("files here are memory")
    with inside(group, code) as process:
        assert process.stdout.readline()
        until(lambda: 16 * MIB < group.memory() < 48 * MIB)
    assert (process.returncode, group.oom_kills()) == (0, 0)


def test_shared_memory_counts_and_the_peak_outlasts_it(make_cgroup):
    group = make_cgroup()
    code = """
fd = os.memfd_create("shared")
os.posix_fallocate(fd, 0, 64 << 20)
print(); sys.stdin.read()
"""
    with inside(group, code) as process:
        assert process.stdout.readline()
        until(lambda: group.memory() >= 64 * MIB)
    until(lambda: group.memory() < 16 * MIB)
    assert group.peak() is None or group.peak() >= 64 * MIB


def test_cpu_time_takes_in_processes_that_nobody_waited_for(make_cgroup):
    group = make_cgroup(needs_memory=False)
    code = """
import signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
if not os.fork():
    while time.process_time() < 0.3: pass
"""
    with inside(group, code) as process:
        process.stdout.read()
    assert group.cpu() >= 0.3


def test_kill_reaches_every_process(make_cgroup):
    group = make_cgroup(needs_memory=False)
    if not os.path.exists(f"{group.path}/cgroup.kill"):
        pytest.skip("this kernel has no cgroup.kill")
    with inside(group, "os.fork() or os.setsid(); sys.stdin.read()") as process:
        until(lambda: len(group.pids()) == 2)
        assert group.kill()
        assert process.wait() == -signal.SIGKILL
        until(lambda: not group.pids())


def test_a_cgroup_that_the_job_made_is_listed_counted_and_removed(make_cgroup):
    group = make_cgroup(128 * MIB)
    code = "print(hog(make().procs_file)); sys.stdin.read()"
    with inside(group, code) as process:
        assert process.stdout.readline() == "-9\n"
        assert group.pids() == [process.pid]
    assert group.oom_kills() >= 1
    assert not group.reached_limit()
    assert children(group)
    group.remove()
    assert not os.path.exists(group.path)
    group.remove()
    assert (group.pids(), group.memory(), group.peak(), group.cpu()) == ([], None, None, None)


def test_removal_leaves_obit_where_it_was(make_cgroup):
    group = make_cgroup()
    before = """
where = lambda: open("/proc/self/cgroup").read()
first, statuses = where(), []
for _ in range(2):
    inner = make()
    statuses.append(hog(inner.procs_file))
    inner.remove()
"""
    assert answer(group, "[statuses, where() == first]", before) == [[-9, -9], True]
    assert children(group) == []


def test_other_processes_are_never_moved_aside(make_cgroup):
    group = make_cgroup()
    with inside(group, "print(); sys.stdin.read()") as bystander:
        bystander.stdout.readline()
        made = answer(group, "inner is not None", "inner = make(); inner and inner.remove()")
        assert made == (group.version == 1)
        assert Path(group.procs_file).read_text().split() == [str(bystander.pid)]
    assert children(group) == []


@needs_root
def test_a_user_gets_a_cgroup_only_where_it_is_delegated(make_cgroup):
    group = make_cgroup()
    become = f"os.setgid({NOBODY}); os.setuid({NOBODY})"
    refused, (works, why) = answer(group, "[make(), cgroup.describe()]", become)
    assert (refused, works) == (None, False)
    assert why == f"cannot write to {group.path}: Permission denied"
    for name in ("", "cgroup.procs", "cgroup.subtree_control", "tasks"):
        if os.path.exists(path := f"{group.path}/{name}"):
            os.chown(path, NOBODY, NOBODY)
    expression = "[hog(inner.procs_file), inner.oom_kills() > 0, inner.remove()]"
    assert answer(group, expression, f"{become}; inner = make()") == [-9, True, None]
    assert children(group) == []


@needs_root
def test_in_a_cgroup_namespace_only_a_mount_that_shows_our_cgroup_is_used(make_cgroup):
    group = make_cgroup(128 * MIB)
    unshare = ["unshare", "--cgroup", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("namespaces cannot be made here")
    assert answer(group, "[make(), OomWatch().limit()]", wrapper=unshare) == [None, None]
    os.mkdir("odd place")
    kind = "cgroup2" if group.version == 2 else "cgroup -o memory"
    mounted = [*unshare, "sh", "-c", f'mount -t {kind} none "odd place" && exec "$@"', "sh"]
    before = "watch = OomWatch(); inner = make()"
    found = answer(group, "[watch.limit(), inner.path, hog(inner.procs_file)]", before, mounted)
    assert found[::2] == [128 * MIB, -9]
    assert os.path.basename(found[1]) in children(group)


def test_a_rescuer_reopens_only_a_cgroup_of_obits(make_cgroup, tmp_path):
    group = make_cgroup()
    with inside(group, "print(); sys.stdin.read()") as process:
        process.stdout.readline()
        assert cgroup.reopen(group.path).pids() == [process.pid]
    (tmp_path / "obit-plain").mkdir()
    (tmp_path / "obit-link").symlink_to(os.path.dirname(group.path))
    for path in (
        tmp_path / "obit-plain",
        tmp_path / "obit-link",
        f"{group.path}/..",
        "",
        "obit-\0",
    ):
        assert cgroup.reopen(str(path)) is None
    assert answer(group, f"cgroup.reopen({group.path!r})") is None
    cgroup.reopen(group.path).remove()
    assert cgroup.reopen(group.path) is None


def test_any_name_gives_a_cgroup_directly_beneath_ours(make_cgroup):
    sibling = make_cgroup()
    group = cgroup.create("../\n\udcff" * 99, memory=1 << 70, needs_memory=True, own_pids=[])
    try:
        assert os.path.dirname(group.path) == os.path.dirname(sibling.path)
        assert answer(group, "hog()") == 0
    finally:
        group.remove()


def test_the_doctor_names_the_version_and_leaves_nothing(make_cgroup):
    group = make_cgroup()
    text = f"cgroup v{group.version}, beneath {group.path}"
    assert answer(group, "cgroup.describe()") == [True, text]
    assert children(group) == []


def test_the_watch_counts_kills_under_the_tightest_outer_limit(make_cgroup):
    outer = make_cgroup(64 * MIB)
    if outer.version == 2:
        Path(outer.path, "memory.oom.group").write_text("0")
    os.mkdir(f"{outer.path}/container")
    outer.procs_file = f"{outer.path}/container/cgroup.procs"
    expression = "[watch.limit(), watch.kills(), hog(), watch.kills()]"
    assert answer(outer, expression, "watch = OomWatch()") == [64 * MIB, 0, -9, 1]


def test_without_cgroups_nothing_is_known_and_nothing_fails(monkeypatch):
    monkeypatch.setattr(cgroup_place, "read", lambda path: Path("missing").read_bytes())
    watch = OomWatch()
    assert (watch.kills(), watch.limit()) == (0, None)
    assert cgroup.create("job", memory=MIB, needs_memory=True, own_pids=[]) is None
    assert not cgroup.describe()[0]


@pytest.mark.parametrize(
    ("membership", "root", "expected"),
    [
        ("/docker/1/job", "/docker/1", "/job"),
        ("/docker/1", "/docker/1", ""),
        ("/", "/", ""),
        ("/docker/1job", "/docker/1", None),
        ("/", "/../..", None),
        ("/../mount", "/", None),
    ],
)
def test_our_folder_is_found_through_a_mounted_subtree(
    monkeypatch, tmp_path, membership, root, expected
):
    os.makedirs("mount/job")
    files = {
        "/proc/self/cgroup": f"4:cpu,memory:{membership}\n0::/\n",
        "/proc/self/mountinfo": f"9 1 0:3 {root} {tmp_path}/mount rw - cgroup  rw,cpu,memory\n",
    }
    monkeypatch.setattr(cgroup_place, "read", lambda path: files[path].encode())
    folder = None if expected is None else f"{tmp_path}/mount{expected}"
    assert cgroup_place.own_folder("memory") == folder
