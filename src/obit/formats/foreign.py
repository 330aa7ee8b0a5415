"""Files for systems that obit does not read. Run as plain scripts, they would lose their arrays."""

import re

from obit.formats.source import Source
from obit.model.errors import BadInput

_DIRECTIVES = {"#$": "Grid Engine", "#BSUB": "LSF"}
_DIRECTIVE = re.compile(r"(?m)^[^\S\n]*+(#\$|#BSUB)[^\S\n]*+-[A-Za-z]")
_COMMAND = re.compile(r"(?m)^[^\S\n]*+(?=[^#\s])")
_NODE = re.compile(
    r"(?mi)^[^\S\n]*+(JOB|SPLICE|SUBDAG[ \t]++EXTERNAL)[ \t]++[^\s=:]++[ \t]++[^\s=]"
)
_DAG_COMMAND = re.compile(
    r"(?i)(JOB|SPLICE|SUBDAG|SUBMIT-DESCRIPTION|CONFIG|DOT|ENV|INCLUDE|MAXJOBS|SCRIPT|VARS|FINAL"
    r"|PARENT|RETRY|SERVICE|PROVISIONER|SET_JOB_ATTR|NODE_STATUS_FILE|JOBSTATE_LOG)[ \t]++[^\s=:]"
)


def refuse_foreign(source: Source) -> None:
    """For a file in which no directive that obit knows has been found.

    Only a script's head counts, since further down it may be writing another script.
    """
    command, directive = _COMMAND.search(source.text), _DIRECTIVE.search(source.text)
    if directive and (not command or directive.start() < command.start()):
        raise BadInput(
            f"{source.line_at(directive.start())}: this script is for {_DIRECTIVES[directive[1]]},"
            f" whose {directive[1]} lines obit does not read; write them as #SBATCH or #PBS lines"
        )
    refuse_dag(source)


def refuse_dag(source: Source) -> None:
    command = _COMMAND.search(source.text)
    begins_so = command and _DAG_COMMAND.match(source.text, command.end())
    if begins_so and not source.text.startswith("#!") and (node := _NODE.search(source.text)):
        raise BadInput(
            f"{source.line_at(node.start())}: this is a DAGMan file, which obit does not read;"
            " submit each node's file, with --after for its parents"
        )


def warn_of_foreign(source: Source, warnings: list[str]) -> None:
    if found := _DIRECTIVE.search(source.text):
        system = _DIRECTIVES[found[1]]
        warnings.append(f"{source.line_at(found.start())}: {system}'s {found[1]} lines are ignored")
