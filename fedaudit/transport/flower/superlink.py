"""The stock ``flower-superlink`` command, made to end with the coordinator that starts it."""

from typing import Any

from fedaudit.processes import end_with_parent
from fedaudit.transport.flower.garbage import LARGE, free_bodies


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


if __name__ == "__main__":
    end_with_parent()
    _tune_for_large_bodies()

    from flwr.superlink.cli.flower_superlink import flower_superlink

    flower_superlink()
