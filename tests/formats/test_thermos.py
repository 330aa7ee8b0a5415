import graphlib
import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.model.errors import BadInput
from obit.model.graph import find_cycle
from obit.model.placeholders import spelled_out
from obit.model.spec import Step


def process(name, **more):
    return {"name": name, "cmdline": "true", **more}


def task(*processes, order=(), **more):
    return json.dumps({"processes": processes, "constraints": [{"order": order}], **more})


def test_a_task_has_thermoss_defaults(job):
    spec = job(task(*map(process, "abc"), order=list("abc"), finalization_wait=7))
    assert [step.after for step in spec.steps] == [(), ("a",), ("b",)]
    assert spec.steps[0] == Step(name="a", argv=("bash", "-c", "true"), min_duration=5)
    assert (spec.title, spec.grace, spec.finalization_wait) == ("a", 7, 7)


def test_memory_and_disk_are_limits_only_when_enforced(job):
    text = task(process("a"), resources={"cpu": 0.5, "ram": 1024, "disk": 2048.0})
    assert (job(text).request_memory, job(text).memory, job(text).disk) == (1024, None, None)
    assert (job(text, enforce=True).memory, job(text, enforce=True).disk) == (1024, 2048)


def test_a_task_is_found_within_an_aurora_job(read):
    inner = {"name": "{{processes[0].name}}", "processes": [process("a", cmdline="echo {{role}}")]}
    outer = {"name": "{{task.name}}", "role": "www", "instances": 3, "max_task_failures": 2}
    job_file = read(json.dumps({"jobs": [{**outer, "task": inner}]}))
    (spec,) = job_file.jobs
    assert (spec.name, spec.array.indices, spec.retries) == ("a", (0, 1, 2), 1)
    assert spec.steps[0].argv[2] == "echo www"
    assert "role" in job_file.warnings[0]


def test_one_instance_of_a_job_knows_its_number(job):
    spec = job(json.dumps({"instance": 3, "role": "www", "task": {"processes": [process("a")]}}))
    assert spec.array.indices == (3,)


def test_a_template_may_be_anothers_index(job):
    argv = job(task(process("web", cmdline="{{thermos.ports[{{name}}]}}"))).steps[0].argv
    assert spelled_out(argv[2]) == "{port:web}"


def test_templates_that_can_be_known_are_filled(job):
    line = "{{thermos.ports[http]}} {{thermos.task_id}} {{mesos.instance}} {{name}} {{&x}}"
    argv = job(task(process("a", cmdline=line))).steps[0].argv
    assert spelled_out(argv[2]) == "{port:http} {id} {index} a {{x}}"


def test_a_logger_rotates_files(job):
    spec = job(task(process("a", logger={"mode": "rotate", "rotate": {"backups": 2}})))
    step = spec.steps[0]
    assert (spec.log_dir, step.output) == (".logs", "file")
    assert (step.rotate_size, step.rotate_backups) == (100 << 20, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (task(), "processes: there is no step"),
        (task(process("a"), process("a")), "duplicate step 'a'"),
        (task(process("a"), order=["b"]), "constraints[0].order[0]: unknown step 'b'"),
        (task(process("a"), process("b"), order=list("aba")), "cycle: a -> b -> a"),
        (task(process("a", daemon=True), process("b"), order=list("ab")), "daemon"),
        (task(process("a", ephemeral=True), process("b"), order=list("ab")), "ephemeral"),
        (task(process("a"), process("b", final=True), order=list("ab")), "mix final and ordinary"),
        (task(process(".a")), "processes[0].name: '.a' cannot name a step"),
        (task(process("a", daemon="no")), "processes[0].daemon: wrong type"),
        (task(process("a", max_failures=True)), "processes[0].max_failures: wrong type"),
        (task(process("a", max_failures=-1)), "less than zero"),
        (task(process("a", max_failures=float("inf"))), "not a whole number"),
        (task(process("a", max_failure=1)), "did you mean max_failures?"),
        (task({"name": "a"}), "processes[0]: the key 'cmdline' is missing"),
        (task(process("a", cmdline="{{profile.x}}")), "cmdline: unfilled template {{profile.x}}"),
        (task(process("a", cmdline="{{a[{{mesos.instance}}]}}")), "unfilled template {{a["),
        ('{"instanses": 2, "task": {}}', "unknown key 'instanses'; did you mean instance"),
        ('{"role": "www", "tsak": {}}', "unknown key 'tsak'; did you mean task?"),
        ('{"role": "www"}', "the key 'task' is missing"),
        (task(process("a", cmdline="{{cmdline}}")), "refers to itself"),
        (task(process("a", cmdline="\ud800")), "not valid Unicode"),
        ('{"processes": [],}', "remove the comma before the closing bracket"),
        ('{"processes": [], "processes": []}', "duplicate key 'processes'"),
        ('{\n"processes": [,]}', "job: line 2, column 15: not valid JSON"),
    ],
)
def test_a_mistake_gets_its_place_and_cause(read, text, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(text)


def test_templates_cannot_multiply_without_end(read):
    layers = {f"k{n}": f"{{{{k{n + 1}}}}}" * 20 for n in range(10)} | {"k10": "x" * 1000}
    with pytest.raises(BadInput, match="grow past the limit"):
        read(json.dumps({**layers, "task": {"processes": [process("a", cmdline="{{k0}}")]}}))


@given(st.sets(st.tuples(st.sampled_from("abcdef"), st.sampled_from("abcdef")), max_size=9))
def test_a_cycle_is_found_exactly_when_there_is_one(edges):
    after = {name: tuple(sorted(b for a, b in edges if a == name)) for name in "abcdef"}
    cycle = find_cycle({name: Step(name=name, argv=(), after=after[name]) for name in after})
    if cycle:
        assert cycle[0] == cycle[-1]
        assert set(pairwise(cycle)) <= edges
    else:
        assert len(list(graphlib.TopologicalSorter(after).static_order())) == len(after)
