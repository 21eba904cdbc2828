"""Progress on standard error: one live line on a terminal, and plain lines in a log."""

from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

ERROR = "Error: "


class Terminal:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)
        self._live = Status("", console=self._console) if self._console.is_terminal else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._live:
            self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(text)

    def status(self, text: str) -> None:
        if self._live:
            self._live.update(Text(text, overflow="ellipsis", no_wrap=True))
        else:
            self.say(text)

    def progress(self, text: str, done: int, total: int) -> None:
        """A bar on a terminal. A log gets a line at each tenth."""
        if self._live:
            line = Table.grid(padding=(0, 1))
            line.add_row(Text(text), ProgressBar(total, done, width=30), f"{done}/{total}")
            self._live.update(line)
        elif 10 * done // total > 10 * (done - 1) // total:
            self.say(f"{text} {done}/{total}")

    def round(self, number: int, purpose: str) -> None:
        self.status(f"Round {number}: {purpose}")
