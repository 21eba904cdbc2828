"""Where torch computes, and with what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fedaudit.embedding.encoders.memory import as_memory_error
from fedaudit.errors import InputError


def choose_device(name: str) -> torch.device:
    """The device of that name, once it has shown that it can compute. ``auto`` is CUDA if there is one."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    allowed = ["auto", "cpu"]
    if gpus:
        allowed += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    if name not in allowed:
        raise InputError(f"There is no device {name!r} on this machine. Choose from {', '.join(allowed)}.")
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    device = torch.device(name)
    _require_working(device)
    return device


def _require_working(device: torch.device) -> None:
    """torch counts a GPU for which it has no code as available, and fails at the first operation."""
    try:
        torch.ones(1, device=device).add(1).cpu()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"PyTorch {torch.__version__} cannot compute on {device}: {reason}. The GPU may be too old for this build "
            "of PyTorch, or full. Install a build that supports it, or use --device cpu."
        ) from None


@contextmanager
def float32_arithmetic() -> Iterator[None]:
    """Compute in IEEE float32, and raise ``MemoryError`` when memory runs out.

    Any other code may have switched on TF32 or bfloat16, which would make the kind of hardware a site effect. They stay
    off for the whole process.
    """
    # torch keeps its older switches beside the newer ones, and fails where the two disagree.
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    backends: Any = torch.backends
    on_gpus = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    on_cpus = (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn)
    for operation in (*on_gpus, *on_cpus):
        operation.fp32_precision = "ieee"
    with as_memory_error():
        yield
