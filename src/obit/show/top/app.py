"""The application: its themes, and the keys that work everywhere."""

from textual.app import App
from textual.binding import Binding

from obit.model.text import printable
from obit.show.live.board import Board
from obit.show.top.paint import DARK, LIGHT
from obit.show.top.screen import Main


class Top(App[None]):
    TITLE = "obit top"
    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", show=False, priority=True),
    ]

    def __init__(self, board: Board, filter: str = "", light: bool = False) -> None:
        super().__init__()
        self._board, self._first_filter = board, printable(filter)
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = (LIGHT if light else DARK).name

    def get_default_screen(self) -> Main:
        return Main(self._board, self._first_filter)

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return dict(DARK.variables)
