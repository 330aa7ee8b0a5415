"""A program beneath `srun wrapper.sh` gets its stop on Slurm 24.11, with cgroup v2."""

import json

import pytest

from guest import USER, Guest, Machine, can_be_built
from harness import ROOT

NODE = "NodeHostname=guest NodeAddr=127.0.0.1 CPUs=2 RealMemory=800"
CLUSTER = Machine(
    release="trixie",
    packages=("slurm-wlm", "munge"),
    set_up=f"""
echo guest >/etc/hostname
echo '127.0.0.1 localhost guest' >/etc/hosts
systemctl disable slurmctld slurmd
mkdir /var/spool/slurmctld /var/spool/n1 /var/spool/n2
echo ConstrainRAMSpace=yes >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<END
ClusterName=guest
SlurmctldHost=guest(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/%n
SlurmdPidFile=/run/%n.pid
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
NodeName=n1 Port=6821 {NODE}
NodeName=n2 Port=6822 {NODE}
PartitionName=main Nodes=ALL Default=YES State=UP
END
""",
    # Its clock counts instructions, so a busy host does not make Slurm seem slow to answer.
    qemu=("-smp", "1", "-icount", "shift=0"),
)
# Many sites hide other users' processes, slurmstepd among them.
START = f"""
set -e
/opt/obit/bin/python -m compileall -q /opt/obit/lib/python3*/site-packages/obit
loginctl enable-linger {USER}
slurmctld
for node in n1 n2; do systemd-run -q --unit $node -p Delegate=yes slurmd -D -N $node; done
until [ "$(sinfo -h -t idle -o %D)" = 2 ]; do sleep 1; done
mount -o remount,hidepid=2 /proc
"""
SLOW = 800

pytestmark = pytest.mark.timeout(2400)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not can_be_built():
        pytest.skip("needs root, QEMU and mmdebstrap")
    with Guest(tmp_path_factory.mktemp("cluster"), CLUSTER) as guest:
        guest.ssh(START, "root", timeout=SLOW)
        guest.ssh("cat >actor.py", input=(ROOT / "tests/actor.py").read_bytes())
        yield guest


def stopped(cluster, wrapper, actors, options, srun="srun"):
    """The job's report, and what happened to each actor."""
    script = f"""
        set -e; cd $(mktemp -d); touch events; export A="python3 -S $HOME/actor.py"
        cat >wrapper.sh; chmod +x wrapper.sh
        id=$(obit submit --engine slurm {options} -- {srun} ./wrapper.sh)
        until [ $(grep -c ready events) = {actors} ]; do sleep .5; done
        obit stop --wait $id >&2; obit why $id --json >report; cat events; echo; cat report
    """
    output = cluster.ssh(script, input=f"#!/bin/bash\n{wrapper}\n".encode(), timeout=SLOW)
    events, _, report = output.partition("\n\n")
    lives = {}
    for event in map(json.loads, events.splitlines()):
        lives.setdefault(event["name"], []).append(event.get("signal", event["event"]))
    return json.loads(report), lives


def test_the_program_on_each_node_saves_and_its_script_goes_no_further(cluster):
    cluster.ssh("sysctl kernel.yama.ptrace_scope=1", "root")  # as on Ubuntu
    wrapper = (
        "$A daemon$SLURM_PROCID --saves --daemon\n"
        "$A rank$SLURM_PROCID --saves --takes=$((1 + 3 * SLURM_PROCID))\n"
        "$A next"
    )
    report, lives = stopped(cluster, wrapper, 4, "--nodes 2", "srun --kill-on-bad-exit")
    names = ("daemon0", "daemon1", "rank0", "rank1")
    assert lives == {name: ["ready", "SIGTERM", "saved"] for name in names}
    assert (report["state"], report["escalated"]) == ("stopped", False)


def test_a_trap_that_forwards_the_signal_and_exits_leaves_the_program_its_grace(cluster):
    cluster.ssh("sysctl kernel.yama.ptrace_scope=0", "root")
    wrapper = "trap 'kill $p' TERM; $A saver --saves --takes=2 & p=$!; wait"
    report, lives = stopped(cluster, wrapper, 1, "")
    assert lives == {"saver": ["ready", "SIGTERM", "saved"]} and not report["escalated"]


def test_a_program_that_will_not_end_has_one_signal_and_is_killed(cluster):
    report, lives = stopped(cluster, "$A stubborn --stubborn; true", 1, "--grace 3")
    assert lives == {"stubborn": ["ready", "SIGTERM"]} and report["escalated"]
    assert "actor.py" not in cluster.ssh("ps -eo args")
