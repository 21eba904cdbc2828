"""Failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable


class FedauditError(Exception):
    """The message names the cause and what to do. It may name a participant, so it never leaves a node."""

    exit_code = 1


class InputError(FedauditError):
    """A file, setting or argument cannot be used."""

    exit_code = 2


class FederationError(FedauditError):
    """The other side is unreachable, lost, or disagrees about the study."""

    exit_code = 3


class PolicyError(FedauditError):
    """A site's policy forbids what was asked."""

    exit_code = 4


def listing(items: Iterable[object], most: int = 8, between: str = ", ") -> str:
    """Join the first few items for a message, and count the others."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return between.join(names[:most]) + rest
