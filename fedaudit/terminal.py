"""Progress on standard error: one live line on a terminal, and plain lines in a log."""

import logging
import sys
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

ERROR = "Error: "
_log = logging.getLogger("fedaudit")


def set_verbosity(*, quiet: bool, verbose: bool) -> None:
    """For every terminal and logger of this process."""
    _log.setLevel(logging.ERROR if quiet else logging.DEBUG if verbose else logging.WARNING)
    _log.handlers = []
    if verbose:
        _log.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))


class Terminal:
    def __init__(self, *, quiet: bool = False) -> None:
        quiet = quiet or _log.level == logging.ERROR
        self._is_timed = _log.level == logging.DEBUG and not quiet
        # rich would also take FORCE_COLOR for a terminal, and write its escape sequences into a log.
        is_live = sys.stderr.isatty() and not self._is_timed
        self._console = Console(
            stderr=True, force_terminal=is_live, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet
        )
        self._live = Status("", console=self._console) if is_live else None
        self._status = ""

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._live:
            self._live.stop()

    def say(self, text: str) -> None:
        if self._is_timed:
            _log.info("%s", text)
        else:
            self._console.print(text)

    def status(self, text: str) -> None:
        if self._live:
            self._live.update(Text(text, overflow="ellipsis", no_wrap=True))
        elif text != self._status:
            self.say(text)
        self._status = text

    def progress(self, text: str, done: int, total: int) -> None:
        """A bar on a terminal. A log gets a line at each tenth."""
        if self._live:
            line = Table.grid(padding=(0, 1))
            line.add_row(Text(text), ProgressBar(total, done, width=30), f"{done}/{total}")
            self._live.update(line)
        elif 10 * done // total > 10 * (done - 1) // total:
            self.say(f"{text} {done}/{total}")

    def round(self, number: int, total: int | None, purpose: str) -> None:
        self.status(f"Round {number} of {total}: {purpose}" if total else f"Round {number}: {purpose}")
