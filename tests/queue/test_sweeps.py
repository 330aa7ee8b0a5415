"""--grid, --each-row and --commands."""

import json
from pathlib import Path

import pytest

from obit.cli.arrays import as_arrays
from obit.model.errors import BadInput
from obit.model.placeholders import fill
from obit.model.spec import command_job
from obit.queue.sweeps.grid import axis
from obit.queue.sweeps.rows import read_rows

from harness import written


def test_a_grid_is_one_array_whose_tasks_are_shown_and_chosen_by_their_values(queue):
    script = 'echo "$1|$OBIT_VALUE_SEED|$OBIT_ITEM" > "out-$OBIT_ARRAY_INDEX"; [ {seed} != 2 ]'
    hook = 'echo "$OBIT_ITEM|$OBIT_VALUE_LR" > "hook-$OBIT_ARRAY_INDEX"'
    grid = ("--grid", "lr=0.1,$(x); y", "--grid", "seed=1..2")
    id = queue.submit(*grid, "--on-end", hook, "--", "sh", "-c", script, "sh", "{lr}")
    queue.client.wait(ids=[id])
    assert Path("out-3").read_text() == "$(x); y|1|lr=$(x); y seed=1\n"
    written("hook-2")
    assert Path("hook-2").read_text() == "lr=0.1 seed=2|0.1\n"
    queue.client.shut_down()
    assert queue.states("--where", "lr=1e-1") == {"1.1": "succeeded", "1.2": "failed"}
    assert "lr=0.1 seed=2" in queue.do("ls", id)
    report = queue.why("1.2")
    assert (report["values"], report["command"][-1]) == ({"lr": "0.1", "seed": "2"}, "0.1")
    assert queue.do("rerun", "--where", "seed=2,3", "--where", "lr=0.1") == "1.2\n"
    assert "it has: lr, seed" in queue.refusal("stop", id, "--where", "sed=2")


def test_each_command_is_a_shell_line(queue):
    Path("todo").write_bytes(b"# a comment\r\necho a | tr a b > one\r\n\r\necho {x} > two\r\n")
    queue.do("wait", queue.submit("--commands", "todo"))
    assert Path("one").read_text() + Path("two").read_text() == "b\n{x}\n"
    assert [row["name"] for row in queue.ls()] == ["todo", "todo"]


def test_a_dry_run_prints_the_commands_and_queues_nothing(queue):
    Path("runs.csv").write_text("the model\na b\n")
    words = ("--dry-run", "--each-row", "runs.csv", "--grid", "n=1,2", "fit", "{the model}", "-{n}")
    assert queue.submit(*words) == "fit 'a b' -1\nfit 'a b' -2"
    assert json.loads(queue.submit("--json", *words))[1] == ["fit", "a b", "-2"]
    assert not queue.parts()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("n=8..10,20", ["8", "9", "10", "20"]),
        ("n=08..12..2", ["08", "10", "12"]),
        ("n=-1..0", ["-1", "0"]),
        ('n="64,64", "",../a,"1..2"', ["64,64", "", "../a", "1..2"]),
    ],
)
def test_a_grids_values(text, values):
    assert axis(text).items == values


@pytest.mark.parametrize(
    ("word", "filled"),
    [
        ("{{n}}={N}", "{n}=V"),
        ("${n} ${X:-{n}} {} {1,2}", "${n} ${X:-V} {} {1,2}"),
        ('{"a": {"b": {n}}}', '{"a": {"b": V}}'),
        ('{{"a": {n}}}', '{"a": V}'),
    ],
)
def test_braces_that_name_no_value_stay(word, filled):
    (spec,), _ = as_arrays([command_job(["x", word])], {"grid": ["n=1"]})
    assert fill(spec.steps[0].argv[1], lambda _: "V") == filled


@pytest.mark.parametrize(
    ("grid", "argv", "words"),
    [
        (["seed=1"], ["x", "--seed={sead}"], "{sead} in '--seed={sead}' names no value"),
        (["n="], ["x"], "a value is missing"),
        (["n"], ["x"], "write a name and its values"),
        (["n=3..1"], ["x"], "is empty"),
        (["n=0.1..0.5"], ["x"], "whole numbers"),
        (["n=1..999999999999"], ["x"], "a grid may have 100000"),
        (["a=1..1000", "b=1..101"], ["x"], "1000 by 101"),
        (["a=1", "A=2"], ["x"], "would both be"),
        (["a=1;id"], ["env", "bash", "-o", "pipefail", "-ec", "echo {a}"], "OBIT_VALUE_A"),
    ],
)
def test_a_bad_grid_is_refused(grid, argv, words):
    with pytest.raises(BadInput) as refusal:
        as_arrays([command_job(argv)], {"grid": grid})
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    "data",
    [
        b'a,b\n1,"x, y"\n2,\n',
        b"\xef\xbb\xbfa;b;\r\n;;\r\n1;x, y;\r\n\r\n2;;\r\n;;",
        b"sep=;\ra ; b\r1 ; x, y\r2;\r",
        "a\tb\r\n1\tx, y\r\n2\t\r\n".encode("utf-16"),
    ],
)
def test_a_spreadsheets_file_reads_as_a_clean_one(data):
    Path("t.csv").write_bytes(data)
    assert read_rows("t.csv") == (("a", "b"), ["1\0x, y", "2\0"])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a,b\n\n1\n", "line 3 has 1 value"),
        (b"a,b\n1,2,3\n", "line 2 has 3 values"),
        (b"Title,\na,b\n1,2\n", "column 2"),
        (b'a,b\n1,"2\n3,4\n', "line 2 cannot be read"),
        (b"a;b\n0,1;2\n", "decimal comma"),
        (b"a\ncaf\xe9\n", "line 2 is not UTF-8"),
        (b"a,b\nx,1\ny,2\nTotal,3\n", "line 4 is the total"),
        (b"a,b\n,(s)\nx,1\n", "line 2 looks like units"),
        (b"a,b\nx,#REF!\n", "line 2 has the spreadsheet's error"),
        (b"a,b\n", "0 rows"),
        (b"", "0 rows"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(data, words):
    Path("t.csv").write_bytes(data)
    with pytest.raises(BadInput, match=f"t.csv: .*{words}"):
        read_rows("t.csv")
