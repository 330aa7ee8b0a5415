"""Which system a job file was written for. Its content decides, and its name only breaks a tie."""

import re

from obit.formats.foreign import refuse_dag, refuse_foreign
from obit.formats.source import Source
from obit.model.errors import BadInput

# Each is matched against every line, so none may backtrack over one.
_JSON = r"\s*+(\{|\[\s*+\{)"
_COMMAND = r"(?m)^[^\S\n]*+[^#\s]"
_DIRECTIVE = r"(?m)^[^\S\n]*+#(SBATCH|PBS)\b"
_TOML = r"""(?m)^[ \t]*+(\[++[ \t]*+steps?\b|(command|steps)[ \t]*+=[ \t]*+["'\[{])"""
_QUEUE = r"(?mi)^[^\S\n]*+queue(?![\w.-])(?![^\S\n]*+=)"
_EXECUTABLE = r"(?mi)^[^\S\n]*+(executable|universe|shell)[^\S\n]*+="
_SYSTEMS = {"SBATCH": "slurm", "PBS": "pbs"}
_SUFFIXES = {
    "toml": "toml",
    "json": "thermos",
    "pbs": "pbs",
    "qsub": "pbs",
    "sbatch": "slurm",
    "slurm": "slurm",
    "sub": "htcondor",
    "submit": "htcondor",
    "condor": "htcondor",
}


def detect(source: Source) -> str:
    """The name of the dialect, which is also that of its reader's module."""
    text = source.text
    if re.match(_JSON, text):
        return "thermos"
    first_line = text.lstrip().partition("\n")[0]
    script = first_line.startswith("#!") and not re.search("condor_submit|obit", first_line)
    command = re.search(_COMMAND, text)
    directive = re.search(_DIRECTIVE, text)
    if directive and (script or not command or directive.start() < command.start()):
        return _SYSTEMS[directive[1]]
    refuse_dag(source)
    if not script and re.search(_TOML, text):
        return "toml"
    queues, executes = re.search(_QUEUE, text), re.search(_EXECUTABLE, text)
    if (queues and executes) or (not script and (queues or executes)):
        return "htcondor"
    if directive:
        return _SYSTEMS[directive[1]]
    refuse_foreign(source)
    return _by_name(source, script)


def _by_name(source: Source, script: bool) -> str:
    suffix = source.name.rpartition(".")[2].lower()
    if suffix == "aurora":
        raise BadInput(
            f"{source.name}: an .aurora file is a Python program, which obit does not run; "
            "give the JSON from `aurora job inspect --write-json`"
        )
    dialect = _SUFFIXES.get(suffix, "toml")
    if script and dialect not in _SYSTEMS.values():
        raise BadInput(
            f"{source.name}: this script has no line that begins with #PBS or #SBATCH; "
            "run a plain script as a command, after --"
        )
    return dialect
