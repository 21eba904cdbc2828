"""The stock ``flower-superlink`` command, made to end with the coordinator that starts it."""

import itertools
from typing import Any

from fedaudit.federation.flower.garbage import free_bodies
from fedaudit.processes import end_with_parent


def _tune_for_large_bodies() -> None:
    """Bodies are read whole, since each piece would pass several layers of middleware, and freed soon after."""
    from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

    receive, requests = RequestResponseCycle.receive, itertools.count()

    async def whole(cycle: RequestResponseCycle) -> dict[str, Any]:
        if next(requests) % 8 == 0:
            free_bodies()
        pieces: list[Any] = [await receive(cycle)]
        while pieces[-1].get("more_body"):
            pieces.append(await receive(cycle))
        return pieces[-1] | {"body": b"".join(piece.get("body", b"") for piece in pieces)}

    RequestResponseCycle.receive = whole  # type: ignore[assignment]


if __name__ == "__main__":
    end_with_parent()
    _tune_for_large_bodies()

    from flwr.superlink.cli.flower_superlink import flower_superlink

    flower_superlink()
