"""Colours, and the text of each part of the screen."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from rich.text import Text
from textual.theme import Theme

from obit.show.live.board import PoolView, Story, Summary
from obit.show.live.jobs import MARKS, ListedJob
from obit.show.live.tree import Tree
from obit.show.timeline.as_text import timeline_lines
from obit.show.why.story import in_columns

DARK = Theme(
    name="obit-dark",
    dark=True,
    background="#12151b",
    surface="#12151b",
    panel="#1d222c",
    foreground="#dde2ea",
    primary="#6cb6ff",
    secondary="#d2a8ff",
    accent="#6cb6ff",
    success="#6bd089",
    warning="#e8b658",
    error="#ff8580",
    variables={"quiet": "#8f99a8", "chosen": "#26364d", "rule": "#394150"},
)
LIGHT = Theme(
    name="obit-light",
    dark=False,
    background="#ffffff",
    surface="#ffffff",
    panel="#eef1f5",
    foreground="#1c222b",
    primary="#0b62c4",
    secondary="#7d3fd1",
    accent="#0b62c4",
    success="#17753a",
    warning="#8f5c00",
    error="#c4262e",
    variables={"quiet": "#5c6675", "chosen": "#dcebfc", "rule": "#c5ccd6"},
)
_BAR = 8
_SHORTEST_LATEST = 12
_NARROWEST_CARD = 38
_STROKES = {
    "[━▁-█]+": "running",
    "┅+": "queued",
    "[═●├┤─]+": "stopped",
    "✕|killed by SIGKILL": "failed",
}


class Painter:
    def __init__(self, theme: Theme) -> None:
        self.quiet, self.accent = theme.variables["quiet"], theme.primary
        self._rule = theme.variables["rule"]
        good, warning, bad = theme.success or "", theme.warning or "", theme.error or ""
        self._colours = {
            "running": theme.primary,
            "stopping": theme.secondary or "",
            "held": warning,
            "succeeded": good,
            "stopped": warning,
            "failed": bad,
            "lost": bad,
            "handles": good,
            "ignores": warning,
        }

    def _colour(self, word: str) -> str:
        return self._colours.get(word, self.quiet)

    def _bar(self, share: float) -> Text:
        full = max(round(share * _BAR), share > 0)
        return Text.assemble(("━" * full, self.accent), ("━" * (_BAR - full), self._rule))

    def summary(self, summary: Summary, width: int) -> Text:
        line = Text.assemble((" obit ", f"bold reverse {self.accent}"), no_wrap=True)
        if summary.paused:
            line.append(f"  {summary.paused}", f"bold {self._colour('held')}")
        for state, count in summary.counts.items():
            line.append(f"  {MARKS[state]} {count:,} {state}", self._colour(state))
        if not summary.counts:
            line.append("  idle", self.quiet)
        gauges = Text()
        for gauge in summary.gauges:
            more = Text.assemble((f"  {gauge.name} ", self.quiet), self._bar(gauge.share))
            more.append(f" {gauge.words}")
            if line.cell_len + gauges.cell_len + more.cell_len < width:
                gauges += more
        return line + " " * (width - 1 - line.cell_len - gauges.cell_len) + gauges

    def pool(self, view: PoolView) -> Text:
        width = max(map(len, view.sections), default=0) + 2
        return Text("\n", no_wrap=True).join(
            Text.assemble((f"{'' if at else heading or 'Pool':{width}}", "bold"), row)
            for heading, rows in view.sections.items()
            for at, row in enumerate(rows)
        )

    def cards(self, summary: Summary, width: int, height: int) -> Text:
        """The GPUs, in as few columns as keep them within `height` lines."""
        cards, warning = summary.cards, self._colour("held")
        columns = min(-(-len(cards) // height), width // _NARROWEST_CARD) or 1
        if hidden := len(cards[columns * height :]):
            cards = tuple(sorted(cards, key=lambda card: not card.wasted)[: columns * height])
        widths = [max((len(getattr(c, n)) for c in cards), default=0) for n in ("label", "use")]
        cells = []
        for card in cards:
            cell = Text(f" {card.label:{widths[0]}} ", self.quiet)
            if columns == 1:
                cell += self._bar(card.busy or 0) + f" {card.use:{widths[1]}}  "
            elif card.busy is not None:
                cell.append(f"{card.busy:4.0%} ")
            cell.append(card.holders, f"bold {warning}" if card.wasted else "")
            cell.truncate(width // columns - 1, overflow="ellipsis", pad=True)
            cells.append(cell)
        lines = [Text(" ").join(cells[at : at + columns]) for at in range(0, len(cells), columns)]
        if hidden:
            lines.append(Text(f" and {hidden} more; obit daemon status lists all", self.quiet))
        if summary.gpu_problem:
            lines.append(Text(f" GPUs unknown: {summary.gpu_problem}", warning))
        return Text("\n").join(lines)

    def jobs(self, jobs: Sequence[ListedJob], width: int) -> tuple[Text, list[Text]]:
        """The headings, and a line for each job."""
        names = max((Text(job.name).cell_len for job in jobs), default=0)
        widths = [
            max([2, *(len(job.id) for job in jobs)]),
            max(min(names, max(width // 4, width - 60)), 4),
            11,
            11,
        ]
        reason = "REASON OR LATEST LINE" if any(job.latest for job in jobs) else "REASON"
        headings = _cells(map(Text, ("ID", "NAME", "STATE", "TIME", reason)), widths)
        lines = []
        for job in jobs:
            last = Text() if job.progress is None else self._bar(job.progress) + " "
            if job.queue != "default":
                last.append(f"[{job.queue}] ", self.quiet)
            last.append(job.explanation, self.quiet)
            if job.latest:
                last.append("  " * bool(job.explanation) + f"[{job.latest.ago}] ", self.quiet)
                room = width - sum(widths) - 2 * len(widths) - last.cell_len - 2
                last.append(job.latest.within(max(room, _SHORTEST_LATEST)))
            state = Text(f"{job.mark} {job.state}", self._colour(job.state))
            cells = (Text(job.id, self.quiet), Text(job.name), state, Text(job.time), last)
            lines.append(_cells(cells, widths))
        return headings, lines

    def story(self, story: Story, width: int) -> Text:
        lines = [Text(story.headline, f"bold {self._colour(story.report.state)}")]
        lines += [Text(story.cause, "bold")] if story.cause else []
        lines += [Text(story.standing)] if story.standing else []
        sections = dict(story.sections)
        for hint in sections.pop("What to do", []):
            lines.append(Text.assemble(("→ ", self.accent), hint.text))
        if story.report.started_at:
            lines += [Text(), *map(self._drawn, timeline_lines(story.report, width))]
        for heading, rows in sections.items():
            lines += [Text(), *([Text(heading, "bold")] if heading else [])]
            for label, words in in_columns(rows):
                first, *rest = textwrap.wrap(words, max(width - len(label), 20)) or [""]
                lines.append(Text.assemble((label, self.quiet), first))
                lines += (Text(" " * len(label) + more) for more in rest)
        return Text("\n").join(lines)

    def _drawn(self, line: str) -> Text:
        text = Text(line)
        for pattern, word in _STROKES.items():
            text.highlight_regex(pattern, self._colour(word))
        return text

    def tree(self, tree: Tree) -> Text:
        lines = [Text(tree.summary, self.quiet)]
        widths = [7, 9, 10, 9, 8]
        if tree.branches:
            headings = ("PID", "STATE", "CPU TIME", "MEMORY", tree.signal, "COMMAND")
            lines.append(_cells((Text(h, f"bold {self.quiet}") for h in headings), widths, " "))
        for branch in tree.branches:
            command = Text.assemble(
                (branch.lines, self.quiet), (branch.program, "bold"), " ", branch.arguments
            )
            cells = (
                Text(str(branch.pid), self.quiet),
                Text(branch.state, self._colour(branch.state)),
                Text(branch.cpu),
                Text(branch.memory),
                Text(branch.on_stop, self._colour(branch.on_stop)),
                command,
            )
            lines.append(_cells(cells, widths, " "))
        return Text("\n").join(lines)


def _cells(cells: Iterable[Text], widths: list[int], gap: str = "  ") -> Text:
    """The last cell takes what room is left."""
    row = list(cells)
    for cell, width in zip(row, widths, strict=False):
        cell.truncate(width, overflow="ellipsis", pad=True)
    return Text(gap).join(row)
