"""One run of the benchmark: its job, its sizes, and the figures that it has taken."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from measure import in_turns, row

COMMAND = ("echo", "hello")
LIMIT = ("--time", "10m")


class Figure(TypedDict):
    what: str
    kind: Literal["ratio", "growth", "amount", "skipped"]
    value: float | None
    most: float | None  # its goal
    text: str


def shown(value: float, unit: str = "s") -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


@dataclass
class Run:
    rounds: int
    shrink: int
    soak: int
    figures: list[Figure] = field(default_factory=list)

    def size(self, full: int) -> int:
        return max(full // self.shrink, 1)

    def in_turns(self, contenders: dict[str, Callable[[], float]], times: float = 1) -> list[float]:
        """`times` is above 1 for what is quick and noisy, and below it for what takes long."""
        return list(in_turns(max(round(self.rounds * times), 1), contenders).values())

    def ratio(
        self, what: str, ours: float, theirs: float, most: float | None = None, unit: str = "s"
    ) -> None:
        text = f"{ours / theirs:.2f} ({shown(ours, unit)} / {shown(theirs, unit)})"
        self._add(Figure(what=what, kind="ratio", value=ours / theirs, most=most, text=text))

    def growth(self, what: str, small: float, large: float, most: float | None = None) -> None:
        """`large` is the time of ten times the work."""
        text = f"{large / small:.1f} ({shown(large)} / {shown(small)})"
        self._add(Figure(what=what, kind="growth", value=large / small, most=most, text=text))

    def amount(self, what: str, value: float, unit: str, most: float | None = None) -> None:
        figure = Figure(what=what, kind="amount", value=value, most=most, text=shown(value, unit))
        self._add(figure, shown(most, unit) if most else "")

    def skip(self, what: str, why: str = "not installed") -> None:
        self._add(Figure(what=what, kind="skipped", value=None, most=None, text=f"skipped: {why}"))

    def _add(self, figure: Figure, goal: str = "") -> None:
        self.figures.append(figure)
        met = None if figure["most"] is None else figure["value"] <= figure["most"]
        row(figure["what"], figure["text"], met, goal or str(figure["most"]))
