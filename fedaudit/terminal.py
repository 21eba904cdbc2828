"""Progress on standard error: one live line on a terminal, and plain lines in a log."""

import json
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

ERROR = "Error: "
EVENTS = "FEDAUDIT_EVENTS"
"""The environment variable in which a parent process names a file for this one's status and failure."""
_log = logging.getLogger("fedaudit")


def record_event(**facts: object) -> None:
    """Append one line of JSON to the file that ``EVENTS`` names, if any, so that a parent need not read our log."""
    path = os.environ.get(EVENTS)
    if path:
        append_event(Path(path), **facts)


def append_event(path: Path, /, **facts: object) -> None:
    # A line that cannot be written must not stop the run, or hide the failure that it reports.
    with suppress(OSError), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(facts) + "\n")


def set_verbosity(*, quiet: bool, verbose: bool) -> None:
    """Set how much every terminal and logger of this process says."""
    if quiet:
        _log.setLevel(logging.ERROR)
    elif verbose:
        _log.setLevel(logging.DEBUG)
    else:
        _log.setLevel(logging.WARNING)
    # Without a writable home, matplotlib uses a temporary cache and warns of it. A user has nothing to do about that.
    logging.getLogger("matplotlib").setLevel(logging.WARNING if verbose else logging.ERROR)
    _log.handlers = []
    if verbose:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        _log.addHandler(handler)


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
        """Print a line that stays."""
        if self._is_timed:
            _log.info("%s", text)
        else:
            self._console.print(text)

    def status(self, text: str) -> None:
        """Show what is going on. On a terminal the next status replaces it, and a log gets each change once."""
        record_event(status=text)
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
        self.status(f"Round {number} of up to {total}: {purpose}" if total else f"Round {number}: {purpose}")
