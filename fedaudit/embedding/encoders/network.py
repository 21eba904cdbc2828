"""What the built-in models share: weights on a device, and layers looked up by name."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from fedaudit.embedding.encoders.devices import float32_arithmetic
from fedaudit.embedding.encoders.encoder import Array
from fedaudit.embedding.encoders.weights import Architecture, Tensors, digest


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
        self.tensors = {name: tensor.to(device) for name, tensor in tensors.items()}

    @abstractmethod
    def forward(self, windows: Tensor) -> Tensor:
        """Embed a batch of windows of any floating-point type, leaving them unchanged."""

    def encode(self, windows: Array) -> Array:
        with float32_arithmetic():
            return self.forward(torch.from_numpy(windows).to(self.device)).cpu().numpy()

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor) -> Tensor:
        weight = self.tensors[f"{name}.weight"]
        bias = self.tensors[f"{name}.bias"]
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
