"""The manual agrees with the product, and its examples run.

Each page's `sh`, `console`, `python` and `toml` blocks are run in order in one folder, with
stand-ins for the reader's own programs. A comment on the line before a block changes that:
`<!-- file: NAME -->` saves it, `<!-- needs: MODULE -->` skips it without that module, and
`<!-- not run: WHY -->` skips it.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from obit import compat
from obit.cli.main import COMMANDS, load

from harness import OBIT, ROOT, obit

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?m)^(?:<!-- ([a-z ]+): (.*) -->\n)?```(\w*)\n((?s:.*?))^```$")
PROGRAMS = ("train.sh", "evaluate.sh", "assemble.sh", "test.sh", "solver", "worker", "simulate")
FILES = {
    "train.py": "print('trained')\n",
    "models.txt": "a.pt\nb.pt\n",
    "job.pbs": "#!/bin/sh\n#PBS -l walltime=60\ntrue\n",
    "job.sbatch": "#!/bin/sh\n#SBATCH --time=1\ntrue\n",
    "obit-home/config.toml": 'cpus = 64\nmemory = "256G"\ngpus = 8\n',
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_reference_is_what_help_says():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make-reference"], text=True)
    assert (ROOT / "docs/reference.md").read_text() == made


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


@each_page
def test_every_command_and_option_that_is_named_exists(page):
    for name, rest in re.findall(r"(?:`|^\$? ?)obit ([a-z_]+)([^`\n|]*)", page.read_text()):
        if name in COMMANDS:
            options = [o for group in load(name).COMMAND.options.values() for o in group]
            own = re.split(r" -- | '| \./|#", rest)[0]
            assert set(re.findall(r" (--[a-z-]+)", own)) <= {
                "--help",
                *(o.spelling for o in options),
            }
        elif f"`obit {name}" in page.read_text():
            assert name in compat.NAMES


def run(command, env):
    done = subprocess.run(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
        start_new_session=True,
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"


def run_session(text, env):
    """`$ cat FILE` shows the reader a file, so the lines after it are saved as that file."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        if command.startswith("cat "):
            Path(command[4:]).write_text(shown)
            Path(command[4:]).chmod(0o755)
        else:
            # A session may show a job that fails, but never a refusal.
            run(["bash", "-c", f"{command}\ncase $? in 125|126|127) exit 1;; esac"], env)


def check_toml(text):
    if {"command", "steps"} & tomllib.loads(text).keys():
        done = obit("check", "-", input=text)
    else:
        Path("other-home").mkdir(exist_ok=True)
        Path("other-home/config.toml").write_text(text)
        done = obit("doctor", env={**os.environ, "OBIT_HOME": os.path.abspath("other-home")})
        assert re.search(r"^ok +config.toml", done.stdout, re.MULTILINE), done.stdout
    assert done.returncode == 0, done.stderr


@pytest.fixture
def reader(tmp_path):
    """The environment of someone who has the programs that the examples name."""
    Path("obit-home").mkdir()
    Path("examples").symlink_to(ROOT / "examples")
    for name, text in {**dict.fromkeys(PROGRAMS, "#!/bin/sh\nsleep 0.2\n"), **FILES}.items():
        Path(name).write_text(text)
        Path(name).chmod(0o755)
    path = f"{tmp_path}/obit-bin:{os.path.dirname(OBIT)}:{os.environ['PATH']}"
    # With no configuration, Slurm's commands would look for a cluster through DNS.
    yield {**os.environ, "HOME": str(tmp_path), "PATH": path, "SLURM_CONF": os.devnull}
    if obit("daemon", "status").returncode == 0:
        obit("stop", "--all", "--grace", 0, "--wait")
        obit("daemon", "stop")


def examples(page):
    blocks = BLOCK.findall(page.read_text())
    return [b for b in blocks if b[2] in ("sh", "console", "python", "toml") and b[0] != "not run"]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, reader):
    if any("--engine slurm" in text for *_, text in examples(page)):
        run([OBIT, "pause"], reader)  # they are checked and queued, but there is no cluster
    for mark, argument, language, text in examples(page):
        if mark == "file":
            Path(argument).write_text(text)
            Path(argument).chmod(0o755)
        elif mark == "needs" and importlib.util.find_spec(argument) is None:
            continue
        elif language == "console":
            run_session(text, reader)
        elif language == "toml":
            check_toml(text)
        else:
            run(
                [sys.executable, "-c", text] if language == "python" else ["bash", "-ec", text],
                reader,
            )
