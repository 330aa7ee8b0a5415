"""A real Slurm of two nodes, in network, pid and mount namespaces of its own.

Everything that it starts descends from the namespace's first process, and ends with it.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from obit.linux.cgroup import Cgroup, place

from harness import until

KILL_WAIT = 3
_PROGRAMS = ("slurmctld", "slurmd", "munged", "unshare", "nsenter", "ip")
_SEARCH = os.environ["PATH"] + ":/usr/sbin:/sbin"
# Reaps orphans until its input closes, which the death of whoever made the pool does too.
_INIT = """
import signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(flush=True)
sys.stdin.read()
"""
_SEND = """
import sys
from obit.linux import pidfd, procfs
targets = [procfs.read(int(pid)).identity for pid in sys.argv[2:]]
for number in sys.argv[1].split(","):
    for target in targets:
        pidfd.send(*target, int(number))
"""


def lacking(accounting=False, cgroups=False):
    """Why there can be no pool here, if that is so."""
    programs = (*_PROGRAMS, *(("slurmdbd", "mariadbd") if accounting else ()))
    if missing := [name for name in programs if not shutil.which(name, path=_SEARCH)]:
        return f"needs {', '.join(missing)}"
    if os.geteuid() != 0:
        return "needs root"
    # With v2, Slurm has systemd make its cgroup, so the machine tests have that.
    if cgroups and not os.access(place.own_folder("freezer") or "", os.W_OK):
        return "needs the freezer of cgroup v1"
    probe = subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"])
    return "needs namespaces" if probe.returncode else None


class Pool:
    def __init__(self, accounting=False, cgroups=False, **settings):
        self._cgroup = None
        self.folder = Path(tempfile.mkdtemp(prefix="obit-pool-"))  # short, for its sockets' sake
        self._unshare = subprocess.Popen(
            ["unshare", "--net", "--pid", "--fork", "--mount-proc", sys.executable, "-c", _INIT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._unshare.stdout.readline()
        pid = self._unshare.pid
        self._init = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        try:
            self._boot(accounting, settings | (self._track_by_cgroup() if cgroups else {}))
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._unshare.communicate()
        shutil.rmtree(self.folder)
        if self._cgroup:
            self._cgroup.remove()

    def command(self, *argv):
        """What runs `argv` in the pool, in the caller's folder."""
        enter = ["nsenter", f"--target={self._init}", "--net", "--pid", "--mount"]
        conf = f"SLURM_CONF={self.folder}/slurm.conf"
        return [*enter, f"--wd={os.getcwd()}", "env", conf, *map(str, argv)]

    def run(self, *argv, **options):
        options = {"stdin": subprocess.DEVNULL, "timeout": 100, **options}
        return subprocess.run(self.command(*argv), capture_output=True, text=True, **options)

    def do(self, *argv, **options):
        done = self.run(*argv, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def start(self, daemon, *arguments):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        program = shutil.which(daemon, path=_SEARCH)
        subprocess.run(self.command("setsid", "--fork", program, *arguments), check=True, **quiet)

    def start_controller(self):
        self.start("slurmctld", "-D")

    def pid_of(self, daemon):
        return int((self.folder / f"{daemon}.pid").read_text())

    def send(self, signals, *pids):
        """They are the pool's own numbers, so nothing outside it can be meant."""
        self.do(sys.executable, "-c", _SEND, ",".join(map(str, signals)), *pids)

    def kill(self, *pids):
        """None of them sees another die."""
        self.send([signal.SIGSTOP, signal.SIGKILL], *pids)

    def stop_controller(self):
        pid = self.pid_of("slurmctld")
        self.send([signal.SIGTERM], pid)
        until(lambda: self.run("test", "-d", f"/proc/{pid}").returncode, "the controller to end")

    def _track_by_cgroup(self):
        """Slurm takes a cgroup beneath this process's for the root of all."""
        self._cgroup = Cgroup(f"{place.own_folder('freezer')}/{self.folder.name}")
        mounted = self.folder / "cgroup/freezer"
        os.mkdir(self._cgroup.path)
        mounted.mkdir(parents=True)
        self.do("mount", "--bind", self._cgroup.path, mounted)
        self._write("cgroup.conf", f"CgroupPlugin=cgroup/v1\nCgroupMountpoint={mounted.parent}")
        return {"ProctrackType": "proctrack/cgroup"}

    def _boot(self, accounting, settings):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        ip = shutil.which("ip", path=_SEARCH)
        self.do(ip, "link", "set", "lo", "up")
        # With only 127.0.0.1, getaddrinfo takes the machine to have no IPv4.
        self.do(ip, "address", "add", "127.0.0.2/8", "dev", "lo")
        self._write("key", os.urandom(64).hex())
        files = ("key-file=key", "socket=munge", "pid-file=m.pid", "log-file=m.log", "seed-file=s")
        self.start(
            "munged", "-F", "--force", *("--" + f.replace("=", f"={folder}/") for f in files)
        )
        until((folder / "munge").exists, "munged")
        common = {"SlurmUser": "root", "AuthInfo": f"socket={folder}/munge"}
        conf = common | {
            "ClusterName": "tests",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "StateSaveLocation": folder / "state",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmctldLogFile": folder / "slurmctld.log",
            "SlurmdSpoolDir": folder / "%n",
            "SlurmdPidFile": folder / "%n.pid",
            "SlurmdLogFile": folder / "%n.log",
            "SlurmdParameters": "config_overrides",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "CANCEL",
            "MailProg": "/bin/true",
            "KillWait": KILL_WAIT,
            "ReturnToService": 2,
        }
        if accounting:
            conf |= self._start_accounting(common, host)
        lines = [f"{key}={value}" for key, value in (conf | settings).items()]
        node = f"NodeHostname={host} NodeAddr=127.0.0.1 CPUs=32 RealMemory=500000"
        lines += [f"NodeName=n{n} Port={6820 + n} {node}" for n in (1, 2)]
        lines += [
            "PartitionName=main Nodes=ALL Default=YES PriorityTier=2 PreemptMode=OFF",
            "PartitionName=cancels Nodes=ALL PreemptMode=CANCEL",
            "PartitionName=requeues Nodes=ALL PreemptMode=REQUEUE",
            "PartitionName=closed Nodes=ALL State=DOWN",
            "PartitionName=short Nodes=ALL MaxTime=1 PriorityTier=2 PreemptMode=OFF",
        ]
        self._write("slurm.conf", "\n".join(lines))
        self.start_controller()
        until(lambda: self._listens(6817), "the controller")
        for name in ("n1", "n2"):
            self.start("slurmd", "-D", "-N", name)
        idle = ("sinfo", "--noheader", "--partition=main", "--states=idle", "--format=%D")
        until(lambda: self.run(*idle).stdout.strip() == "2", "the nodes")
        if accounting:
            registered = ("sacctmgr", "--noheader", "show", "cluster", "format=ControlPort")
            until(lambda: "6817" in self.run(*registered).stdout, "the cluster to register")

    def _start_accounting(self, common, host):
        folder = self.folder
        (folder / "db").mkdir()
        files = (f"--datadir={folder}/db", f"--socket={folder}/db.socket", f"--tmpdir={folder}")
        access = ("--user=root", "--skip-grant-tables", "--bind-address=127.0.0.1")
        small = ("--innodb-log-file-size=8M", "--innodb-flush-method=nosync")
        self.start("mariadbd", "--no-defaults", *files, *access, *small)
        until(lambda: self._listens(3306), "the database")
        conf = common | {
            "DbdHost": host,
            "PidFile": folder / "slurmdbd.pid",
            "LogFile": folder / "slurmdbd.log",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "127.0.0.1",
        }
        self._write("slurmdbd.conf", "\n".join(f"{key}={value}" for key, value in conf.items()))
        self.start("slurmdbd", "-D")
        until(lambda: self._listens(6819), "slurmdbd")
        return {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePass": folder / "munge",
        }

    def _listens(self, port):
        return f":{port:04X} 00000000:0000 0A" in Path(f"/proc/{self._init}/net/tcp").read_text()

    def _write(self, name, text):
        (self.folder / name).touch(0o600)
        (self.folder / name).write_text(text + "\n")
