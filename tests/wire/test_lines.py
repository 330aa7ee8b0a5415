"""The reader of JSON lines."""

import os

from hypothesis import given
from hypothesis import strategies as st

from obit.wire.codec import line
from obit.wire.lines import FileReader, LineReader

OBJECTS = st.dictionaries(st.text(max_size=3), st.integers() | st.text(max_size=5), max_size=2)
DAMAGE = st.sampled_from([b"\0\0", b'{"a":', b"1}", b"[1]", b"{},{}", b"\xff"])


@given(st.lists(OBJECTS | DAMAGE), st.integers(1, 40))
def test_however_the_bytes_arrive_each_line_is_read_alone(lines, size):
    data = b"".join(line(one) if isinstance(one, dict) else one + b"\n\n" for one in lines)
    reader = LineReader()
    read = [one for at in range(0, len(data), size) for one in reader.feed(data[at : at + size])]
    assert read == [one if isinstance(one, dict) else None for one in lines]


def test_a_file_gives_each_line_once_and_only_when_it_is_whole():
    fd, reader = os.open("journal", os.O_RDWR | os.O_CREAT), FileReader()
    os.write(fd, b'{"a":1}\ntorn\n{"b"')
    assert (reader.read(fd), reader.damaged) == ([{"a": 1}], 1)
    os.write(fd, b':2}\n{"c"')
    assert reader.read(fd, continuation=b":3}\n") == [{"b": 2}, {"c": 3}]
    os.close(fd)
