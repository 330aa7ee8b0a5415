"""The renderer, its pages and its search, on files."""

import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from obit.show.logs import open_log
from obit.show.logs.canvas import Canvas
from obit.show.logs.colours import as_ansi, as_html, as_text
from obit.show.logs.latest import latest_line
from obit.show.logs.line import Painter
from obit.show.logs.search import search
from obit.show.logs.window import LAST, LINES, Place, read_window

UP = b"\x1b[A"
TOKENS = [b"\n", b"\r", UP, b"\x1b[2B", b"\x1b[2K", b"\x1b[J", b"\x1b[31m", b"\x1b[0m", b"\b"]
TOKENS += [b"\x1b", b"[", b"]0;", b"\x07", b"\t", b"\x1b[9999C", b"word", "é".encode(), b"\xc2\x9b"]
outputs = st.lists(st.sampled_from(TOKENS) | st.binary(max_size=4), max_size=60).map(b"".join)


def window_of(data, place=LAST, **options):
    Path("log").write_bytes(data)
    return read_window("log", place, **options)


def texts(window):
    return [line.text for line in window.lines]


def drawn(*blocks):
    canvas = Canvas()
    for block in blocks:
        canvas.feed(block)
    return [line.runs for line in Painter().lines(canvas.used_rows())]


def found(text, origin=None, backward=True):
    while (result := search("log", text, origin, backward)).go_on_from is not None:
        origin = result.go_on_from
    return result.line


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"\n10%\r50%\r100%\ndos\r\na\tb\n", ["", "100%", "dos", "a       b"]),
        (b"error: quota\r\x1b[0m\n", ["error: quota"]),
        (b"working hard\rdone\n", ["done"]),
        (b"50%\r", ["50%"]),
        (b"wait |\b/\b-\bok\n", ["wait ok"]),
        (b"old\x1b[2K\x1b[1Gnew\nabcd\x1b[2D\x1b[K\n", ["new", "ab"]),
        (b"\router 0\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 1", ["outer 1", "inner 2"]),
        (b"a\nb\nc\n\x1b[3A\x1b[2K\rA\r\x1b[3Bd\n", ["A", "b", "c", "d"]),
        (b"kept\none\ntwo\n\x1b[2F\x1b[Jthree\n", ["kept", "three"]),
        (b"kept\n\x1b[H\x1b[2J\x1bcmore\n", ["kept", "\\x1b[H\\x1b[2J\\x1bcmore"]),
        (b"\x1b]0;title\x07\x1b]52;c;aGk=\x1b\\\x1b[?25l\x1b(Btext\a\n", ["text"]),
        (b"\x1b]0;never ended\nnext\n", ["\\x1b]0;never ended", "next"]),
        (b"\0" * 100 + "é\u202e".encode() + b"\xff", ["[100 NUL bytes]é\\u202e\\xff"]),
    ],
)
def test_a_log_reads_as_its_program_meant(data, lines):
    assert texts(window_of(data)) == lines


def test_colours_last_until_changed_and_neither_hide_nor_link():
    data = b"\x1b[1;32mok\n<b>\x1b[0m \x1b[8;38:2::255:0:0mred\x1b[m\x1b]8;;file:///x\x1b\\link\n"
    first, second = window_of(data).lines
    assert as_ansi(first) == "\x1b[1;32mok\x1b[0m"
    assert as_html(second, "D") == (
        '<span class="log-bold log-fg2">&lt;b&gt;</span> <span class="log-fg196">re</span>'
        '<span class="log-fg196"><mark>d</mark></span>link'
    )
    assert not any(span.style.link or span.style.conceal for span in as_text(second).spans)


@settings(max_examples=300)
@given(outputs, st.integers(0, 200))
def test_any_bytes_become_safe_text_however_they_arrive(data, cut):
    for line in window_of(data).lines:
        assert re.sub("\x1b\\[[0-9;]*m", "", as_ansi(line)) == line.text
        assert line.text.isprintable() and as_text(line, "o").plain == line.text
    if b"\x1b" not in data:
        assert drawn(data[:cut], data[cut:]) == drawn(data)


def test_a_move_that_arrives_in_two_parts_is_one():
    data = b"\router\n\rinner 1\x1b[1A\n\rinner 2\x1b[1A"
    assert all(drawn(data[:cut], data[cut:]) == drawn(data) for cut in range(len(data)))


@settings(max_examples=20)
@given(st.lists(st.sampled_from([0, 1, 30, 9000, 70_000]), max_size=30), st.integers(1, 9))
def test_paging_misses_no_line_and_repeats_none_in_either_direction(lengths, lines):
    data = b"".join(b"%d:%s\n" % (n, b"x" * length) for n, length in enumerate(lengths))
    for place, way in ((LAST, "earlier"), (Place(start=0), "later")):
        pages = []
        while place:
            window = window_of(data, place, lines=lines)
            pages.append([int(text.partition(":")[0]) for text in texts(window)])
            place = getattr(window, way)
        pages = pages if way == "later" else pages[::-1]
        assert [number for page in pages for number in page] == list(range(len(lengths)))


def nested(count):
    return b"".join(b"\n\rbatch %d%s" % (n, UP) for n in range(count))


@pytest.mark.parametrize(
    ("flood", "shown"),
    [
        (b"".join(b"\r\x1b[32mstep %d\x1b[0m" % n for n in range(200_000)), ["step 199999"]),
        (
            b"\repoch 0" + nested(70_000) + b"\repoch 1" + nested(90_000),
            ["epoch 1", "batch 89999"],
        ),
        (
            b"a\nb"
            + b"".join(b"\r\x1b[2K\x1b[1A\x1b[2Ka %d\nb %d" % (n, n) for n in range(90_000)),
            ["a 89999", "b 89999"],
        ),
    ],
    ids=["one bar", "nested bars", "frames"],
)
def test_a_long_bar_hides_nothing(flood, shown):
    for place in (LAST, Place(start=0)):
        assert texts(window_of(b"error: early\n" + flood, place)) == ["error: early", *shown]


def bars_at_random(seed):
    """Several programs' bars, each redrawn up to a few thousand times, with lines between them."""
    random, parts = Random(seed), []
    for stage in range(8):
        rows, style = random.randint(1, 4), random.choice(["tqdm", "frames", "up and down"])
        parts.append(b"stage %d\n" % stage + b"\n" * rows * (style != "tqdm"))
        for step in range(random.choice([1, 50, 4000])):
            row = random.choices(range(rows), [1 + 300 * n**3 for n in range(rows)])[0]
            text = b"bar %d at %d %s" % (row, step, b"#" * 40)
            if style == "tqdm":
                parts.append(b"\n" * row + b"\r" + text + UP * row)
            elif style == "frames":
                parts.append(b"\x1b[1A\x1b[2K" * rows + (text + b"\n") * rows)
            else:
                parts.append(b"\x1b[%dA\r%s\r\x1b[%dB" % (row + 1, text, row + 1))
        parts.append(b"\n" * rows)
    return b"".join(parts)


@pytest.mark.parametrize("seed", range(5))
def test_passing_over_redraws_changes_nothing_that_is_shown(seed):
    data = bars_at_random(seed)
    assert [line.runs for line in window_of(data).lines] == drawn(data)


def test_a_line_of_100_mb_shows_its_ends_and_its_neighbours():
    window = window_of(b"before\nfirst" + b"x" * 10**8 + b"last\nafter\n")
    before, line, after = texts(window)
    assert (before, after) == ("before", "after")
    assert re.fullmatch(r"firstx+\[95.4 MiB left out\]x+last", line) and len(line) < 20_000


def test_a_hole_of_10_gb_is_neither_read_nor_searched(monkeypatch):
    with open("log", "wb") as log:
        log.write(b"the first line\n")
        log.seek(10**10)
        log.write(b"\nthe last line\n")
    read, real = [], open_log.OpenLog.read
    monkeypatch.setattr(open_log.OpenLog, "read", lambda *a: read.append(a[2] - a[1]) or real(*a))
    for place in (LAST, Place(start=0)):
        assert texts(read_window("log", place))[::2] == ["the first line", "the last line"]
    assert (found("first"), found("last", backward=False)) == (0, 10**10 + 1)
    assert sum(read) < 10**7


def test_an_attempt_begins_beneath_its_heading_and_cannot_reach_back():
    data = b"\x1b[31mone\nbar 40%" + b"\x1b[5A\rtwo\n"
    window = window_of(data, headings={0: "attempt 1", 16: "attempt 2", len(data): "attempt 3"})
    assert texts(window) == ["attempt 1", "one", "bar 40%", "attempt 2", "two", "attempt 3"]
    assert as_ansi(window.lines[4]) == "two"


def test_a_search_finds_each_shown_match_once_through_colours_and_in_any_case():
    lines = [b"line %d" % number for number in range(40_000)]
    for at in (5, 6, 20_000, 39_999):
        lines[at] = "a \x1b[01;31m\x1b[KNÉedle\x1b[m\x1b[K in hay".encode()
    lines[9000] = "a néedle in\roverwritten".encode()
    window_of(b"\n".join(lines))
    offsets = [len(b"\n".join(lines[:at])) + 1 for at in (5, 6, 20_000, 39_999)]
    for backward in (False, True):
        seen = [None]
        while (line := found("A néEDLE in", seen[-1], backward)) is not None:
            seen.append(line)
        assert seen[1:] == sorted(offsets, reverse=backward)
    window = read_window("log", Place(around=offsets[2]))
    assert (texts(window)[window.marked], len(window.lines)) == ("a NÉedle in hay", LINES)


def test_the_latest_line_is_the_bar_that_moved_last():
    Path("old").write_bytes(b"")
    Path("log").write_bytes(b"start\n\repoch 0" + nested(9000))
    assert latest_line(["old", "log"]).text == "batch 8999"
    Path("log").write_text("\rbatch:  70%|███████▏   | 35/50")
    assert latest_line(["log"]).text == "batch: 70% 35/50"
    Path("log").write_bytes(b"\x1b[1mloss 0.5\x1b[0m\n\n")
    assert (latest_line(["log"]).text, latest_line(["old"])) == ("loss 0.5", None)
