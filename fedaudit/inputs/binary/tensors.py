"""Tensors, as safetensors and torch save them."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

import numpy as np

from fedaudit.errors import InputError
from fedaudit.inputs.binary.allowance import Allowance
from fedaudit.inputs.limits import check_archive

_SAFETENSORS_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U64": "<u8",
    "U32": "<u4",
    "U16": "<u2",
    "U8": "u1",
    "BOOL": "?",
}
_LONGEST_HEADER = 100_000_000
"""The limit of the safetensors format."""
_FIRST_SAFE_TORCH = "2.6"
"""Before it, a file could run code in spite of ``weights_only``."""


def read_safetensors(file: IO[bytes], allowance: Allowance) -> dict[str, Any]:
    """The tensors, and the lists in the metadata: a tensor cannot hold text, so ids are kept there as JSON."""
    import safetensors

    header_bytes = int.from_bytes(file.read(8), "little")
    if header_bytes > _LONGEST_HEADER:
        raise ValueError("its header is damaged")
    header = json.loads(file.read(header_bytes))
    content = {}
    for name, text in (header.pop("__metadata__", None) or {}).items():
        with suppress(json.JSONDecodeError):
            content[name] = json.loads(text)
    for tensor in header.values():
        allowance.claim(tensor["shape"], 1)
    file.seek(0)
    for name, tensor in sorted(safetensors.deserialize(file.read())):  # type: ignore[no-untyped-call]
        if tensor["dtype"] == "BF16":  # the upper half of a float32
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] in _SAFETENSORS_TYPES:
            values = np.frombuffer(tensor["data"], _SAFETENSORS_TYPES[tensor["dtype"]])
        else:
            raise InputError(f"{allowance.path} holds {name} as {tensor['dtype']}. Save it as float32.")
        content[name] = values.reshape(tensor["shape"])
    return content


def read_torch(file: IO[bytes], allowance: Allowance) -> Any:
    path = allowance.path
    try:
        import torch
    except ImportError:
        raise InputError(
            f"Reading {path} needs torch, which is not installed. Run pip install torch, "
            "or save the tensors as safetensors or NumPy arrays, which need nothing more."
        ) from None
    if torch.__version__ < _FIRST_SAFE_TORCH:
        raise InputError(f"Reading {path} safely needs torch {_FIRST_SAFE_TORCH} or later. Run pip install -U torch.")
    if not zipfile.is_zipfile(file):
        raise InputError(
            f"{path} is damaged, or not in the format of torch 1.6 and later, whose size can be checked before it is "
            "read. Save it again with torch.save."
        )
    check_archive(path, file)
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception:  # torch's text is left out: it suggests loading unsafely
        raise InputError(
            f"{path} is damaged, or holds objects whose loading could run code. Save only tensors, numbers and text, "
            "in dicts and lists. Turn NumPy arrays into tensors, and ids into a list of str."
        ) from None
    return _without_tensors(content, allowance)


def _without_tensors(content: Any, allowance: Allowance) -> Any:
    import torch

    allowance.claim_bytes(8)  # a list may hold the same list many times over
    if isinstance(content, Mapping):
        return {_key(key): _without_tensors(value, allowance) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_without_tensors(item, allowance) for item in content]
    if not isinstance(content, torch.Tensor):
        return content
    allowance.claim(content.shape, content.element_size())  # a view can be far larger than what is stored
    if content.layout != torch.strided:
        raise InputError(f"{allowance.path} holds a sparse tensor. Save it after .to_dense().")
    if content.is_floating_point() and content.element_size() < 4:  # NumPy has no bfloat16
        content = content.float()
    return content.numpy(force=True)


def _key(key: Any) -> Any:
    """A loader hands out numeric ids as tensors, and they end up as keys."""
    return key.item() if hasattr(key, "item") else key
