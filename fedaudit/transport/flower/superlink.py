"""The stock ``flower-superlink`` command, made to end with the coordinator that starts it, and with three patches."""

from typing import Any

from fedaudit.processes import end_with_parent
from fedaudit.transport.flower.garbage import LARGE, free_bodies

_UPLOAD_SECONDS = 7 * 24 * 3600


def _tune_for_large_bodies() -> None:
    """Bodies are read whole, since each piece would pass several layers of middleware, and freed soon after."""
    from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

    receive = RequestResponseCycle.receive
    send = RequestResponseCycle.send
    passed = 0  # bytes of bodies since they were last freed

    async def receive_whole(cycle: RequestResponseCycle) -> dict[str, Any]:
        nonlocal passed
        if passed > LARGE:
            passed = 0
            free_bodies()
        pieces: list[Any] = [await receive(cycle)]
        while pieces[-1].get("more_body"):
            pieces.append(await receive(cycle))
        body = b"".join(piece.get("body", b"") for piece in pieces)
        passed += len(body)
        return pieces[-1] | {"body": body}

    async def send_counted(cycle: RequestResponseCycle, event: Any) -> None:
        nonlocal passed
        passed += len(event.get("body", b""))
        await send(cycle, event)

    RequestResponseCycle.receive = receive_whole  # type: ignore[assignment]
    RequestResponseCycle.send = send_counted  # type: ignore[assignment]


def _wait_for_slow_uploads() -> None:
    """Flower drops a reply whose content has not come 180 seconds after it was announced. A slow link needs longer."""
    from flwr.supercore.corestate import in_memory_corestate

    in_memory_corestate.OBJECT_PUSH_SESSION_TTL_SECONDS = _UPLOAD_SECONDS  # type: ignore[attr-defined]


if __name__ == "__main__":
    end_with_parent()
    _tune_for_large_bodies()
    _wait_for_slow_uploads()

    from flwr.superlink.cli.flower_superlink import flower_superlink

    flower_superlink()
