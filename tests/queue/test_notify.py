"""Being told: --notify, to a server on loopback, and the failures of hooks."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import until


class Inbox(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.messages = f"json://127.0.0.1:{self.server_port}/s3cret", []
        self.open = True


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.messages += [message] if (taken := self.server.open) else []
        self.send_response(200 if taken else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def inbox(monkeypatch):
    pytest.importorskip("apprise")
    monkeypatch.setenv("no_proxy", "*")
    with Inbox() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def all_sent(queue):
    until(lambda: not (queue.home / "run/notifying").exists(), "every message to be recorded")


def test_an_array_of_fifty_gives_one_message_with_the_tally_and_the_causes(inbox, queue):
    script = f'[ $OBIT_ARRAY_INDEX -gt 2 ] || exec {sys.executable} -c "1 / 0"'
    id = queue.shell(script, "--array", "1-50", "--notify", inbox.url)
    queue.ending(id)
    all_sent(queue)
    (message,) = inbox.messages
    assert "48 succeeded, 2 failed\n2 tasks: ZeroDivisionError" in message["message"]
    shown = [queue.do(*words) for words in (["ls", "--json"], ["why", id, "--json"], ["events"])]
    assert "s3cret" not in "".join(shown) + (queue.home / "daemon.log").read_text()


def test_a_message_is_not_lost_though_the_daemon_is_killed_and_nobody_starts_another(inbox, queue):
    queue.configure(f'[defaults]\nnotify = "{inbox.url}"\n')
    queue.gated("last", "--array", "1-1")
    queue.started("last")
    queue.kill(queue.daemon())
    queue.open("last")
    assert "(last)" in until(lambda: inbox.messages)[0]["title"]
    all_sent(queue)
    assert len(inbox.messages) == 1


def test_a_message_that_fails_is_shown_and_tried_again_by_the_next_daemon(inbox, queue):
    inbox.open = False
    id = queue.shell("true", "--notify", inbox.url)
    why = until(lambda: "was not sent" in (why := queue.do("why", id)) and why)
    assert "s3cret" not in why + (queue.home / "daemon.log").read_text()
    queue.do("daemon", "stop")
    inbox.open = True
    until(lambda: "was not sent" not in queue.do("why", id))
    assert len(inbox.messages) == 1


def test_a_url_that_apprise_cannot_use_is_refused_and_not_repeated(inbox, queue):
    assert "s3cret" not in queue.refusal("submit", "--notify", "pigeon://s3cret", "true")


def test_why_tells_of_a_hook_that_failed(queue):
    id = queue.shell("true", "--on-end", "exit 7")
    until(lambda: "command of job 1 failed: exited with code 7" in queue.do("why", id))
