"""Each recogniser, on what the real program prints as it fails."""

from pathlib import Path

import pytest
from cause.real import case, check, prepare, run, unwatched

from obit.cause.recognisers import RECOGNISERS
from obit.model.excerpt import SHELL_NOTICES

from stage import needs


def python(name, code, expected):
    return case(f"python-{name}", f"cat >fit.py <<'END'\n{code}\nEND", "python3 fit.py", expected)


def c(name, body, expected, options="", arguments=""):
    setup = f"c solver '{body}' {options}"
    return case(f"c-{name}", setup, f"./solver {arguments}", expected, "cc")


def source(needs, name, file, code, command, expected, build=""):
    setup = f"cat >{file} <<'END'\n{code}\nEND\n{build}"
    return case(f"{needs.split()[0]}-{name}", setup, command, expected, needs)


def inline(program, name, code, expected, option="-e"):
    return case(f"{program}-{name}", "", f"{program} {option} '{code}'", expected, program)


def java(name, body, expected, options=""):
    code = f"class A {{ public static void main(String[] a) throws Exception {{\n{body} }} }}"
    return source("javac", name, "A.java", code, f"java {options} A.java", expected)


def rust(name, body, expected):
    code = f"fn main() -> std::io::Result<()> {{\n{body}; Ok(()) }}"
    return source("rustc", name, "a.rs", code, "./a", expected, "rustc -Awarnings a.rs")


def go(name, body, expected):
    code = f"package main\nfunc main() {{ {body} }}"
    return source("go", name, "a.go", code, "./a", expected, "go build a.go")


def fortran(name, body, expected):
    code = f"integer :: a(3), n = 5\ninteger, pointer :: p => null()\n{body}\nend"
    build = "gfortran -g -fcheck=bounds a.f90 -o a"
    return source("gfortran", name, "a.f90", code, "./a", expected, build)


def make(name, rules, expected):
    return source("make cc", name, "Makefile", rules, "make -j2", expected)


def mpi(library, name, fault, expected):
    code = f"""#include <mpi.h>
int main() {{ int r; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &r); if (r == 1) {fault};
MPI_Barrier(MPI_COMM_WORLD); MPI_Finalize(); }}"""
    options = "-l" if library == "mpich" else "--allow-run-as-root --oversubscribe --tag-output"
    command, build = f"mpiexec.{library} {options} -n 2 ./a", f"mpicc.{library} a.c -o a"
    return source(f"mpicc.{library}", name, "a.c", code, command, expected, build)


POOL = "import concurrent.futures as f, multiprocessing as m\nm.set_start_method('fork')\n"
TESTS = "def test_sum(): assert 1 + 1 == 3\ndef test_key(): {}['k']"
PYTEST = "python3 -m pytest -q -p no:cacheprovider"

# fmt: off
CASES = [
    python("plain", "import json\njson.loads('')",
           r"exception json.decoder.JSONDecodeError: Expecting value.* \(fit.py:2\)$"),
    python("module", "import tortch", "not-found ModuleNotFoundError: No module named 'tortch'"),
    python("assert", "x = 1\nassert x > 3", r"assertion AssertionError: assert x > 3 \(fit.py:2"),
    python("own-class", "class Diverged(Exception): pass\nraise Diverged('at 3\\nand on')",
           r"exception Diverged: at 3 \("),
    python("chain", "try: open('a.toml')\nexcept OSError as e: raise ValueError('bad run') from e",
           "not-found ValueError: bad run, after FileNotFoundError.*a.toml"),
    python("clean-up", "try: bytes(1 << 60)\nfinally: None.close()",
           "out-of-memory AttributeError.*, after MemoryError"),
    python("group", "import asyncio\nasync def f(): 1 / 0\nasync def main():\n"
           "  async with asyncio.TaskGroup() as g: g.create_task(f())\nasyncio.run(main())",
           r"exception ZeroDivisionError: division by zero \(fit.py:2"),
    python("nested-group", "G = ExceptionGroup\nraise G('g', [G('h', [KeyError(1)]), OSError()])",
           "exception .*KeyError: 1"),
    python("remote", POOL + "def work(): 1 / 0\nf.ProcessPoolExecutor(1).submit(work).result()",
           r"exception ZeroDivisionError: division by zero \(fit.py:3\)$"),
    python("process", POOL + "p = m.Process(target=lambda: {}['k']); p.start(); p.join()\n"
           "raise SystemExit(p.exitcode)", "exception KeyError: 'k'"),
    python("recursion", "def f(): g()\ndef g(): f()\nf()", "exception RecursionError"),
    python("syntax", "x = (", r"exception SyntaxError: .* \(fit.py:1"),
    python("faulthandler",
           "import ctypes, faulthandler\nfaulthandler.enable()\nctypes.string_at(0)",
           "crash python3 fit.py was killed by SIGSEGV.*Fatal Python error"),
    python("gpu", "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')",
           "gpu-out-of-memory RuntimeError: CUDA out of memory"),
    python("logged", "import logging\ntry: 1 / 0\nexcept Exception:"
           " logging.exception('no'); exit(2)",
           "exception ZeroDivisionError"),
    python("exit", "raise SystemExit('the input has an invalid header')", "error .*invalid header"),
    python("argparse", "import argparse as a\np = a.ArgumentParser()\np.add_argument('x')\n"
           "p.parse_args()", "error fit.py: error: the following arguments are required"),
    python("lack", "raise SystemExit('the config has no model')", "error .*has no model"),
    source("python3", "unittest", "test_a.py", "import unittest\nclass T(unittest.TestCase):\n"
           "  def test_sum(s): s.assertEqual(1, 2)", "python3 -m unittest",
           "assertion .*test_sum failed: AssertionError: 1 != 2"),
    case("python-no-script", "", "python3 fit.py", "not-found .*can't open file"),
    case("python-no-module", "", "python3 -m tortch", "not-found .*No module named tortch"),
    source("python3", "pytest", "test_a.py", TESTS, PYTEST,
           r"assertion .*test_sum failed: assert \(1 \+ 1\) == 3"),
    source("python3", "pytest-summary", "test_a.py", TESTS, PYTEST + " --tb=no",
           "assertion .*test_sum failed"),
    source("python3", "pytest-collect", "test_a.py", "import tortch", PYTEST,
           "not-found .*test_a.py: ModuleNotFoundError"),

    c("assert", "assert(argc > 3)", "assertion solver was killed by SIGABRT.*`argc > 3' failed"),
    c("double-free", "char *p = malloc(9); free(p); free(p)", "crash solver .*double free"),
    c("smash", "char b[8]; strcpy(b, argv[1])", "crash solver .*stack smashing",
      "-fstack-protector-all", "a" * 40),
    c("asan", "char *p = malloc(9); p[20] = 1", "crash .*AddressSanitizer: heap-buffer-overflow",
      "-g -fsanitize=address"),
    c("ubsan", "return 2147483647 + argc", "crash .*signed integer overflow",
      "-fsanitize=undefined -fno-sanitize-recover"),
    c("perror", 'fopen("/no/in.dat", "r"); perror("in.dat"); return 1',
      "not-found .*in.dat: No such"),
    c("own-words", 'fputs("fatal: mesh is not closed\\n", stderr); abort()',
      "crash solver was killed by SIGABRT.*mesh is not closed"),
    c("illegal", "__builtin_trap()", "crash solver was killed by SIG(ILL|TRAP)"),
    source("g++", "terminate", "a.cc",
           "#include <vector>\nint main() { std::vector<int>().at(3); }",
           "./a", "exception a was killed by SIGABRT.*std::out_of_range: vector", "g++ a.cc -o a"),
    source("g++", "bad-alloc", "a.cc", "int main() { new char[1L << 60]; }",
           "./a", "out-of-memory .*std::bad_alloc", "g++ a.cc -o a"),
    case("loader", "echo 'int f;' | cc -shared -xc - -o libgone.so\n"
         "c solver 'extern int f; return f' -L. -lgone; rm libgone.so",
         "./solver", "not-found ./solver is missing the library libgone.so", "cc"),
    fortran("bounds", "a(n) = 1", r"exception Fortran runtime error: Index '5'.* \(a.f90:3"),
    fortran("open", "open(10, file='in.dat', status='old')", "not-found .*in.dat"),
    fortran("stop", "error stop 'diverged'", "error .*ERROR STOP diverged"),
    fortran("segv", "p = 1", "crash a was killed by SIGSEGV"),

    java("cause", 'try { new java.io.FileReader("in.dat"); }'
         ' catch (Exception e) { throw new RuntimeException("no input", e); }',
         r"not-found java.lang.RuntimeException: no input, after .*in.dat.* \(A.java:2"),
    java("heap", "var x = new long[1 << 27];", "out-of-memory .*Java heap space", "-Xmx64m"),
    java("compile", "int x = y;", r"build-error error: cannot find symbol \(A.java:2"),
    case("java-class", "", "java Nope", "not-found .*main class Nope", "java"),
    case("java-start", "", "java -Xmx1k A", "error .*java cannot start: Too small", "java"),
    source("node", "throw", "a.js", "null.x", "node a.js", r"exception TypeError: .* \(a.js:1"),
    inline("node", "module", 'require("nope")', "not-found .*Cannot find module 'nope'"),
    inline("node", "rejection", 'Promise.reject(new RangeError("far"))',
           "exception .*RangeError: far"),
    inline("node", "value", 'throw "boo"', "exception .*uncaught boo"),
    inline("node", "heap", "a = []; for (i = 0; i < 3e6; i++) a.push({i})",
           "out-of-memory .*JavaScript heap", "--max-old-space-size=16 -e"),
    rust("panic", "Vec::<u8>::new()[3]", r"exception panic: index out of bounds.* \(a.rs:2"),
    rust("result", 'std::fs::File::open("in.dat")?', "not-found .*No such file"),
    source("rustc", "compile", "a.rs", "fn main() { x }", "rustc a.rs",
           r"build-error error\[E0425\]: cannot find value `x`.* \(a.rs:1"),
    go("panic", "var p *int; *p = 1", r"exception panic: .*nil pointer.* \(a.go:2"),
    go("deadlock", "<-make(chan int)", "exception fatal error: all goroutines are asleep"),
    source("go", "compile", "a.go", "package main\nfunc main() { x() }", "go build a.go",
           r"build-error undefined: x \(a.go:2"),
    inline("Rscript", "stop", 'try(log("a")); f <- function() stop("no fit"); f()',
           "exception .*Error: no fit"),
    inline("Rscript", "package", "library(nope)", "not-found .*no package called .nope"),
    inline("Rscript", "file", 'read.csv("in.csv")', "not-found .*cannot open file 'in.csv'"),
    inline("Rscript", "wrapped", f"lm({'y' * 50} ~ x)", "exception .*object 'y+' not found"),
    inline("julia", "error", 'error("no fit")', "exception .*no fit"),
    source("julia", "task", "a.jl", "fetch(@async sqrt(-1))", "julia a.jl",
           r"exception TaskFailedException, after DomainError.* \(a.jl:1"),
    inline("julia", "package", "using Nope", "not-found .*Package Nope not found"),
    inline("julia", "segv", "print(unsafe_load(Ptr{Int}(0)))", "crash julia was killed by SIGSEGV"),
    source("perl", "die", "a.pl", 'use warnings; print $x + 1, "\\n"; warn "odd";\ndie "no fit"',
           "perl a.pl", r"exception no fit \(a.pl:2"),
    inline("perl", "module", "use Nope", "not-found .*Can't locate Nope.pm"),
    inline("perl", "open", 'open F, "in.dat" or die "in.dat: $!"', "not-found .*in.dat"),
    source("ruby", "raise", "a.rb", 'Integer("x") rescue raise "no fit"', "ruby a.rb",
           r"exception RuntimeError: no fit, after invalid value.* \(a.rb:1"),
    inline("ruby", "require", 'require "nope"', "not-found .*cannot load such file -- nope"),
    inline("php", "throw", 'throw new Exception("no fit");', "exception .*no fit", "-r"),
    inline("lua5.4", "error", 'error("no fit")', "exception .*no fit"),
    inline("gawk", "fatal", "BEGIN { x = 0; print 1 / x }", "error gawk: .*division by zero", ""),

    make("compile", "all: slow bad\nslow:\n\t@sleep .2; seq -f 'compiling part %g' 200\n"
         "bad:\n\t@echo 'int x = nope; int y = later;' | cc -c -xc -", "build-error .*nope"),
    make("header", "all:\n\techo '#include <nope.h>' | cc -c -xc -", "build-error .*nope.h"),
    make("link", "all:\n\techo 'int f(); int main() { f(); }' | cc -xc -",
         "build-error .*undefined reference to `f'"),
    make("library", "all:\n\techo 'int main() {}' | cc -xc - -lnope", "build-error .*find -lnope"),
    make("rule", "all: a.c", "build-error make: No rule to make target 'a.c'"),
    make("tool", "all:\n\tsamtoolz view", "not-found samtoolz: command not found"),
    make("recipe", "all:\n\t-false\n\tfalse", r"build-error .*recipe for all .* \(Makefile:3"),
    make("script", "all:\n\tpython3 -c '1 / 0'", "exception .*ZeroDivisionError"),
    make("crash", "all:\n\tpython3 -c 'import os; os.abort()'", "crash .*SIGABRT"),
    source("clang", "compile", "a.c", "int x = y;", "clang -fcolor-diagnostics -c a.c",
           r"build-error .*undeclared identifier 'y' \(a.c:1"),
    source("gfortran", "compile", "a.f90", "x = = 1\nend", "gfortran a.f90",
           r"build-error error: Invalid character.* \(a.f90:1"),
    source("cmake", "package", "CMakeLists.txt", "project(x NONE)\nfind_package(Nope REQUIRED)",
           "cmake .", r"build-error CMake: .*FindNope.* \(CMakeLists.txt:2"),
    source("ninja cc", "compile", "build.ninja", "rule c\n command = cc -c $in\nbuild a.o: c a.c",
           "echo 'int x = y;' >a.c; ninja", r"build-error error: .y. undeclared.* \(a.c:1"),
    source("ninja", "input", "build.ninja", "build a: phony b", "ninja",
           "build-error ninja: error"),

    mpi("mpich", "abort", "MPI_Abort(MPI_COMM_WORLD, 7)", "error rank 1: .*MPI_Abort .* code 7"),
    mpi("mpich", "misuse", "MPI_Send(&r, 1, MPI_INT, 9, 0, MPI_COMM_WORLD)",
        "error rank 1: .*Invalid rank"),
    mpi("mpich", "segv", "*(volatile int *)0 = 1", "crash .*killed by SIGSEGV"),
    mpi("openmpi", "segv", "*(volatile int *)0 = 1", "crash rank 1: .*killed by SIGSEGV"),
    mpi("openmpi", "exit", "return 3", "error rank 1: .*exited with code 3"),

    case("dd", "", "seq 99999 | dd of=/dev/full", "disk-full dd: .*No space left"),
    case("sort", "", "sort in.dat", "not-found sort: cannot read: in.dat"),
    case("tar", "", "tar xf in.tar", "not-found tar: in.tar: Cannot open"),
    case("gzip", "seq 9999 | gzip | head -c 99 >a.gz", "gzip -d a.gz",
         "error gzip: a.gz: unexpected"),
    case("sed", "", "echo a | sed s/a", "error sed: .*unterminated"),
    case("git", "", "git -C / show nope", "error .*fatal: ", "git"),
    case("echo", "", "echo 'ERROR: no samples in sheet' >&2; exit 4", "error ERROR: no samples"),
    case("xargs", "c solver 'abort()'", "echo a | xargs ./solver", "crash solver .*SIGABRT", "cc"),
]
# fmt: on


@pytest.mark.parametrize(("setup", "script", "expected"), CASES)
def test_a_real_failure_is_named_whether_or_not_its_death_was_seen(setup, script, expected):
    prepare(setup)
    evidence = run(script)
    check(evidence, expected)
    check(unwatched(evidence), expected)


SHELL_FAULTS = {
    "samtoolz view": "not-found samtoolz: command not found",
    "./data": "permission .*data",
    "./lost.sh": "not-found ./lost.sh.*interpreter",
    "./windows.sh": "not-found ./windows.sh.*CRLF",
    "./windows-env.sh": "error .*CRLF",
    "cd /nope": "not-found .*/nope",
    "set -u; echo $NOPE": "error NOPE: (unbound|parameter)",
    "if then\nfi fi": "error .*(yntax|parse) error",
    "\r\ntrue\r": "error a script has Windows",
    "set -e\r\nexit 1\r": "error a script has Windows",
}


@pytest.mark.parametrize(
    "shell",
    [pytest.param(s, marks=needs(s.split()[0])) for s in ("bash", "dash", "zsh", "busybox sh")],
)
def test_each_shells_own_errors_are_named(shell):
    prepare(
        r"touch data; printf '#!/no/python\n' >lost.sh; printf '#!/bin/sh\r\n' >windows.sh;"
        r"printf '#!/usr/bin/env bash\r\n' >windows-env.sh; chmod +x *.sh"
    )
    for script, expected in SHELL_FAULTS.items():
        evidence = run(script, shell)
        check(evidence, expected)
        check(unwatched(evidence), expected)
        Path("job.log").unlink()


@needs("cc")
@pytest.mark.parametrize(
    "shell", [pytest.param(s, marks=needs(s.split()[0])) for s in ("bash", "dash", "busybox sh")]
)
@pytest.mark.parametrize("signal", ["SEGV", "KILL", "BUS", "FPE", "XCPU"])
def test_a_shells_line_about_a_signal_is_enough(shell, signal):
    prepare(f"c solver 'raise(SIG{signal})'")
    evidence = unwatched(run("echo | N=1 ./solver a\necho finished", shell))
    who = "solver" if shell == "bash" else "a command"
    cause = check(evidence, rf"\S+ {who} was killed by SIG{signal}.*; \w+ went on and exited 0")
    assert cause.basis == "output" and (cause.pid is not None) == (shell == "bash")


def test_no_line_of_a_shells_escapes_the_keepers_quick_look():
    """The keeper has a successful job's output examined only if it has one of SHELL_NOTICES."""
    cues = {cue for row in RECOGNISERS if row.by_shell for cue in row.cues} - {"Terminated"}
    cues = {cue.replace("required file", "required file not found") for cue in cues}
    assert [cue for cue in cues if not any(words in cue for words in SHELL_NOTICES)] == []
