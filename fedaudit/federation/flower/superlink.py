"""The stock ``flower-superlink`` command, made to end with the coordinator that starts it."""

from typing import Any

from fedaudit.processes import end_with_parent


def _read_bodies_whole() -> None:
    """Each piece of a request's body passes several layers of middleware, which cost more than its bytes do."""
    from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

    receive = RequestResponseCycle.receive

    async def whole(cycle: RequestResponseCycle) -> dict[str, Any]:
        pieces: list[Any] = [await receive(cycle)]
        while pieces[-1].get("more_body"):
            pieces.append(await receive(cycle))
        return pieces[-1] | {"body": b"".join(piece.get("body", b"") for piece in pieces)}

    RequestResponseCycle.receive = whole  # type: ignore[assignment]


if __name__ == "__main__":
    end_with_parent()
    _read_bodies_whole()

    from flwr.superlink.cli.flower_superlink import flower_superlink

    flower_superlink()
