"""Why a node's run has failed: a fixed reason for the coordinator, and the whole story for the operator."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedaudit.disclosure.handshake import StaleInvitation
from fedaudit.disclosure.history import ConsentNeeded
from fedaudit.disclosure.quota import AnotherRun
from fedaudit.errors import FedauditError, FederationError, InputError, PolicyError, out_of_memory
from fedaudit.protocol.replies import Reason
from fedaudit.protocol.wire import PROTOCOL, Malformed, OtherProtocol


class Aborted(FederationError):
    """The coordinator ended the run, and this node was only told so."""


def aborted(reason: str) -> Aborted:
    """The coordinator's text reaches the operator's terminal, so it is cut short and loses its control characters."""
    printable = "".join(char for char in reason[:4000] if char.isprintable() or char == "\n")
    return Aborted(f"The coordinator ended the run: {printable}")


def reason_for_coordinator(error: Exception) -> Reason:
    """All that the coordinator learns of a failure."""
    match error:
        case Malformed():
            return Reason.MESSAGE
        case ConsentNeeded():
            return Reason.CONSENT
        case AnotherRun():
            return Reason.ANOTHER_RUN
        case PolicyError():
            return Reason.POLICY
        case StaleInvitation():
            return Reason.STALE
        case FederationError():
            return Reason.HANDSHAKE
    return Reason.LOCAL


def error_for_operator(error: Exception) -> FedauditError:
    """What the site's own operator is told of a failure. It may name participants."""
    match error:
        case OtherProtocol():
            return FederationError(
                f"The coordinator speaks {error}, and this node speaks {PROTOCOL}. Install the same fedaudit."
            )
        case Malformed():
            return FederationError(f"A message from the coordinator was refused: {error}.")
        case ConsentNeeded() | AnotherRun():
            return error
        case PolicyError():
            return PolicyError(f"A request from the coordinator was refused: {error}.")
        case FedauditError():
            return error
        case MemoryError():
            return out_of_memory(error)
        case OSError():
            return InputError(f"Cannot use {error.filename or 'a file'}: {error.strerror}.")
    return FedauditError(f"The run failed at this node. {type(error).__name__}: {error}")


@contextmanager
def after_the_run(failure: str) -> Iterator[None]:
    """Turn any failure into an ``InputError``, whose exit status a service manager takes as final.

    The coordinator's numbers can make the work after a run fail for some participants' values and not for others'. A
    node that was restarted for it would dial again, and so tell the coordinator.
    """
    try:
        yield
    except Exception as error:
        raise InputError(f"{failure} {error_for_operator(error)}") from error
