"""Whatever a job writes, a cause is one safe line, and tasks that failed alike share a key."""

import pytest
from cause.real import judged, reason
from hypothesis import example, given
from hypothesis import strategies as st

from obit.cause import group_key
from obit.cause.recognisers import RECOGNISERS
from obit.model.evidence import Evidence
from obit.model.excerpt import BYTES, TAIL, Excerpt
from obit.model.reasons import Kind
from obit.model.status import Exit

CUES = sorted({cue.encode() for row in RECOGNISERS for cue in row.cues})
GLUE = [b"\n", b"\r", b" ", b": ", b"7", b"9" * 50, b"job.sh: line 1: ", b"\x1b[31m", b"[rank1]: "]


def cause_of(output, code=1):
    excerpt = Excerpt(tail=output[-TAIL:].decode(BYTES))
    return judged(Evidence(exit=Exit(code=code), reasons=[reason(Kind.EXITED)], outputs=[excerpt]))


@given(
    st.lists(st.sampled_from(CUES) | st.sampled_from(GLUE) | st.binary(max_size=9), max_size=60),
    st.sampled_from([0, 1, 134]),
)
@example([b"sh: ", b": "], 1)
def test_any_output_gives_one_printable_line_or_none(pieces, code):
    if cause := cause_of(b"".join(pieces), code):
        assert group_key(cause).isprintable()


@pytest.mark.parametrize("glue", [b"", b" ", b"\n", b": a\n "])
def test_output_that_is_nothing_but_cues_is_got_through(glue):
    cause = cause_of(glue.join(CUES) * 100 + b"\nValueError: the end\n")
    assert cause is not None


@pytest.mark.parametrize(
    ("template", "key"),
    [
        ("RuntimeError: CUDA out of memory. Tried to allocate {} GiB", "CUDA out of memory"),
        ("sort: cannot read: data/{}.txt: No such file or directory", "no such file"),
        ("ValueError: row {} has no label", "ValueError: row … has no label"),
    ],
)
def test_failures_that_differ_only_in_details_have_one_key(template, key):
    assert {group_key(cause_of(template.format(n).encode())) for n in (3, 412)} == {key}
