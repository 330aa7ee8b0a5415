"""From real jobs to one cause: the first failure, and no false blame."""

import signal
import subprocess
from pathlib import Path

import pytest
from cause.real import (
    case,
    check,
    environment,
    judged,
    output_of,
    prepare,
    reason,
    run,
    unwatched,
)

from obit.linux import pidfd, procfs, waits
from obit.model.evidence import Evidence, Footprint, deaths_among
from obit.model.reasons import Kind
from obit.model.report import Rank
from obit.model.status import Exit

from harness import until
from stage import needs

pytestmark = needs("cc")

CRASH = "c solver 'return *(volatile int *)0';"
KILLED = "c solver 'raise(SIGKILL)';"
FIT = "py fit 'raise ValueError(\"loss is nan\")';"
POOL = (
    "'import concurrent.futures as f, multiprocessing as m, signal' 'm.set_start_method(\"fork\")'"
)
HANDLED = "'import logging, traceback' 'try: 1 / 0' "
FLAKY = "py flaky 'import os' 'if not os.path.exists(\"ok\"): os.mkdir(\"ok\"); os.{}';"
TRUNCATED = "seq 9999 | gzip | head -c 999 >a.gz"
SEGV, NAN = "crash solver was killed by SIGSEGV", "exception .*ValueError: loss is nan"
BAR = r"printf '\r\033[32m 45%%|████▌   | 45/100 [00:01<00:01, 30it/s]\033[0m';"

# A pair has what is expected when every death is seen, and when only the leader's is.
# fmt: off
WRONG = [
    case("error-then-noise", FIT, "trap 'seq -f \"shard %g is gone\" 12000' EXIT; python3 fit.py",
         NAN),
    case("error-then-failed-clean-up", FIT, "trap 'rm a; cp b c' EXIT; python3 fit.py", NAN),
    case("error-then-own-code", FIT, "python3 fit.py || { echo 'ERROR: fit failed'; exit 9; }",
         NAN),
    case("error-after-its-script-was-read", FIT, "cat fit.py >copy; python3 fit.py", NAN),
    case("error-then-echo", FIT, "python3 fit.py; echo finished", (NAN + ".*bash went on", None)),
    case("error-into-tee", FIT, "python3 fit.py 2>&1 | tee log", (NAN, None)),
    case("error-by-shebang", "py fit '#!/usr/bin/env python3' '1 / 0'; chmod +x fit.py",
         "./fit.py; true", ("exception ZeroDivisionError", None)),
    case("error-after-a-bar", FIT, f"{BAR * 3} python3 fit.py", NAN),
    case("error-with-timestamps", FIT, "set -o pipefail; python3 fit.py 2>&1 |"
         " sed 's/^/[2026-01-02 03:04:05] /'", NAN),
    case("error-with-a-loggers-words", FIT, "set -o pipefail; python3 fit.py 2>&1 |"
         " sed 's/^/INFO - /'", NAN),
    case("error-among-others-lines", FIT, "set -o pipefail; python3 fit.py 2>&1 |"
         " sed 's/$/\\nEpoch: 3 of 9/'", NAN),
    case("error-after-a-handled-one", f"py fit {HANDLED} 'except Exception: traceback.print_exc()'"
         " 'raise ValueError(\"loss is nan\")'", "python3 fit.py", NAN),
    case("error-after-a-probe", FIT, "nvidia-smj\npython3 -c 'import cupy' || true\npython3 fit.py",
         NAN),
    case("error-after-an-allowed-one", FIT + "py extra 1/0",
         "python3 extra.py || true\npython3 fit.py", NAN),
    case("error-then-missing-input", FIT + "py plot 'open(\"model.pt\")'",
         "python3 fit.py; seq 50; python3 plot.py", NAN),
    case("error-under-a-driver", FIT + "py driver 'import subprocess as s'"
         " 's.run([\"python3\", \"fit.py\"], check=True)'", "python3 driver.py", NAN),
    case("error-then-broken-pipe", FIT + "py feed 'while True: print(1)'",
         "set -o pipefail; python3 feed.py | python3 fit.py", NAN),
    case("error-then-crash-at-exit", "py fit 'import atexit, os' 'atexit.register(os.abort)'"
         " 'raise ValueError(\"loss is nan\")'", "python3 fit.py", NAN),
    case("error-on-every-try", FIT, "for i in 1 2; do python3 fit.py && exit; echo retrying; done;"
         " exit 1", NAN),
    case("error-after-a-retry", FIT + FLAKY.format("abort()"),
         "until python3 flaky.py; do echo retrying; done; python3 fit.py", NAN),
    case("crash-then-echo", CRASH, "./solver; echo finished",
         SEGV + ".*; bash went on and exited 0$"),
    case("crash-in-pipe", CRASH, "./solver | gzip >out.gz", (SEGV, None)),
    case("crash-in-background", CRASH, "./solver & wait", SEGV),
    case("crash-under-timeout", CRASH, "timeout 60 ./solver", (SEGV, "crash .*SIGSEGV")),
    case("crash-hidden-by-driver", CRASH + "py driver 'import subprocess as s'"
         " 'exit(2 if s.call(\"./solver\") else 0)'", "python3 driver.py", (SEGV, None)),
    case("crash-told-by-driver", CRASH + "py driver 'import subprocess as s'"
         " 's.run([\"./solver\"], check=True)'", "python3 driver.py", SEGV),
    case("crash-then-missing-input", CRASH, "./solver; sort out.dat", SEGV),
    case("crash-in-a-loop", "c solver 'if (getchar() == 50) *(volatile int *)0 = 1'",
         "for i in 1 2 3; do echo $i | ./solver; done", SEGV),
    case("crash-of-the-leader", CRASH, "exec ./solver", SEGV),
    case("killed-in-pipe", KILLED, "./solver | cat", ("killed solver was killed by SIGKILL", None)),
    case("killed-in-background", KILLED, "./solver & wait", ("killed solver .*SIGKILL", ...)),
    case("killed-worker", f"py fit {POOL} 'f.ProcessPoolExecutor(1).submit(signal.raise_signal, 9)"
         ".result()'", "python3 fit.py", ("killed python3 fit.py .*SIGKILL",
         "exception .*BrokenProc")),
    case("not-installed", "", "set -e; trap 'seq 50' EXIT; samtoolz view", "not-found samtoolz"),
    case("not-installed-in-pipe", "", "samtoolz view | gzip >out.gz",
         "not-found samtoolz.*went on"),
    case("disk-full-in-pipe", "", "seq 99999 | dd of=/dev/full | cat", ("disk-full dd", None)),
    case("too-many-files", "py fit 'held = [open(\"fit.py\") for _ in range(99)]'",
         "ulimit -n 40; python3 fit.py", "resource-limit .*Too many open files"),
    case("file-size", "", "ulimit -f 1; seq 9999 >big", "resource-limit seq .*SIGXFSZ"),
    case("stage-gives-up", TRUNCATED, "set -eo pipefail; zcat a.gz | wc -l",
         "error gzip: a.gz: unexpected end of file"),
    case("stage-gives-up-unheeded", TRUNCATED, "zcat a.gz | wc -l",
         ("error gzip: a.gz: unexpected end of file; bash went on", None)),
    case("stage-has-a-bad-argument", "", "set -o pipefail; echo a | sed s/a | wc -l",
         "error sed: .*unterminated"),
    case("pipefail-behind-head", "", "set -o pipefail; yes | head -1", ("killed yes .*SIGPIPE",
         None)),
    case("own-time-out", "", "timeout .1 sleep 60", ("killed timeout ended its command", None)),
]

FINE = [
    case("reader-leaves-early", "py feed 'while True: print(1)'",
         "yes | head -1; python3 feed.py | head -1", None),
    case("tests-that-say-no", "", "echo a | grep b; cmp -s /bin/sh /dev/null; ls a; rm b; :", None),
    case("asks-whether-it-is-whole", TRUNCATED, "gunzip -t a.gz || echo again", None),
    case("stage-complains-and-another-fails", TRUNCATED, "zcat a.gz | wc -l; exit 3", None),
    case("grep-ends-the-job", "", "set -e; echo a | grep b", None),
    case("handled", f"py fit {HANDLED} 'except Exception: logging.exception(\"oops\")'",
         "python3 fit.py; python3 -c 'exit(1)'; true", None),
    case("handled-then-silent-failure",
         f"py fit {HANDLED} 'except Exception: traceback.print_exc()'",
         "python3 fit.py; seq -f 'epoch %g' 50; exit 3", None),
    case("handled-then-own-failure", "py fit 'import logging, sys' 'def load():' ' try: 1 / 0'"
         " ' except Exception: logging.exception(\"no cache\")' 'load()'"
         " 'print(\"epoch 1\", file=sys.stderr); exit(1)'", "python3 fit.py", None),
    case("ignored-at-exit", "py fit 'class A:' ' def __del__(self): 1 / 0' 'a = A(); exit(3)'",
         "python3 fit.py", None),
    case("prints-an-old-log", FIT + "python3 fit.py 2>old.log || true", "cat old.log; false; :",
         None),
    case("probes", "", "nvidia-smj || true\nif python3 -c 'import cupy'; then :; fi", None),
    case("retry-after-exception", FLAKY.format("nope"), "until python3 flaky.py; do :; done", None),
    case("retry-after-crash", FLAKY.format("abort()"),
         "until python3 flaky.py; do echo retrying; done", None),
    case("terminates-its-helper", "", "sleep 60 & kill $!; wait", None),
    case("kills-its-helper", "c server 'close(creat(\"up\", 0600)); sleep(60)' -includefcntl.h",
         "./server & until [ -e up ]; do :; done; kill -9 $!; wait $!; exit 0", None),
    case("driver-kills-its-helper", "c server 'sleep(60)'; py driver 'import subprocess as s'"
         " 'p = s.Popen(\"./server\"); p.kill(); p.wait()'", "python3 driver.py", None),
    case("pool-is-terminated", f"py fit {POOL} 'with m.Pool(2) as p: p.map(abs, [1])'",
         "python3 fit.py", None),
    case("own-time-outs", "c server 'sleep(60)'",
         "timeout .1 ./server; timeout --foreground -s KILL .1 ./server; true", None),
    case("fails-without-a-word", "", "echo 'warning: error bars cannot be drawn'; exit 3", None),
    case("fails-after-good-news", "", "echo 'error: 0.25'; echo '9 passed, 0 failed'; exit 1",
         None),
    case("fails-long-after-an-error", "", "cp a b; seq -f 'epoch %g' 50; exit 3", None),
    case("fails-after-no-news", "", "echo 'no errors, and no new files'; exit 1", None),
    case("quotes-a-crash", "echo Killed >old.log", "echo 'Segmentation fault'; cat old.log", None),
    case("exits-as-if-it-had-crashed", "", "exit 139", None),
]
# fmt: on


@pytest.mark.parametrize(("setup", "script", "expected"), WRONG + FINE)
def test_the_first_failure_is_named_and_nothing_else(setup, script, expected):
    prepare(setup)
    evidence = run(script)
    seen, unseen = expected if isinstance(expected, tuple) else (expected, expected)
    check(evidence, seen)
    if unseen is not ... and "& wait" not in script:  # bash may not mention a background job
        check(unwatched(evidence), unseen)


def test_a_crash_has_the_designs_shape():
    prepare(CRASH)
    evidence = run("./solver\necho finished")
    cause, (death,) = judged(evidence), deaths_among(evidence.ends)
    assert (cause.basis, cause.command, cause.pid, cause.at) == (
        "kernel",
        "solver",
        death.pid,
        death.at,
    )
    assert cause.evidence[0].startswith(f"job.sh: line 1: {death.pid:5} Segmentation fault")
    assert cause.fix == "to fail the job when this happens, add --crashes fail"
    assert set(vars(death)) == {"pid", "ppid", "command", "at", "exit"}


def test_a_stop_is_not_blamed_on_what_it_made_the_job_say():
    prepare(FIT + CRASH)
    evidence = run("./solver; python3 fit.py")
    began = (reason(Kind.STOP_REQUESTED, at=0), *evidence.reasons)
    check(evidence.replace(reasons=began), None)
    check(evidence.replace(reasons=[reason(Kind.WALL_TIME_LIMIT, at=99)]), SEGV + "[^;]*$")


RANKS = """for r in 2 0 1 3; do RANK=$r python3 rank.py {}; done; exit 1"""


@pytest.mark.parametrize(
    "redirection",
    ["", '2>&1 | sed "s/^/[$r] /"', "2>rank$r.log"],
    ids=["joined", "labelled", "own"],
)
@pytest.mark.parametrize("echo", ["ConnectionResetError('reset by peer')", "OSError('told to go')"])
def test_the_first_rank_is_named_and_not_its_victims(redirection, echo):
    code = f"raise KeyError('shard 2') if os.environ['RANK'] == '2' else {echo}"
    Path("rank.py").write_text(f"import os\n{code}")
    evidence = run(RANKS.format(redirection))
    own = [output_of(path, rank=int(path.stem[4:])) for path in sorted(Path().glob("rank?.log"))]
    first = Rank(rank=2, launch=1, step=None, host="h", exit=Exit(code=1))
    evidence = evidence.replace(failed_rank=first, outputs=(*evidence.outputs, *own))
    for view in (evidence, unwatched(evidence)):
        assert check(view, "exception rank 2: KeyError: 'shard 2'").rank == 2


def test_a_rank_that_ends_in_silence_is_not_given_its_victims_words():
    prepare(
        "py rank 'import os' 'if os.environ[\"RANK\"] == \"2\": exit(3)' 'raise BrokenPipeError'"
    )
    first = Rank(rank=2, launch=1, step=None, host="h", exit=Exit(code=3))
    evidence = run(RANKS.format("")).replace(failed_rank=first)
    for view in (evidence, unwatched(evidence)):
        check(view, "error rank 2: .* exited with code 3")


def test_only_the_failed_steps_lines_explain_the_job():
    prepare(FIT + "py extra 1/0")
    label = "python3 {0}.py 2>&1 | sed 's/^/{0:5} | /'\n".format
    evidence = unwatched(run(label("extra") + label("fit") + "exit 1"))
    cause = check(evidence.replace(steps=["extra", "fit"], step="fit"), "exception step fit: Value")
    assert cause.step == "fit"


def test_a_memory_limit_is_put_down_to_the_process_that_took_the_memory():
    prepare(KILLED)
    evidence = run("./solver; true")
    evidence = evidence.replace(reasons=[reason(Kind.MEMORY_LIMIT, at=9)])
    for view in (evidence, unwatched(evidence)):
        check(view, "out-of-memory solver took the memory")

    def holding(*pairs):
        held = [Footprint(pid=n, command=c, memory=m << 20) for n, (c, m) in enumerate(pairs)]
        return Evidence(reasons=evidence.reasons, footprints=held, memory_limit=60 << 20)

    check(holding(("cat", 1), ("sorter", 59)), "out-of-memory sorter .*59 MiB of the job's 60 MiB")
    check(holding(("java", 30), *[("worker", 10)] * 8), "out-of-memory 8 processes of worker")
    check(holding(), None)


@pytest.mark.parametrize(
    ("words", "kind"),
    [("x: command not found", "not-found"), ("x: is not executable; try chmod +x x", "permission")],
)
def test_a_leader_that_cannot_start_has_a_kind(words, kind):
    check(Evidence(reasons=[reason(Kind.LAUNCH_FAILED, message=words)]), f"{kind} x: ")


def py(*lines):
    return "py fit 'import fcntl, os, signal, subprocess as s, threading as t, time' " + " ".join(
        f"'{line}'" for line in ("signal.alarm(60)", *lines)
    )


# The pair is for a job that has stalled, and for one that has reached its time limit.
# fmt: off
HANGS = [
    case("lock", py('fcntl.flock(f := open("data.lock"), fcntl.LOCK_EX)'),
         "exec 9>data.lock; flock 9; python3 fit.py 9>&- | cat",
         ["blocked python3 .*lock on .*data.lock, held by bash"] * 2),
    case("holder-of-the-lock", "mkfifo in.fifo",
         "exec 9>a; flock 9; flock a true 9>&- & cat in.fifo; :",
         ["blocked cat .*FIFO in.fifo"] * 2),
    case("unread-pipe", py('s.Popen(["seq", "999999"], stdout=s.PIPE).wait()'), "python3 fit.py",
         ["blocked seq .*pipe, which is full and unread by python3.* in turn"] * 2),
    case("unread-pipe-of-a-poller", py('p = s.Popen(["seq", "999999"], stdout=s.PIPE)',
         "while p.poll() is None: time.sleep(.01)"), "python3 fit.py", ["blocked seq .*full"] * 2),
    case("unclosed-pipe", py('p = s.Popen("cat", stdin=s.PIPE); p.wait()'), "python3 fit.py",
         ["blocked cat .*pipe, which is empty and held open by python3"] * 2),
    case("fifo", "mkfifo reads.fifo", "sleep 60 & sort reads.fifo | cat",
         ["blocked sort .*reads.fifo"] * 2),
    case("terminal", py("os.read(os.openpty()[1], 1)"), "python3 fit.py",
         ["blocked .*terminal"] * 2),
    case("suspended", py("signal.raise_signal(signal.SIGSTOP)"), "python3 fit.py | cat",
         ["blocked python3 .*suspended"] * 2),
    case("threads", py("t.Event().wait()"), "python3 fit.py | tee log",
         ["blocked python3 .*futex"] * 2),
    case("network", py("import socket", 'a = socket.create_server(("127.0.0.1", 0))',
         "socket.create_connection(a.getsockname()).recv(1)"), "python3 fit.py",
         ["blocked python3 .*network socket to 127.0.0.1"] * 2),
    case("spinning", py("while True: pass"), "python3 fit.py | cat", ["blocked python3 .*spinning",
         None]),
    case("sleeping", "", "sleep 60; :", ["blocked sleep .*sleeping", None]),
    case("slow-reader", "", "seq 999999 | sleep 60", ["blocked seq .*unread by sleep", None]),
    case("dead-thread", py("t.Thread(target=lambda: 1 / 0).start(); t.Event().wait()"),
         "python3 fit.py", ["exception ZeroDivisionError.*the job then hung"] * 2),
    case("dead-writer", CRASH + "mkfifo a", "./solver; cat a; :",
         [SEGV + ".*the job then hung"] * 2),
]
# fmt: on


@pytest.mark.parametrize(("setup", "script", "expected"), HANGS)
def test_a_hang_is_put_down_to_the_wait_at_its_root(setup, script, expected):
    prepare(setup)
    with open("job.log", "wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        job = subprocess.Popen(["bash", "-c", script], env=environment(), **streams)
    seen, looks = {}, [{}]

    def has_settled():
        table = {process.pid: process for process in procfs.walk(lambda: [job.pid])}
        found = waits.read_waits(table, looks[-1])
        seen.update(table), looks.append(waits.activity(table))
        evidence = Evidence(waits=found, outputs=[output_of("job.log")])
        try:
            for kind, words in zip((Kind.STALLED, Kind.WALL_TIME_LIMIT), expected, strict=True):
                check(evidence.replace(reasons=[reason(kind, at=9)]), words)
            check(evidence, expected[1])  # as while it runs
        except AssertionError as error:
            print(error)
            return False
        return True

    try:
        until(has_settled, "the job to hang as expected", patience=15)
    finally:
        seen.update({process.pid: process for process in procfs.walk(lambda: [job.pid])})
        for process in seen.values():
            pidfd.send(*process.identity, signal.SIGKILL)
        job.wait()
