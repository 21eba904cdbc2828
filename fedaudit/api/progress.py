"""The one line that says how far `fedaudit.audit` is. It is gone when the audit ends."""

import html
import sys
from types import TracebackType

from rich.console import Console

from fedaudit.errors import printable
from fedaudit.terminal import Terminal


def progress_display(is_wanted: bool) -> Terminal:
    """One that suits where Python runs. In a script whose output goes to a file, it shows nothing."""
    if is_wanted and Console().is_jupyter:
        return _InNotebook()
    return _StatusOnly(quiet=not (is_wanted and sys.stderr.isatty()))


class _StatusOnly(Terminal):
    def say(self, text: str) -> None:
        """Nothing stays on the screen. What a user should know is in the audit's notes."""


class _InNotebook(_StatusOnly):
    """One output of the cell, which each status replaces. It needs no widgets."""

    def __init__(self) -> None:
        from IPython.display import display  # It is installed wherever a notebook runs.

        super().__init__(quiet=True)
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._output.update({"text/plain": ""}, raw=True)

    def status(self, text: str) -> None:
        self._show(text, "<progress></progress>")

    def progress(self, text: str, done: int, total: int) -> None:
        self._show(f"{text} {done}/{total}", f'<progress value="{done}" max="{total}"></progress>')

    def round(self, number: int, total: int | None, purpose: str) -> None:
        if total:
            self._show(
                f"Round {number} of up to {total}: {purpose}", f'<progress value="{number}" max="{total}"></progress>'
            )
        else:
            super().round(number, total, purpose)

    def _show(self, text: str, bar: str) -> None:
        text = printable(text)
        self._output.update({"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}, raw=True)
