import json
import os
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from obit.formats import read_job_file
from obit.formats.schema import job_schema
from obit.formats.toml import JOB_KEYS, STEP_KEYS
from obit.model.errors import BadInput
from obit.model.placeholders import spelled_out
from obit.model.settings import BY_NAME
from obit.model.spec import MAX_STEPS

from harness import ROOT

SCHEMA = job_schema()


def test_a_job_holds_only_what_its_file_said(job):
    spec = job('command = "true"\ncpu-time = "2m"\nsoft_memory = "1G"')
    assert (spec.cpu_time, spec.soft_memory) == (120, 1 << 30)
    assert set(vars(spec)) == {"dialect", "steps", "cpu_time", "soft_memory"}


@pytest.mark.parametrize(
    ("command", "argv"),
    [
        ('"python train.py --lr=0.1"', ("python", "train.py", "--lr=0.1")),
        ('["echo", "$A", ""]', ("echo", "$A", "")),
        ('"ls *.py"', ("/bin/sh", "-c", "exec ls *.py")),
        ('"A=1 env"', ("/bin/sh", "-c", "A=1 exec env")),
        ('"exit 3"', ("/bin/sh", "-c", "exit 3")),
        ('"true\\nfalse"', ("/bin/sh", "-c", "true\nfalse")),
        ('"true"\nshell = "bash -eu"', ("bash", "-eu", "-c", "true")),
    ],
)
def test_a_shell_is_started_only_where_it_has_work(job, command, argv):
    assert job(f"command = {command}").steps[0].argv == argv


@pytest.mark.parametrize(
    "command",
    [
        "a 'x'; b",
        'a "$X" && b',
        "a | b",
        "a &",
        "a &> b",
        "a # it's\nb # it's",
        "a \\'; b \\'",
        """a "$(b '"')"; c "'\"""",
        "a <<END\nb\nEND",
        "a $'\\''; b \\'",
        "a () { b; }",
        "A=1 B=2",
        "A=1 cd 'b'",
    ],
)
def test_a_shell_that_has_more_to_do_gets_its_text_unchanged(job, command):
    assert job(f"command = {json.dumps(command)}").steps[0].argv == ("/bin/sh", "-c", command)


def test_a_lone_program_that_crashes_is_not_hidden_by_its_shell(run):
    command = """\nA=b sh -c 'echo $A "$0"; kill -SEGV $$' \\\n  "$A;" > out 2>&1\n"""
    result = run(f"command = {json.dumps(command)}", env={**os.environ, "A": "a"})
    assert "killed by SIGSEGV" in result.stderr and "139" not in result.stderr
    assert Path("out").read_text() == "b a;\n"


def test_a_version_in_the_environment_keeps_its_zero(job):
    spec = job('command = "x"\ntime = 1.50\nenv = {PYTHON = 3.10, RATE = 0.5}')
    assert (spec.env, spec.time) == ({"PYTHON": "3.10", "RATE": "0.5"}, 1.5)


def test_a_path_may_start_at_home(job, monkeypatch):
    monkeypatch.setenv("HOME", "/home/{x}")
    assert job('command = "x"\nlog_dir = "~/logs"').log_dir == "/home/{x}/logs"


@pytest.mark.parametrize("table", ['command = "x"\n[env]', '[steps]\na = "x"'])
def test_a_limit_that_has_slipped_into_a_table_earns_a_warning(read, table):
    (warning,) = read(f'{table}\ntime = "1h"\nNAME = "x"').warnings
    assert "goes above the first [table]" in warning


def test_too_many_steps_are_refused_before_the_file_is_parsed(read):
    lines = "".join(f"s{n} = unparsed\n" for n in range(MAX_STEPS + 1))
    with pytest.raises(BadInput, match="more than the limit of 100000"):
        read(f"[steps]\n{lines}")


def test_steps_read_the_same_in_each_form(job):
    tables = job('[steps.a]\ncommand = "x"\n[steps.b]\ncommand = "y"\nafter = ["a"]')
    assert tables == job('[steps]\na = "x"\nb = { command = "y", after = "a" }')
    assert tables == job(
        '[[steps]]\nname="a"\ncommand="x"\n[[steps]]\nname="b"\ncommand="y"\nafter="a"'
    )
    assert tables.steps[1].after == ("a",)


def test_a_job_of_several_steps_is_called_after_its_file():
    Path("nightly.toml").write_text('[steps]\nfetch = "x"\ntrain = "y"')
    assert read_job_file("./nightly.toml").jobs[0].title == "nightly"


def test_a_steps_retries_back_off(job):
    (step,) = job('[steps.a]\ncommand="x"\nretries=3\nretry_delay="2s"\nretry_on=[75]').steps
    assert (step.max_failures, step.min_duration, step.backoff) == (4, 2, 2)
    assert step.retry_on == ("exit:75",)


def test_paths_take_placeholders(job):
    assert (
        spelled_out(job('command="x"\nstdout="{name}-{index:3}{{x}}"').stdout)
        == "{name}-{index}{x}"
    )


def test_a_long_chain_needs_no_recursion(job):
    steps = "".join(f's{n} = {{command = "true", after = "s{n + 1}"}}\n' for n in range(10_000))
    assert len(job(f'[steps]\n{steps}s10000 = "true"').steps) == 10_001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('command = "x"\ngrase = 1', "job: unknown key 'grase'; did you mean grace?"),
        ('[steps.a]\ncomand = "x"', "job: steps.a: unknown key 'comand'; did you mean command?"),
        ('[steps.a]\ncommand = ["x", 1]', "steps.a.command[1]: wrong type: expected a string"),
        ('command = "x"\ntime = true', "time: wrong type"),
        ('command = "x"\ntime = 01:30:00', "time: wrong type"),
        ('command = "x"\ntime = nan', "time: nan is not a duration"),
        ('command = "x"\ntime = 10m', "line 2: not valid TOML: text needs straight quotes"),
        ('command = "x"\ncpu_time = 1\ncpu-time = 2', "cpu_time is given twice"),
        ('command = "a\\u0000"', "command: a NUL"),
        ('command = "x"\nstdout = "{idx}"', "stdout: the template {idx} cannot be filled"),
        ('command = "x"\nlog_dir = "$HOME/logs"', "log_dir: $HOME is not expanded"),
        ('command = "x"\ntimeout = 1', "did you mean time?"),
        ('command = "x"\nreport = "r"', "give --report on the command line"),
        ('command = "x"\ndaemon = true', "it is a key of a step"),
        ('command = "x"\nsample = True', "line 2: not valid TOML: write true or false"),
        ('command = "grep \\d"', "a backslash needs 'single quotes'"),
        ('[steps.a]\ncommand = "x"\nneeds = "b"', "did you mean after?"),
        ('[steps.a]\ncommand = "x"\ntime = 1', "goes above the first [table]"),
        ('[steps]\na = "x"\nretries = 1', "goes above the first [table]"),
        ('[steps.a]\ncommand = "x"\nephemeral = true', "all are ephemeral"),
        ('name = "x"', "there is nothing to run"),
        ('command = "x"\n[steps]\na = "y"', "both a command and steps"),
        ('[steps.a]\ncommand = "x"\n[steps.a]\n', "line 3: not valid TOML: duplicate key or step"),
        ('[steps]\n"../a" = "x"', "'../a' cannot name a step"),
        ('[steps]\nfetch = "x"\nb = {command = "x", after = "fecth"}', "did you mean fetch?"),
        ('[steps]\na={command="x",after="b"}\nb={command="x",after="a"}', "cycle: a -> b -> a"),
        ('[steps.a]\ncommand="x"\nretries=1\nretry_on="memory-limit"', "ends the whole job"),
        ('[steps.a]\ncommand="x"\nretry_on="exit:1"', "give retries too"),
    ],
)
def test_a_mistake_gets_its_place_and_cause(read, text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(text)


def test_the_schema_has_the_readers_keys_and_those_of_the_command_line():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    for schema, keys in ((SCHEMA, JOB_KEYS), (SCHEMA["$defs"]["step"], STEP_KEYS)):
        assert set(schema["properties"]) == {*keys, *(key.replace("_", "-") for key in keys)}
    assert set(BY_NAME) <= set(JOB_KEYS)
    for wrong in ({"command": "x", "grase": 1}, {"steps": {"a": {"command": "x", "final": 1}}}, {}):
        assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(wrong)


def test_the_manuals_examples_are_valid(job):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/job-files.md").read_text(), re.S)
    assert examples
    for example in examples:
        jsonschema.validate(tomllib.loads(example), SCHEMA)
        assert job(example).steps


def test_a_job_runs_with_its_environment_and_output_file(run):
    result = run('name = "n"\ncommand = "echo $A $B"\nstdout = "{name}.log"\n[env]\nA = 1\nB = "b"')
    assert result.returncode == 0, result.stderr
    assert Path("n.log").read_text() == "1 b\n"
