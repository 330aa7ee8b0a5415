"""Bad input gets one clear line and the right status, and nothing runs."""

import json
import os
from pathlib import Path

import pytest

from harness import obit
from stage import checked_report


def refusal(done, status=125):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--grase", "3"], "did you mean --grace?"),
        (["--time", "01:30"], "could be hours or minutes"),
        (["--time", "soon"], "is not a duration"),
        (["--time", "-5"], "is not a duration"),
        (["--time", "nan"], "is not a duration"),
        (["--time", "0"], "leave it out for no limit"),
        (["--time"], "--time needs a value"),
        (["--memory", "4X"], "is not a size"),
        (["--signal", "TERMINATE"], "is not a signal"),
        (["--signal", "0"], "is not a signal"),
        (["--signal", "STOP"], "cannot ask a job to end"),
        (["--scope", "all"], "cascade, tree, leader"),
        (["--processes", "1.5"], "whole number"),
        (["--warn", "USR1"], "write USR1@5m"),
        (["--warn", "USR1@5"], "give --time too"),
        (["--warn", "USR1@5", "--time", "4"], "before the job starts"),
        (["--retry-on", "signaled", "--retries", "1"], "did you mean signalled?"),
        (["--preserve-status=no"], "takes no value"),
        (["--report", "missing/report.json"], "cannot write missing/report.json"),
        (["--report", "."], "Is a directory"),
        (["--file", "job.toml"], "not both"),
        (["--\x1b[31m"], "--\\x1b[31m"),
    ],
)
def test_a_bad_option_is_named(options, words):
    assert words in refusal(obit("run", *options, "--", "touch", "ran"))
    assert not Path("ran").exists()


def test_a_report_to_a_pipe_that_nobody_opens_is_given_up():
    os.mkfifo("pipe")
    assert "nothing is reading it" in refusal(obit("run", "--report", "pipe", "true"))


def test_a_report_named_dash_goes_to_standard_output():
    assert json.loads(obit("run", "--report", "-", "true").stdout)["state"] == "succeeded"


def test_a_missing_or_misspelt_command_is_named():
    assert "nothing to run" in refusal(obit("run"))
    assert "did you mean run?" in refusal(obit("rnu"))


@pytest.mark.parametrize(
    ("content", "mode", "name", "status", "words"),
    [
        (None, 0, "no-such-program", 127, "command not found"),
        (None, 0, "", 127, "command not found"),
        (None, 0, "echo hello", 127, "needs sh -c"),
        (None, 0, "A=1", 127, "needs env"),
        (None, 0, "./program", 127, "no such file"),
        (None, 0, "/", 126, "is a folder"),
        (b"#!/bin/sh\n", 0o755, "program", 127, "write ./program"),
        (b"#!/bin/sh\n", 0o644, "./program", 126, "chmod +x"),
        (b"#!/no/such/shell\n", 0o755, "./program", 127, "needs /no/such/shell"),
        (b"#!/bin/sh\r\ntrue\r\n", 0o755, "./program", 127, "CRLF"),
        (b"\x7fELF\0\0", 0o755, "./program", 126, "Exec format error"),
    ],
)
@pytest.mark.parametrize("limit", [[], ["--memory", "1G"]])
def test_a_program_that_cannot_be_started_gives_a_shells_status(
    content, mode, name, status, words, limit
):
    if content:
        Path("program").write_bytes(content)
        Path("program").chmod(mode)
    assert words in refusal(obit("run", "--report", "report.json", *limit, "--", name), status)
    report = checked_report()
    assert (report["state"], report["reason"]) == ("failed", "launch-failed")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "[1, 2]", "is not a report"),
        (lambda text: "{" + '"a":[' * 100_000, "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "is in format 2"),
        (lambda text: text.replace('"state": "failed"', '"state": "gone"'), "is damaged"),
        (lambda text: json.dumps({**json.loads(text), "steps": 7}), "steps cannot be 7"),
        (lambda text: json.dumps({**json.loads(text), "timeline": [{}]}), "[0].at is missing"),
    ],
)
def test_a_damaged_report_is_said_to_be(damage, words):
    obit("run", "--report", "report.json", "false")
    Path("report.json").write_text(damage(Path("report.json").read_text()))
    assert words in refusal(obit("why", "report.json"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_has_saved_reads_the_same(encoding):
    obit("run", "--report", "report.json", "false")
    Path("saved.json").write_text("\n" + Path("report.json").read_text(), encoding, newline="\r\n")
    assert obit("why", "saved.json").stdout == obit("why", "report.json").stdout != ""


def test_a_report_from_a_later_release_is_still_told():
    obit("run", "--report", "report.json", "--time", 0.05, "sleep", 50)
    report = checked_report()
    report["reason"] = report["reasons"][0]["kind"] = "a-new-reason"
    report["timeline"].append({"at": 1, "event": "a-new-event"})
    Path("later.json").write_text(json.dumps({**report, "a_new_key": 1}))
    assert "a-new-reason" in obit("why", "later.json").stdout
    assert json.loads(obit("why", "later.json", "--json").stdout)["a_new_key"] == 1
