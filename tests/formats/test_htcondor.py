import os
import re
from pathlib import Path
from signal import SIGINT, SIGUSR1

import pytest

from obit.formats import Source, htcondor
from obit.formats.htcondor.library import packages
from obit.formats.htcondor.macros import Macros
from obit.model.errors import BadInput
from obit.model.placeholders import spelled_out

ECHO = "executable = /bin/echo\n"


def arguments(job_file):
    return [spelled_out(" ".join(job.steps[0].argv[1:])) for job in job_file.jobs]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("queue", ["0"]),
        ("n = 1\nQUEUE $(n)*2  # two", ["0", "1"]),
        ("queue 2 a in (x, y)", ["0 x", "1 x", "2 y", "3 y"]),
        ("queue a in x y", ["0 x", "1 y"]),
        ("queue a in [1::2] (w x y z)", ["0 x", "1 z"]),
        ("queue a in (\n x\n# no\n y\n)", ["0 x", "1 y"]),
        ("queue a,b from (\n x, y z\n w\n)", ["0 x y z", "1 w"]),
        ("queue b a from rows.txt", ["0 1 p", "1 2 q"]),
        ("queue a matching *.dat", ["0 d.dat", "1 f.dat"]),
        ("queue a matching files *.dat", ["0 f.dat"]),
        ("a = $(Item)\nqueue matching dirs *.dat", ["0 d.dat"]),
        ("a = x\nqueue\na = $(a)y\nqueue 2", ["0 x", "1 xy", "2 xy"]),
        ("if defined z\na=1\nelif version >= 8.2\na=2\nelse\na=3\nendif\nqueue", ["0 2"]),
        ("if false\nif true\nqueue 5\nendif\nendif\nqueue", ["0"]),
        ("a = $(process)\nb = $(ProcId)\nqueue process in (ttH, ZZ)", ["ttH ttH 0", "ZZ ZZ 1"]),
        ("step = 100\na = $(Step) $(JobId)\nqueue", ["0 100 {array_id}.0"]),
        ('arguments = "$$([strcat(""a"", Cpus)])"\nqueue', ["a1"]),
        ("shell = echo $(a) | wc # it's\nqueue a in x", ["-c echo x | wc # it's"]),
        ("include : more\nqueue", ["0 included"]),
        ("a = x \\\n# no\n  y\nqueue", ["0 x y"]),
        ("a = $(Cluster).$INT(Process,%02d)\nqueue", ["0 {array_id}.00"]),
        ('MY.Id = "$(ClusterId).$(ProcId)"\na = w-$F(MY.Id)\nqueue', ["0 w-{array_id}.0"]),
        ("request_cpus = 3\na = $$(Cpus) $$([Cpus * 2]) $$(No:x)\nqueue", ["0 3 6 x"]),
    ],
)
def test_every_form_of_queue_makes_its_jobs(read, statement, expected):
    Path("rows.txt").write_bytes(b"\xef\xbb\xbfp, 1\r\n\r\nq 2\r\n")
    Path("more").write_text("a = included\n")
    Path("f.dat").touch()
    os.mkdir("d.dat")
    assert arguments(read(f"{ECHO}arguments = $(Process) $(a) $(b)\n{statement}\n")) == expected


@pytest.mark.parametrize(
    "value",
    [
        "$(P) $(no) $(no:default) $(no:$(n)) $(a$(n))",
        "$Fn(p) $Fx(p) $Fp(p) $Fnx(p) $BASENAME(p) $SUBSTR(p,1,3)",
        "$INT(e) $INT(e,%04d) $REAL(e,%.1f) $CHOICE(n,a,b,c)",
        "$ENV(HOME) $(DOLLAR)(p) $$(Memory) $HOME $(date +%s)",
    ],
)
def test_macros_expand_as_in_htcondor_itself(value):
    table = {"p": "/a/b.tar.gz", "n": "2", "a2": "two", "e": "$(n)*3", "x": value}
    macros = Macros()
    for name, text in table.items():
        macros.set(name, text, "")
    assert macros.value("x") == packages()[0].Submit(table).expand("x")


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (r"""one \"two\" 'three four'""", ("one", '"two"', "'three", "four'")),
        (""""one ""two"" 'a ''b'' c' ''"  # why""", ("one", '"two"', "a 'b' c", "")),
        ('''"-c 'echo a # b'"''', ("-c", "echo a # b")),
    ],
)
def test_both_argument_syntaxes_are_read(job, written, words):
    assert job(f"{ECHO}arguments = {written}\nqueue").steps[0].argv[1:] == words


@pytest.mark.parametrize("written", ["A=1; B=x y", "\"A=1 B='x y'\""])
def test_both_environment_syntaxes_are_read(job, written):
    env = job(f"{ECHO}environment = {written}\nqueue").env
    assert (env["A"], env["B"]) == ("1", "x y")


@pytest.mark.parametrize(
    ("lines", "fields"),
    [
        ("request_memory = 2\nrequest_disk = 2", {"request_memory": 2 << 20, "request_disk": 2048}),
        ("REQUESTMEMORY = 1.5 gb # plenty", {"request_memory": 3 << 29}),
        ("request_memory = RequestCpus * 2\n+RequestCpus = 2", {"request_memory": 4 << 20}),
        ("request_memory = 4 * RequestCpus", {"request_memory": 4 << 20}),
        ("priority = -2*3\nshould_transfer_files = always", {"priority": -6}),
        ("request_memory = MemoryUsage * 2", {"request_memory": None}),
        ("KillSig = sigint\nKillSigTimeout = 45", {"signal": SIGINT, "grace": 45}),
        ("kill_sig_timeout = 45\njob_max_vacate_time = 0", {"grace": 0}),
        ('+JobBatchName = "n"\nallowed_execute_duration = 2*60', {"name": "n", "time": 120}),
        (
            "max_retries = 2\nhold = TRUE\ngetenv = true",
            {"retries": 2, "hold": True, "keep_env": None},
        ),
    ],
)
def test_commands_are_read_in_either_spelling(job, lines, fields):
    spec = job(f"{ECHO}{lines}\nqueue")
    assert {name: getattr(spec, name) for name in fields} == fields


def test_policies_and_transfers_are_kept_as_written(job):
    lines = (
        "PeriodicRemove = A > 5\nhold_kill_sig = USR1\nlog = l\ntransfer_input_files = a, b\n+A=1"
    )
    foreign = job(f"{ECHO}{lines}\nqueue").foreign
    assert foreign["policies"] == {"periodic_remove": "A > 5"}
    assert foreign["transfer"] == {"transfer_input_files": "a, b"}
    assert (foreign["hold_signal"], foreign["log"], foreign["ad"]["A"]) == (SIGUSR1, "l", "1")


def test_nothing_is_dropped_in_silence(read):
    lines = "n = 2\nrequest_cpus = $(n)\nrank = x\n+Site = 1\nrequest_memroy = 1\nqueue 2\nlog = l"
    assert read(ECHO + lines).warnings == [
        "job: line 4: rank means nothing here, and is ignored",
        "job: line 5: +Site means nothing here, and is ignored",
        "job: line 6: request_memroy means nothing here, and is ignored"
        "; did you mean request_memory?",
        "job: line 8: log comes after the last queue statement, and is ignored",
    ]


@pytest.mark.parametrize(
    "lines",
    [
        "include command : touch ran\nqueue",
        "include : touch ran |\nqueue",
        "INCLUDE ifexist command into ran : touch ran\nqueue",
        "c = touch ran |\ninclude : $(c)\nqueue",
        "queue a from touch ran |",
        "c = from touch ran |\nqueue a $(c)",
        "include : inner\nqueue",
    ],
)
def test_check_runs_nothing_that_a_file_names(check, lines):
    Path("inner").write_text("include command : touch ran\n")
    assert "is run only when the file is" in check(ECHO + lines)["warnings"][0]
    assert not Path("ran").exists()


def test_check_does_not_wait_for_items_on_standard_input(read):
    assert "standard input is read only when" in read(ECHO + "queue a from -").warnings[0]


def test_a_job_can_read_its_own_ad(run):
    result = run('shell = grep -e Proc -e Site $_CONDOR_JOB_AD\n+Site = "here"\nqueue')
    assert result.stdout == 'ProcId = 0\nSite = "here"\n'


def test_items_come_from_a_command_when_the_file_is_run(run):
    assert run(f"{ECHO}arguments = $(a)\nqueue a from seq 7 7 |").stdout == "7\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("request_memory = lots\nqueue", "job: line 2: request_memory: 'lots' is not a number"),
        ("request_memory = 4 gigs\nqueue", "line 2: request_memory: '4 gigs' is neither"),
        ("periodic_remove = (a >\nqueue", "line 2: periodic_remove:"),
        ("request_cpus = " + "1+" * 9000 + "1\nqueue", "evaluates to an error"),
        ('max_retries = real("INF")\nqueue', "not a whole number"),
        ("kill_sig = NOPE\nqueue", "'NOPE' is not a signal"),
        ('arguments = "a \'b"\nqueue', "a single quote is not closed"),
        ("arguments = $(a)\na = $(b)\nb = $(a)\nqueue", "cycle: a -> b -> a"),
        ("a = x\n" + "a = $(a)$(a)\n" * 40, "longer than the limit"),
        ("a = $INT(Process,%n)\narguments = $(a)\nqueue", "a format that cannot be used"),
        ("include : job\nqueue", "does a file include itself?"),
        ("hello there\nqueue", "line 2: 'hello there' is neither"),
        ("queue 1000000000", "line 2: 1000000000 jobs are more than the limit of 100000"),
        ("queue a from gone", "line 2: gone: No such file"),
        ("queue a in (x,\ny", "no closing )"),
        ("if true\nqueue", "an if has no endif"),
        ("", "there is no queue statement"),
    ],
    ids=range(17),
)
def test_a_mistake_gets_its_line_and_cause(read, lines, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(ECHO + lines)


def test_condor_submits_command_line_goes_around_the_file():
    source = Source(name="job", text=f"{ECHO}arguments = $(Cluster) $(a) $(b)\nb = file")
    job_file = htcondor.read(source, before=["a=1", "b=2"], append=["b=3"], queue="2", cluster=9)
    assert arguments(job_file) == ["9 1 3"] * 2


def test_reading_leaves_the_environment_alone(read):
    before = dict(os.environ)
    packages.cache_clear()
    read(ECHO + "queue")
    assert os.environ == before


def test_a_script_needs_no_x_bit_and_works_in_its_initialdir(run):
    os.mkdir("work")
    Path("s.sh").write_text(
        '#!/bin/sh\ntest -d "$_CONDOR_SCRATCH_DIR" && echo "$1" $A ${B-unset}\n'
    )
    text = "executable = s.sh\narguments = \"'x  y'\"\nenvironment = A=1\ninitialdir = work\n"
    result = run(text + "output = out.$(Process)\nqueue", env=os.environ | {"B": "b"})
    assert result.returncode == 0, result.stderr
    assert Path("work/out.0").read_text() == "x  y 1 unset\n"
