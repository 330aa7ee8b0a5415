"""Records check their fields, and read what other releases wrote."""

import copy
import pickle
import signal

import pytest

import obit
from obit import BadInput, Exit, JobSpec, Kind, Notice, Report, Step
from obit.model import events
from obit.wire.codec import dumps, loads

STEP = Step(name="a", argv=("true",))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: JobSpec(memroy=5), "no field 'memroy'; did you mean memory"),
        (lambda: Step(comand=["true"]), "no field 'comand'"),
        (lambda: Step(name="a"), "needs the field 'argv'"),
        (lambda: Exit(cod=1), "no field 'cod'"),
        (lambda: Notice(task=1, exit=0), "exit: 0 is not a Exit"),
        (lambda: Report(id="1", name="a", state="done"), "state: 'done' is not one of"),
        (lambda: JobSpec().replace(tiem=5), "did you mean time"),
        (lambda: JobSpec(time="10m"), "time: '10m' is not a number"),
        (lambda: JobSpec(time=float("nan")), "time: nan"),
        (lambda: JobSpec(grace=-1), "grace: -1 is not a number from 0"),
        (lambda: JobSpec(grace=None), "grace: None"),
        (lambda: JobSpec(retries=1.5), "retries: 1.5 is not a whole number"),
        (lambda: JobSpec(retries=True), "retries: True"),
        (lambda: JobSpec(hold="yes"), "hold: 'yes'"),
        (lambda: JobSpec(scope="all"), "scope: 'all' is not one of cascade"),
        (lambda: JobSpec(signal=0), "signal: 0"),
        (lambda: JobSpec(warn=(10,)), "warn"),
        (lambda: JobSpec(env={"A": 1}), "env: 1 is not a string"),
        (lambda: JobSpec(steps=STEP), "steps: .* is not a tuple or a list"),
        (lambda: JobSpec(steps=[{"name": "a", "argv": ["true"]}]), "steps"),
        (lambda: STEP.replace(argv="echo hi"), "argv: 'echo hi' is not a tuple or a list"),
        (lambda: STEP.replace(argv=["sleep", 1]), "argv: 1 is not a string"),
    ],
)
def test_a_misspelt_or_ill_typed_field_raises_at_once(make, words):
    with pytest.raises(BadInput, match=words) as raised:
        make()
    assert isinstance(raised.value, TypeError)


def test_a_list_for_a_tuple_and_an_int_for_a_float_stay_valid():
    step = Step(name="a", argv=["true"], after=[])
    spec = JobSpec(steps=[step], time=5, memory=4e9, signal=signal.SIGINT, warn=[10, 1])
    assert (spec.steps, spec.memory, spec.warn) == ((STEP,), 4_000_000_000, (10, 1))
    assert obit.run(spec.replace(memory=None)).succeeded


def test_a_record_survives_json_a_pickle_and_a_copy_with_what_it_was_given():
    spec = JobSpec(steps=(STEP,), grace=30)
    twins = JobSpec.from_data(loads(dumps(spec))), pickle.loads(pickle.dumps(spec)), copy.copy(spec)
    assert [(twin, twin.given("grace"), twin.given("time")) for twin in twins] == [
        (spec, True, False)
    ] * 3


def test_keys_and_words_of_a_later_release_are_kept_as_they_are():
    data = Report(id="1", name="a", state="failed").to_data()
    data |= {"state": "paused", "reason": "meteor", "luck": 0, "timeline": [{"event": "omen"}]}
    report = Report.from_data(data)
    assert report.replace(attempt=1).to_data() == data
    assert (report.reason.source, report.reason in list(Kind)) == ("supervisor", False)
    assert [event.tag for event in report.events] == ["omen"]


def test_a_request_may_hold_no_unknown_key_or_word():
    for data in ({"luck": 0}, {"scope": "all"}, {"steps": [{"name": "a", "argv": [], "x": 1}]}):
        assert JobSpec.from_data(data)
        with pytest.raises(BadInput):
            JobSpec.from_request(data)


def test_an_event_that_cannot_be_read_is_not_taken_for_its_kind():
    assert type(events.decode_event({"event": "exit", "pid": "?"})) is events.Event
