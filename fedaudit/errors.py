"""Failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class FedauditError(Exception):
    """The message names the cause and what to do. It may name a participant, so it never leaves a node."""

    exit_code = 1


class InputError(FedauditError):
    """A file, setting or argument cannot be used."""

    exit_code = 2
    parts: Sequence[str] = ()
    """The single problems, if the message lists several."""


class FederationError(FedauditError):
    """The other side is unreachable, lost, or disagrees about the study."""

    exit_code = 3


class PolicyError(FedauditError):
    """A site's policy forbids what was asked."""

    exit_code = 4


class Busy(InputError):
    """Another process is at work in the same folder."""


RUN_GOES_ON = 5
"""The exit status of a command with ``--once`` that has done what it could, in a run that is not over."""


def error_with_status(exit_code: int, message: str) -> FedauditError:
    """An error of the kind that ends a command with this exit status, for a failure of another process."""
    kinds = {kind.exit_code: kind for kind in (InputError, FederationError, PolicyError)}
    return kinds.get(exit_code, FedauditError)(message)


def out_of_memory(error: MemoryError) -> InputError:
    """What a user is told when the data are within the limits of the readers, and too large for this machine."""
    detail = f" ({error})" if str(error) else ""
    return InputError(
        f"This machine ran out of memory{detail}. A feature set takes 8 bytes for each person and column, and the work "
        "takes several copies. Give the job more memory, or audit fewer feature sets or columns at a time."
    )


class Problems:
    """Gathers what is wrong with several inputs, so that the user learns of all of it at once."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}  # a set that keeps its order

    def add(self, problem: str) -> None:
        self._found[problem] = None

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Keep an ``InputError`` that the block raises, and go on after the block."""
        try:
            yield
        except InputError as error:
            for problem in error.parts or [str(error)]:
                self.add(problem)

    def error(self) -> InputError:
        """One error that lists all problems so far. There must be at least one."""
        parts = list(self._found)
        if len(parts) == 1:
            error = InputError(parts[0])
        else:
            indented = [part.replace("\n", "\n  ") for part in parts]
            error = InputError(f"{len(parts)} problems:\n- " + listing(indented, 100, "\n- "))
        error.parts = parts
        return error

    def raise_any(self) -> None:
        if self._found:
            raise self.error()


def listing(items: Iterable[object], most: int = 8, between: str = ", ") -> str:
    """Join the first few items for a message, and count the others."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return between.join(names[:most]) + rest


def printable(text: str) -> str:
    """Without the control characters that would steer a terminal, or that XML cannot hold."""
    return "".join(c if c.isprintable() or c in "\N{NO-BREAK SPACE}\u200c\u200d" else "\ufffd" for c in text)
