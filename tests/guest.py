"""A Debian with systemd, in QEMU's software emulation, with the checkout's obit installed in it.

Its network is closed but for one loopback port of the host's, which leads to its sshd.
"""

import contextlib
import hashlib
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import ROOT, until

USER = "user"
PACKAGES = (
    *("systemd-sysv", "udev", "dbus-user-session", "libpam-systemd", "polkitd", "procps"),
    *("openssh-server", "python3-venv", "linux-image-cloud-amd64"),
)
SET_UP = f"""
useradd --create-home --shell /bin/bash {USER}
echo 'AuthorizedKeysFile /etc/ssh/tests.pub' >/etc/ssh/sshd_config.d/tests.conf
printf '[Match]\\nName=e*\\n[Network]\\nAddress=10.0.2.15/24\\n' >/etc/systemd/network/lan.network
systemctl enable systemd-networkd
systemctl mask systemd-networkd-wait-online apt-daily.timer apt-daily-upgrade.timer
python3 -m venv --without-pip /opt/obit
printf '#!/opt/obit/bin/python\\nfrom obit.__main__ import main\\nmain()\\n' >/opt/obit/bin/obit
chmod +x /opt/obit/bin/obit
ln -s /opt/obit/bin/obit /usr/local/bin/obit
"""
LIFETIME = "3600"


class Machine(NamedTuple):
    """What a guest has besides the above. By default, its release of Debian is the host's."""

    release: str = ""
    packages: tuple[str, ...] = ()
    set_up: str = ""
    qemu: tuple[str, ...] = ("-smp", "2")


PLAIN = Machine()


def can_be_built():
    tools = ("qemu-system-x86_64", "qemu-img", "mmdebstrap", "ssh")
    return os.geteuid() == 0 and all(map(shutil.which, tools))


def run(*argv, **options):
    return subprocess.run(list(map(str, argv)), check=True, **options)


def image(machine):
    """The folder with the disk, the kernel and the key. It is built once, and kept in the cache."""
    packages, set_up = PACKAGES + machine.packages, SET_UP + machine.set_up
    recipe = hashlib.sha256(f"{packages, set_up}{machine.release}".encode()).hexdigest()[:12]
    folder = Path.home() / ".cache" / f"obit-guest-{recipe}"
    if (folder / "disk").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    run("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", folder / "key")
    (folder / "set-up").write_text(set_up)
    ours = platform.freedesktop_os_release()["VERSION_CODENAME"]
    sources = Path("/etc/apt/sources.list.d/debian.sources").read_text()
    (folder / "debian.sources").write_text(sources.replace(ours, machine.release or ours))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        run(
            *("mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(packages)}"),
            f"--customize-hook=upload {folder}/key.pub /etc/ssh/tests.pub",
            f'--customize-hook=chroot "$1" sh -e <{folder}/set-up',
            *(machine.release, root, folder / "debian.sources"),
        )
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
        run("mkfs.ext4", "-q", "-d", root, folder / "unfinished", "3G", stdout=subprocess.DEVNULL)
    (folder / "unfinished").rename(folder / "disk")
    return folder


class Guest:
    """Its changes go to an overlay in `scratch`, so each guest starts as a new machine."""

    def __init__(self, scratch, machine=PLAIN):
        self.image, self.scratch, self.qemu = image(machine), Path(scratch), None
        self._machine = machine
        overlay = ("-f", "qcow2", "-F", "raw", "-b", self.image / "disk", self.scratch / "disk")
        run("qemu-img", "create", "-q", *overlay)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            self._start_qemu()
            undo.callback(self.cut_power)
            self._install_obit()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        self.cut_power()

    def power_on(self):
        self._start_qemu()
        self._await_boot()

    def cut_power(self):
        """timeout(1) passes SIGTERM on, and QEMU then exits without a word to the guest."""
        self.qemu.terminate()
        self.qemu.wait()

    def reboot(self):
        before = self._await_boot()
        self.ssh("systemctl reboot", user="root", check=False)
        self._await_boot(other_than=before)

    def ssh(self, script, user=USER, check=True, patience=120, **options):
        """Run a script in a login session of its own, which ends with it."""
        options = {"input": b"", "timeout": 240, **options}
        done = subprocess.run(self.login(script, user, patience), capture_output=True, **options)
        assert not (check and done.returncode), (done.stdout + done.stderr).decode()
        return done.stdout.decode().strip()

    def login(self, script, user=USER, patience=120):
        """`patience` is for the connection."""
        settings = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes")
        settings += (f"ConnectTimeout={patience}", "ServerAliveInterval=20", "LogLevel=ERROR")
        how = ["-F", "none", "-i", self.image / "key", "-p", str(self.port), "-l", user]
        return ["ssh", *how, *(f"-o{setting}" for setting in settings), "127.0.0.1", script]

    def _start_qemu(self):
        self.qemu = subprocess.Popen(
            [
                *("timeout", "--foreground", LIFETIME, "qemu-system-x86_64", "-accel", "tcg"),
                *(
                    "-cpu",
                    "max",
                    *self._machine.qemu,
                    "-m",
                    "1G",
                    "-nodefaults",
                    "-display",
                    "none",
                ),
                *("-serial", f"file:{self.scratch}/console"),
                *("-kernel", self.image / "vmlinuz", "-initrd", self.image / "initrd.img"),
                *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"),
                *("-drive", f"if=virtio,file={self.scratch}/disk"),
                *("-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
            ],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def _await_boot(self, other_than=""):
        """Returns the boot's id."""

        def booted():
            script = "systemctl is-system-running --wait -q; cat /proc/sys/kernel/random/boot_id"
            boot = self.ssh(script, user="root", check=False, patience=5)
            return boot != other_than and boot

        return until(booted, f"the guest to boot; see {self.scratch}/console", patience=400)

    def _install_obit(self):
        """Its bytecode is of use only if the guest's Python is of the host's version."""
        site = self.scratch / "site"
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", site, ROOT)
        archive = run("tar", "-C", site, "-c", ".", stdout=subprocess.PIPE).stdout
        self._await_boot()
        self.ssh("tar -C /opt/obit/lib/python3*/site-packages -x; sync", "root", input=archive)
