"""Whom `obit web` answers, and how it starts and ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import obit, until

PRIVATE = ["/parts/summary", "/parts/jobs", "/parts/job?job=1&tab=log", "/metrics"]


def test_nothing_is_told_or_done_without_the_token(queue, server):
    queue.gated("secret-name")
    queue.started("secret-name")
    token = server.token
    for wrong in (None, "Bearer", f"Bearer {token[:-1]}", f"Basic {token}", "Bearer é"):
        for path in PRIVATE:
            assert server.ask(path, Authorization=wrong).status == 401
        assert server.ask("/jobs/1/stop", "POST", Authorization=wrong).status == 401
    elsewhere = server.ask(f"/metrics?token={token}", Authorization=None, Cookie=f"token={token}")
    assert elsewhere.status == 401
    page = server.ask("/", Authorization=None)
    assert (page.status, "secret-name" in page.text, token in page.text) == (200, False, False)
    assert [server.ask(path).status for path in PRIVATE] == [200] * len(PRIVATE)
    assert 'obit_jobs{state="running"} 1' in server.ask("/metrics").text
    assert queue.row("1")["state"] == "running"


def test_other_sites_and_rebound_names_are_refused_even_with_the_token(queue, server):
    queue.gated("job")
    queue.started("job")
    for headers in (
        {"Host": f"rebound.example:{server.port}"},
        {"Host": "localhost.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": f"http://127.0.0.1:{server.port + 1}"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert server.ask("/jobs/1/stop", "POST", **headers).status == 403, headers
        assert server.ask("/parts/jobs", **headers).status == 403, headers
    assert server.ask("/jobs/1/stop").status == 405
    assert queue.row("1")["state"] == "running"
    forwarded = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert server.ask("/jobs/1/stop", "POST", **forwarded).status == 204
    assert queue.ending("1")["state"] == "stopped"


def test_it_listens_on_loopback_alone_sets_no_cookie_and_sends_a_strict_policy(server):
    sockets = [
        line.split()
        for table in ("tcp", "tcp6")
        if (path := Path("/proc/net", table)).exists()
        for line in path.read_text().splitlines()
    ]
    port = f":{server.port:04X}"
    assert [s[1] for s in sockets if s[1].endswith(port) and s[3] == "0A"] == ["0100007F" + port]
    for response in map(server.ask, ("/", "/parts/jobs", "/nowhere")):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and "Set-Cookie" not in response.headers


def test_a_bad_request_gets_its_cause(queue, server):
    queue.ending(queue.shell("echo hello"))
    for method, path, status, words in (
        ("GET", "/parts/job?job=9", 400, "no job 9"),
        ("GET", "/parts/job?job=%ff%1b", 400, "is not a job's id"),
        ("GET", "/parts/job?job=1&tab=log&end=-1", 400, "less than zero"),
        ("GET", "/parts/job?job=1&tab=log&end=99999999&file=7", 200, "hello"),
        ("GET", "/parts/jobs?limit=x", 400, "whole number"),
        ("GET", "/parts/jobs?filter=%00%ff[", 200, "No job matches"),
        ("POST", "/jobs/1/clean", 400, "no action"),
        ("POST", "/jobs/1/hold", 503, "already ended"),
    ):
        response = server.ask(path, method)
        assert (response.status, words in response.text) == (status, True), response.text


def test_a_browser_is_given_a_private_file_and_never_the_token(serve):
    Path("browser").write_text('#!/bin/sh\necho "$@" > new; mv new opened\n')
    Path("browser").chmod(0o755)
    server = serve("--open", env={**os.environ, "BROWSER": os.path.abspath("browser")})
    until(Path("opened").exists)
    page = Path(Path("opened").read_text().strip().removeprefix("file://"))
    assert server.token not in str(page)
    assert (page.stat().st_mode & 0o777, server.link in page.read_text()) == (0o600, True)
    assert (server.close(), page.exists()) == ("", False)


def test_a_token_file_is_private_and_keeps_its_token(serve):
    first = serve("--token-file", "token")
    assert Path("token").stat().st_mode & 0o777 == 0o600
    first.ask("/")
    first.process.send_signal(signal.SIGINT)
    assert (first.process.communicate()[1], first.process.returncode) == ("", 130)
    Path("token").write_text(f"\ufeff{first.token}\r\n")
    assert serve("--token-file", "token", "--port", first.port).link == first.link


@pytest.mark.parametrize(
    ("text", "mode", "words"), [("a" * 32, 0o644, "other users"), ("short", 0o600, "no token")]
)
def test_a_token_that_others_could_know_is_refused(text, mode, words):
    Path("token").write_text(text)
    Path("token").chmod(mode)
    done = obit("web", "--token-file", "token")
    assert (done.returncode, words in done.stderr, done.stdout) == (125, True, "")


def test_a_port_that_cannot_be_had_is_named(queue, server):
    assert f"port {server.port}: Address already in use" in queue.refusal(
        "web", "--port", server.port
    )
    assert "not a port" in queue.refusal("web", "--port", 70000)


def test_without_its_extra_it_says_so_in_a_line():
    code = "import sys; sys.modules['uvicorn'] = None; from obit.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "web"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "[web]" in done.stderr) == (125, 1, True)
