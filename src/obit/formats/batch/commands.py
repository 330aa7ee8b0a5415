"""The commands of each system for which obit has a look-alike."""

from functools import cache
from typing import Any

SYSTEMS = {
    "pbs": (
        *("qsub", "qstat", "qdel", "qsig", "qhold", "qrls", "qalter", "qmgr"),
        *("pbsdsh", "pbsnodes"),
    ),
    "slurm": (
        *("sbatch", "squeue", "sacct", "scancel", "scontrol", "srun", "salloc"),
        *("sinfo", "sacctmgr", "sshare"),
    ),
    "htcondor": (
        *("condor_submit", "condor_q", "condor_history", "condor_wait"),
        *("condor_rm", "condor_hold", "condor_release"),
    ),
}


@cache
def look_alikes(dialect: str) -> dict[str, Any]:
    """The fields of a JobSpec that put them on a job's PATH.

    Those of its own system come first, even where the real ones are installed. The job's id is
    obit's, so the real `scancel $SLURM_JOB_ID` would cancel some other job.
    """
    others = [name for system, names in SYSTEMS.items() if system != dialect for name in names]
    return {"commands": SYSTEMS[dialect], "spare_commands": tuple(others)}
