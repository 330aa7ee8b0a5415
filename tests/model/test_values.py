"""Units, signals, text and the codec."""

import json
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from obit.model.errors import BadInput
from obit.model.settings import BY_NAME, spec_from_settings
from obit.model.signals import parse_signal, signal_name
from obit.model.spec import JobSpec, command_job
from obit.model.text import printable, storable
from obit.model.units import format_duration, format_size, parse_duration, parse_size
from obit.wire import codec

ANY_TEXT = st.binary().map(lambda data: data.decode(errors="surrogateescape")) | st.text()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1.5s", 1.5),
        ("10m", 600),
        ("2h30m", 9000),
        ("01:30:00", 5400),
        (" 1D 2H ", 93600),
        ("250ms", 0.25),
        ("0", 0),
    ],
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "01:30", "1:2:3:4", "5m3", "30m2h", "1e3", "inf", "-1", "m", "1..5", "9" * 400]
)
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(BadInput):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [("512M", 512 << 20), ("4G", 4 << 30), ("4GiB", 4 << 30), ("1.5 kb", 1536), ("7", 7)],
)
def test_sizes_are_binary(text, size):
    assert parse_size(text) == size


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59))
def test_a_duration_means_the_same_in_each_spelling(hours, minutes, seconds):
    spellings = (f"{hours}h{minutes}m{seconds}s", f"{hours:02}:{minutes:02}:{seconds:02}")
    assert {parse_duration(text) for text in spellings} == {hours * 3600 + minutes * 60 + seconds}


def test_units_are_written_for_people():
    assert [format_duration(n) for n in (0.004, 0.25, 45, 150, 3600, 90061)] == [
        "4 ms",
        "0.25 s",
        "45 s",
        "2 min 30 s",
        "1 h",
        "1 d 1 h",
    ]
    assert [format_size(n) for n in (12, 4 << 30, 4402341478)] == ["12 B", "4 GiB", "4.1 GiB"]


def test_every_signal_has_a_name_that_reads_back():
    for number in range(1, signal.SIGRTMAX + 1):
        name = signal_name(number)
        assert (
            parse_signal(name)
            == parse_signal(name[3:].lower())
            == parse_signal(str(number))
            == number
        )


@given(
    st.sampled_from(sorted(BY_NAME)),
    ANY_TEXT | st.floats() | st.integers() | st.booleans() | st.lists(st.text()),
)
def test_a_setting_is_read_or_refused_and_what_is_read_can_be_sent(name, value):
    try:
        spec = spec_from_settings({name: value}).over(command_job(["true"]))
    except BadInput as error:
        assert name in str(error)
    else:
        assert JobSpec.from_data(codec.loads(codec.dumps(spec))) == spec


@given(ANY_TEXT)
def test_any_text_can_be_sent_stored_and_shown(text):
    assert codec.loads(codec.dumps([text])) == json.loads(codec.dumps([text])) == [text]
    assert storable(text).encode().decode() == storable(text)
    assert printable(text).isprintable()


@pytest.mark.parametrize("data", [b"", b"{", b'{"a": 1} x', b"\xff", b"[" * 100_000])
def test_what_is_not_json_is_a_value_error(data):
    with pytest.raises(ValueError):
        codec.loads(data)
