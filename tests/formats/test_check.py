import csv
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from obit.formats.htcondor.commands import POLICIES
from obit.formats.source import MAX_FILE
from obit.model.errors import BadInput
from obit.show.check import in_words

from harness import SHARED, needs_shared, obit

CLEAN = {
    "toml": 'name = "x"\ntime = "10m"\ncpus = 2\n[steps.a]\ncommand = """\necho a\necho b"""\n',
    "thermos": '{"name": "x",\n"processes": [{"name": "a", "cmdline": "echo {{name}}"}]}\n',
    "pbs": "#!/bin/sh\n#PBS -N x\n#PBS -l nodes=1:ppn=2,walltime=10:00 -t 1-2 -v A=1\necho a\n",
    "slurm": "#!/bin/sh\n#SBATCH -J x\n#SBATCH --time=10 -c 2 --signal=B:USR1@5 -o %j\necho a\n",
    "htcondor": 'executable = /bin/echo\narguments = "$(a) $Fn(a)"\nqueue 2 a in (\nx\ny\n)\n',
}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@needs_shared
def test_every_sample_is_read_to_its_listed_values():
    with (SHARED / "samples/expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        jobs = json.loads(obit("check", SHARED / "samples" / row["file"], "--json").stdout)["jobs"]
        found = {**jobs[0], "jobs": len(jobs), "file": row["file"]}
        expected = {key: value for key, value in row.items() if value != "-"}
        assert {key: str(found[key]) for key in expected} == expected


@pytest.mark.parametrize("dialect", CLEAN)
def test_the_content_decides_the_dialect(read, dialect):
    assert read(CLEAN[dialect]).dialect == dialect


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("dialect", CLEAN)
def test_a_file_reads_the_same_however_it_was_saved(read, dialect, way):
    assert read(SAVED[way](CLEAN[dialect])) == read(CLEAN[dialect])


def test_another_dialects_words_within_a_command_do_not_mislead(read):
    assert read('command = """\n#SBATCH -t 1\nqueue 3\n"""\n').dialect == "toml"
    assert read('#PBS -N x\ncommand="a"\nexecutable=b\nqueue\n').dialect == "pbs"


def test_json_has_null_for_what_the_file_does_not_say(check):
    (job,) = check('command = "true"')["jobs"]
    keys = ("name", "cpus", "memory", "gpus", "time", "grace", "signal")
    assert [job[key] for key in keys] == [None] * len(keys)


def test_json_lists_every_task_of_an_array(check):
    jobs = check('command = "true"\narray = "1-5:2"\nsignal = 2')["jobs"]
    assert [(job["array_index"], job["signal"]) for job in jobs] == [
        (n, "SIGINT") for n in (1, 3, 5)
    ]


def test_check_says_what_happens_at_the_time_limit():
    said = obit("check", "-", input=CLEAN["slurm"]).stdout
    assert "5 s before the time limit, SIGUSR1 goes to the job's first process alone" in said
    assert "At the time limit of 10 min the job is stopped" in said
    assert "30 s later gets SIGKILL" in said


def test_a_files_text_cannot_drive_the_terminal():
    result = obit("check", "-", input="#PBS -N a\x1b[2J\udcff -M b\x1b[2J\ntrue")
    assert "a\\x1b[2J\\xff" in result.stdout
    assert "b\\x1b[2J" in result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"\xef\xbb\xbf\r\n", "the file is empty"),
        (b"a\n\0", "line 2: there is a NUL byte"),
        (b"#!/bin/sh\necho\n", "no line that begins with #PBS or #SBATCH"),
        (b'{"a": ' + b"[" * 200_000, "nested too deeply"),
        (b"a = " + b"[" * 200_000, "nested too deeply"),
        (b"a" + b".a" * 200_000 + b" = 1", "nested too deeply"),
        (b"#" * (MAX_FILE + 1), "larger than the limit of 16 MiB"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_one_line_and_status_125(content, cause):
    Path("bad").write_bytes(content)
    result = obit("check", "bad")
    assert (result.returncode, result.stdout) == (125, "")
    assert result.stderr.startswith("obit: bad: ")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def test_what_is_no_file_is_named():
    os.mkdir("folder")
    assert "folder: Is a directory" in obit("check", "folder").stderr
    assert "gone: No such file" in obit("check", "gone").stderr


@pytest.mark.parametrize("dialect", CLEAN)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, dialect):
    clean = CLEAN[dialect]
    pieces = st.sampled_from([*"\"'\\\n\t =:,+-#$()[]{}%@./09ax\u2013\xe9", "", "9" * 30, "true"])
    edits = st.tuples(st.integers(0, len(clean)), st.integers(0, 4), pieces)

    @settings(max_examples=300)
    @given(st.lists(edits, min_size=1, max_size=3))
    def damage(changes):
        text = clean
        for at, length, piece in changes:
            text = text[:at] + piece + text[at + length :]
        try:
            assert all(job.steps for job in read(text).jobs)
        except BadInput as error:  # a refusal is as good, if it names the file
            assert str(error).startswith("job: ")

    damage()


def test_each_policy_is_put_in_words(read):
    rules = "".join(f"{name} = NumJobStarts > 1\n" for name in POLICIES)
    words = "\n".join(in_words(read(f"executable = /bin/true\n{rules}queue")))
    assert "Stopped for good once NumJobStarts > 1  (periodic_remove)" in words
    assert all(f"({name})" in words for name in POLICIES)


def test_run_warns_of_what_the_machine_lacks_and_runs_the_file():
    script = "#PBS -l nodes=1:ppn=9999:gpus=99,mem=900tb\ntouch $PBS_O_WORKDIR/ran\n"
    Path("big.pbs").write_text(script)
    done = obit("run", "--file", "big.pbs")
    assert (done.returncode, Path("ran").exists()) == (0, True)
    for asked in ("9999 CPUs", "99 GPUs", "900 TiB"):
        assert f"warning: it asks for {asked}, and this machine has" in done.stderr
