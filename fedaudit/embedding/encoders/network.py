"""What the built-in models share: a device, float32 arithmetic, and layers looked up by name."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from fedaudit.embedding.encoders.encoder import Array
from fedaudit.embedding.encoders.weights import Architecture, Tensors, digest
from fedaudit.errors import InputError


def choose_device(name: str) -> torch.device:
    """The device of that name. ``auto`` is CUDA if there is one, or else the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    allowed = ["auto", "cpu"]
    if gpus:
        allowed += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    if name not in allowed:
        raise InputError(f"There is no device {name!r} on this machine. Choose from {', '.join(allowed)}.")
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    return torch.device(name)


class Network(ABC):
    """Weights under their checkpoint names, and the forward pass over them."""

    def __init__(self, config: Architecture, tensors: Tensors, device: torch.device, eps: float) -> None:
        self.device = device
        self.eps = eps
        # One window keeps a CPU busy, and alone it gives the same bits whichever scans come with it.
        self.batch_size = 1 if device.type == "cpu" else 16
        self.fingerprint = {
            "architecture": config.model_dump_json(),
            "weights": digest(tensors),
            "precision": "float32",
        }
        try:
            self.tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
        except torch.OutOfMemoryError:
            raise InputError(f"The weights do not fit on {device}. Choose another device, or cpu.") from None

    @abstractmethod
    def forward(self, windows: Tensor) -> Tensor:
        """Embed a batch of windows of any floating-point type, leaving them unchanged."""

    def encode(self, windows: Array) -> Array:
        # TF32 would make the kind of hardware a site effect. Any other code may have switched it on.
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        try:
            return self.forward(torch.from_numpy(windows).to(self.device)).cpu().numpy()
        except torch.OutOfMemoryError:
            raise MemoryError from None

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias, self.eps)

    def mlp(self, first: str, second: str, x: Tensor) -> Tensor:
        return self.linear(second, torch.ops.aten.gelu_(self.linear(first, x)))


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Attention between (batch, tokens, channels) tensors that never stores the scores."""
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    if query.is_cpu:
        # The CPU kernel rereads keys and values often, and interleaved heads fall out of the cache.
        key = key.contiguous()
        value = value.contiguous()
    return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
