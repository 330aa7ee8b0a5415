"""The application: its themes, the keys that work everywhere, and SIGTERM."""

import asyncio
import signal

from textual.app import App
from textual.binding import Binding

from obit.model.text import printable
from obit.show.live.board import Board
from obit.show.top.paint import DARK, LIGHT
from obit.show.top.screen import Main

TERMINATED = 128 + signal.SIGTERM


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

    def on_load(self) -> None:
        """To die of SIGTERM would leave the terminal in raw mode.

        The exit waits its turn among the messages, since one in the middle of a mount is an error.
        """
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, self.call_later, lambda: self.exit(return_code=TERMINATED)
        )

    async def on_mount(self) -> None:
        """No message is taken until the screen is whole, so an early exit finds it so."""
        await self.push_screen(Main(self._board, self._first_filter))

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return dict(DARK.variables)
