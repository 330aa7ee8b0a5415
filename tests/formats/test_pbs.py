import os
import re
from pathlib import Path

import pytest

from obit.formats import Source, pbs
from obit.model.errors import BadInput
from obit.model.placeholders import placeholder, spelled_out

G = 1 << 30


def script(*directives, body="true"):
    return "#!/bin/sh\n" + "".join(f"#PBS {line}\n" for line in directives) + body + "\n"


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("-l nodes=2:ppn=4:gpus=1+big:ppn=2", {"cpus": 10, "gpus": 2, "nodes": 3}),
        ("-l nodes=2:ppn=2,pmem=1GB", {"request_memory": 4 * G}),
        ("-l nodes=2,mem=1gb", {"cpus": 2, "request_memory": G}),
        ("-l select=2:ncpus=3:mem=1gb+ncpus=1:ngpus=2", {"cpus": 7, "request_memory": 2 * G}),
        ("-l select=2:ncpus=4:mpiprocs=2", {"tasks": 4, "nodes": 2}),
        ("-L tasks=2:lprocs=4:memory=1gb", {"cpus": 8, "request_memory": 2 * G}),
        ("-l ncpus=4,ngpus=1", {"cpus": 4, "gpus": 1}),
        ("-l procs=3 -l mem=2048", {"cpus": 3, "request_memory": 2048}),
        ("-l nodes=2,ncpus=16", {"cpus": 16, "nodes": 2}),
        ("-l nodes=2: ppn=4", {"cpus": 8}),
        ("-l nodes=2:ppn=all", {"cpus": 2}),
        ("-l walltime=1w1D,cput=2-00:00:01", {"time": 8 * 86400, "cpu_time": 172801}),
        ("-l wd", {"folder": placeholder("folder")}),
        ("-l mem=1kw", {"request_memory": 8192}),
        ("-l walltime=10:00,cput=90", {"time": 600, "cpu_time": 90}),
        ("-l walltime=1:00:00:00 -l walltime=5", {"time": 5}),
        ("-l nodes=1:ppn=2, walltime=7", {"cpus": 2, "time": 7}),
        ("-l nodes=1:ppn=2,\\\n walltime=7", {"cpus": 2, "time": 7}),
        ("\t\u2013l\xa0walltime=7\t# it's short", {"time": 7}),
        ("-K 6 -p -5 -hV", {"grace": 6, "priority": -5, "hold": True, "keep_env": None}),
    ],
)
def test_directives_are_read_as_totals(job, line, fields):
    spec = job(script(line))
    assert {name: getattr(spec, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("line", "stdout", "stderr"),
    [
        ("-N n", "{folder}/n.o{array_id}", "{folder}/n.e{array_id}"),
        ("-j oe -o /x/out", "/x/out", "/x/out"),
        ("-j eo -e host:err", "{env:HOME}/err", "{env:HOME}/err"),
        ("-o logs/ -e .", "{folder}/logs/job.o{array_id}", "{folder}/./job.e{array_id}"),
        ("-t 1-2 -o /o -e /dev/null", "/o-{index}", "/dev/null"),
        ("-J 1-2 -o /o^array_index^", "/o{index}", "{folder}/job.e{array_id}.{index}"),
        ("-o $PBS_O_WORKDIR/o -e ~/${PBS_JOBNAME}", "{folder}/o", "{env:HOME}/{name}"),
    ],
)
def test_output_goes_where_pbs_puts_it(job, line, stdout, stderr):
    spec = job(script(line))
    assert (spelled_out(spec.stdout), spelled_out(spec.stderr)) == (stdout, stderr)


def test_dependencies_name_obits_ids(job):
    after = job(script("-W depend=afterok:1.srv:2[].srv,afternotok:3,umask=22")).after
    assert [(one.id, one.on) for one in after] == [
        ("1", "success"),
        ("2", "success"),
        ("3", "failure"),
    ]


def test_nothing_is_dropped_in_silence(read):
    lines = ("-A lab", "-q long", "-l place=free", "-W group_list=g", "-Z what", "-l nodes=1:ib")
    warnings = read(script(*lines, body="true\n#PBS -N late")).warnings
    for number, line in (*enumerate(lines, 2), (9, "#PBS -N late")):
        assert any(warning.startswith(f"job: line {number}: {line} ") for warning in warnings)


def test_another_systems_directives_earn_a_warning(read):
    warnings = read(script("-N n", body="#SBATCH -c 2")).warnings
    assert warnings == ["job: line 3: #SBATCH lines are ignored"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-l walltime=1hr", "job: line 2: -l walltime=1hr: '1hr' is not a time"),
        ("-l mem=lots", "'lots' is not a size"),
        ("-l walltime = 5", "no space around the ="),
        ("-l nodes=1:ppn=x", "'x' is not a whole number"),
        ("-l nodes=99999:ppn=99999", "more than the limit"),
        ("-t 1-999999999999", "more tasks than the 100000"),
        ("-N", "line 2: -N needs a value"),
        ("-N 'a", "line 2: a quote is not closed"),
        ("-W depend=afterok:$JOB", "variables in a directive are not expanded"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(read, line, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(script(line))


def test_qsubs_command_line_beats_the_script():
    options, operands = pbs.GRAMMAR.parse(["-N", "b", "-lwalltime=9", "-F", "x 'y z'", "file"])
    source = Source(name="file", text=script("-N a -l walltime=1,ncpus=2"))
    (spec,) = pbs.read(source, options).jobs
    assert (operands, spec.name, spec.time, spec.cpus) == (["file"], "b", 9, 2)
    assert spec.steps[0].argv[-2:] == ("x", "y z")


def test_a_script_saved_on_windows_runs_at_home_with_pbss_environment(run, tmp_path):
    os.mkdir("home")
    body = 'echo "$PWD $PBS_O_WORKDIR $PBS_NP $(wc -l <$PBS_NODEFILE) $A $B ${C-unset}"; echo e >&2'
    text = f"#PBS -N n -l nodes=2:ppn=2 -j oe\n#PBS -v A=\"'x,y'\",B\n{body}\n"
    env = os.environ | {"HOME": f"{tmp_path}/home", "B": "b", "C": "c"}
    result = run(text.replace("\n", "\r\n").encode("utf-8-sig"), env=env)
    assert result.returncode == 0, result.stderr
    (output,) = Path().glob("n.[oe]*")
    assert output.read_text() == f"{tmp_path}/home {tmp_path} 4 4 x,y b unset\ne\n"
