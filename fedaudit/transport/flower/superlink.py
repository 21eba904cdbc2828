"""The stock ``flower-superlink`` command, made to end with the coordinator that starts it, and with four patches."""

import gc
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from fedaudit.processes import end_with_parent
from fedaudit.transport.flower.garbage import BODIES

_UPLOAD_SECONDS = 7 * 24 * 3600


def _tune_for_large_bodies() -> None:
    """Bodies are read whole, since each piece would pass several layers of middleware, and freed soon after."""
    from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

    receive = RequestResponseCycle.receive
    send = RequestResponseCycle.send

    async def receive_whole(cycle: RequestResponseCycle) -> dict[str, Any]:
        pieces: list[Any] = [await receive(cycle)]
        while pieces[-1].get("more_body"):
            pieces.append(await receive(cycle))
        body = b"".join(piece.get("body", b"") for piece in pieces)
        BODIES.note(len(body))
        return pieces[-1] | {"body": body}

    async def send_counted(cycle: RequestResponseCycle, event: Any) -> None:
        BODIES.note(len(event.get("body", b"")))
        await send(cycle, event)

    RequestResponseCycle.receive = receive_whole  # type: ignore[assignment]
    RequestResponseCycle.send = send_counted  # type: ignore[assignment]


def _wait_for_slow_uploads() -> None:
    """Flower drops a reply whose content has not come 180 seconds after it was announced. A slow link needs longer."""
    from flwr.supercore.corestate import in_memory_corestate

    in_memory_corestate.OBJECT_PUSH_SESSION_TTL_SECONDS = _UPLOAD_SECONDS  # type: ignore[attr-defined]


def _stay_in_one_thread() -> None:
    """FastAPI hands each step of a request to another thread. Those of our routes take less time than that."""
    from anyio import to_thread

    async def run_here(function: Callable[..., Any], *arguments: Any, **_options: Any) -> Any:
        return copy_context().run(function, *arguments)

    to_thread.run_sync = run_here  # type: ignore[assignment]


if __name__ == "__main__":
    end_with_parent()
    gc.disable()  # Importing makes many objects, and no garbage.
    _tune_for_large_bodies()
    _wait_for_slow_uploads()
    _stay_in_one_thread()

    from flwr.superlink.cli.flower_superlink import flower_superlink

    gc.freeze()
    gc.enable()
    flower_superlink()
