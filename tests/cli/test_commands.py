"""Help, completion, schemas and the doctor."""

import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest

from obit.cli.main import COMMANDS

from harness import obit
from stage import needs


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name):
    done = obit(name, "--help")
    assert (done.returncode, done.stdout.startswith(f"usage: obit {name}")) == (0, True)


@pytest.mark.parametrize("name", ["report", "job"])
def test_the_published_schemas_are_schemas(name):
    jsonschema.Draft202012Validator.check_schema(json.loads(obit("schema", name).stdout))


def test_the_doctor_says_what_would_hold_a_limit_and_starts_nothing():
    found = json.loads(obit("doctor", "--json").stdout)
    obit("run", "--memory", "1G", "--report", "report.json", "true")
    assert found["enforcement"] == json.loads(Path("report.json").read_text())["enforcement"]
    assert "pidfd" in obit("doctor").stdout
    assert not os.path.exists(os.environ["OBIT_HOME"])


COMPLETIONS = [
    ("obit ru", "run"),
    ("obit run --gra", "--grace"),
    ("obit run --scope t", "tree"),
    ("obit schema r", "report"),
]


@pytest.mark.parametrize(("line", "word"), [*COMPLETIONS, ("obit run -- printen", "printenv")])
def test_bash_completes(line, word):
    ask = f'COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}; _obit; echo "$COMPREPLY"'
    script = obit("completion", "bash").stdout + ask
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [word]


@needs("fish")
@pytest.mark.parametrize(("line", "word"), COMPLETIONS)
def test_fish_completes(line, word):
    script = obit("completion", "fish").stdout + f"complete -C '{line}'"
    assert (
        subprocess.check_output(["fish", "--no-config", "-c", script], text=True).split()[0] == word
    )


@needs("zsh")
def test_zsh_completes():
    Path("_obit").write_text(obit("completion", "zsh").stdout)
    script = """
        zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell 'obit() { echo "got:$*:" }; fpath=($PWD $fpath); autoload compinit'
        zpty -w shell 'compinit -u -D; PS1=ready$((1 + 1))'
        zpty -r shell screen '*ready2*'
        zpty -w shell $'obit ru\\t--gra\\t5 --scope t\\t'
        zpty -r shell screen $'*got:run*:\\r*'
        print -r -- $screen
    """
    screen = subprocess.check_output(["zsh", "-fc", script], text=True, timeout=60)
    assert "got:run --grace 5 --scope tree:" in screen


@pytest.mark.parametrize(("theirs", "ours"), [("cancel", "stop"), ("status", "ls")])
def test_another_queue_s_word_leads_to_the_command(theirs, ours):
    done = obit(theirs)
    assert (done.returncode, done.stderr.endswith(f"try obit {ours}\n")) == (125, True)
