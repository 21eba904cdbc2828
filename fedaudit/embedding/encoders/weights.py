"""The tensors that an architecture needs: checking them, drawing them and hashing them."""

import hashlib
import math
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict

from fedaudit.errors import InputError, listing

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Slot:
    """A tensor's shape, and the distribution of its entries in an untrained model."""

    shape: tuple[int, ...]
    std: float = 0.0
    mean: float = 0.0


class Architecture(BaseModel):
    """The settings of a checkpoint that affect inference, under their official names."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, protected_namespaces=())

    unused: ClassVar[str]
    """A pattern for the tensors of an official checkpoint that the embedding does not depend on."""

    @abstractmethod
    def slots(self) -> dict[str, Slot]:
        """Every tensor that the embedding depends on."""


def linear(name: str, outputs: int, *inputs: int, bias: bool = True, gain: float = 1.0) -> dict[str, Slot]:
    """A linear map. Untrained, it keeps the variance of its input, so the signal survives any depth."""
    slots = {f"{name}.weight": Slot((outputs, *inputs), gain / math.sqrt(math.prod(inputs)))}
    if bias:
        slots[f"{name}.bias"] = Slot((outputs,))
    return slots


def norm(name: str, width: int) -> dict[str, Slot]:
    return {f"{name}.weight": Slot((width,), mean=1.0), f"{name}.bias": Slot((width,))}


def select(config: Architecture, stored: Mapping[str, object], source: Path) -> Tensors:
    """Take the tensors that ``config`` needs, and refuse a file with less or more."""
    slots = config.slots()
    tensors: Tensors = {}
    wrong = []
    for name in slots:
        if name not in stored:
            continue
        tensor = stored[name]
        if not isinstance(tensor, torch.Tensor) or not tensor.is_floating_point():
            wrong.append(f"{name} is not a floating-point tensor")
        elif tensor.shape != slots[name].shape:
            wrong.append(f"{name} is {tuple(tensor.shape)} instead of {slots[name].shape}")
        else:
            tensors[name] = tensor.detach().float().contiguous()
    problems = {
        "missing": [name for name in slots if name not in stored],
        "unexpected": [n for n in stored if n not in slots and not re.fullmatch(config.unused, str(n))],
        "wrong": wrong,
    }
    lines = [f"  {kind}: {listing(names, 4)}" for kind, names in problems.items() if names]
    if lines:
        heading = f"The tensors of {source} do not fit its settings:"
        raise InputError("\n".join([heading, *lines, "Check that it is the model that the study names."]))
    return tensors


def untrained(config: Architecture, seed: int) -> Tensors:
    """Draw uniform weights from SHAKE-128, whose output no platform or library version can change."""
    tensors = {}
    for name, slot in config.slots().items():
        stream = hashlib.shake_128(f"{seed} {name}".encode()).digest(2 * math.prod(slot.shape))
        values = np.frombuffer(stream, "<i2").astype(np.float32)
        values += np.float32(0.5)
        values *= np.float32(slot.std * math.sqrt(12) / 2**16)
        values += np.float32(slot.mean)
        tensors[name] = torch.from_numpy(values.reshape(slot.shape))
    return tensors


def digest(tensors: Tensors) -> str:
    """Hash the values and not the file, so that the format they were stored in makes no difference."""
    total = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tuple(tensor.shape)}".encode())
        total.update(np.ascontiguousarray(tensor.numpy(), "<f4").data)
    return f"sha256:{total.hexdigest()}"
