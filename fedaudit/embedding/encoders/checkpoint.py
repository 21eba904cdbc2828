"""Reading the official checkpoint formats without running anything that is in them."""

import json
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from safetensors.torch import load_file

from fedaudit.embedding.encoders.memory import as_memory_error
from fedaudit.embedding.encoders.weights import Architecture, Tensors, select
from fedaudit.errors import InputError

A = TypeVar("A", bound=Architecture)


def read_transformers(path: Path, kind: type[A]) -> tuple[A, Tensors]:
    """Read a weights file, or the one in a folder, with the ``config.json`` beside it."""
    file = _find(path, "model.safetensors", "pytorch_model.bin")
    settings_file = file.with_name("config.json")
    try:
        settings = json.loads(settings_file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {settings_file}: {error}. Put the model's config.json beside its weights."
        ) from None
    config = _settings(kind, settings, settings_file)
    return config, select(config, _read(file), file)


def read_lightning(path: Path, kind: type[A]) -> tuple[A, Tensors]:
    """Read a PyTorch Lightning checkpoint, or the contrastive one in a folder."""
    file = _find(path, "contrastive_pretrained.ckpt")
    content = _read(file)
    settings = content.get("hyper_parameters")
    stored = content.get("state_dict")
    if settings is None or not isinstance(stored, dict):
        raise InputError(
            f"{file} lacks state_dict or hyper_parameters. Some settings change no tensor's shape, "
            "so they cannot be guessed. Use the whole Lightning checkpoint."
        )
    config = _settings(kind, vars(settings) if isinstance(settings, Namespace) else settings, file)
    return config, select(config, stored, file)


def read_action(path: Path, config: A, name: str) -> tuple[A, Tensors]:
    """Read one of ACTION's checkpoints, or the one of this ``name`` in a folder."""
    file = _find(path, name)
    stored = _read(file).get("state_dict")
    if not isinstance(stored, dict):
        raise InputError(f"{file} lacks state_dict. Use the publisher's checkpoint, {name}.")
    return config, select(config, stored, file)


def _find(path: Path, *names: str) -> Path:
    for file in (path, *(path / name for name in names)):
        if file.is_file():
            return file
    raise InputError(
        f"{path} is neither a checkpoint nor a folder with {' or '.join(names)}. "
        "Correct the path of the weights, or run `fedaudit fetch`."
    )


def _settings(kind: type[A], settings: object, source: Path) -> A:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        lines = [f"The settings in {source} cannot be used:"]
        for problem in error.errors():
            got = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
            lines.append(f"  {'.'.join(map(str, problem['loc'])) or 'together'}: {problem['msg']}{got}")
        raise InputError("\n".join([*lines, "Check that it is the model that the study names."])) from None


class _Inert:
    """Stands in for a class or function that a checkpoint names. It takes anything and does nothing."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _DictStandIn:
    """Stands in for a subclass of dict. torch's restricted reader fills exact dict types only."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def _stand_in(name: str) -> type:
    if name == "argparse.Namespace":
        return Namespace
    return _DictStandIn if name.lower().endswith("dict") else _Inert


def _unpack(file: Path) -> object:
    if file.suffix == ".safetensors":
        return load_file(file)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
        # Mapped, so that a decoder or an optimizer's state is never read.
        return torch.load(file, map_location="cpu", weights_only=True, mmap=True)


def _read(file: Path) -> dict[str, Any]:
    try:
        with as_memory_error():
            content = _unpack(file)
    except MemoryError:
        raise
    # A damaged file can fail in any way. torch's text is left out: it suggests loading unsafely.
    except Exception as error:
        raise InputError(
            f"Cannot read {file} as tensors and plain settings ({type(error).__name__}). It is unreadable, "
            "incomplete, or holds code, which is never run. Get it again with `fedaudit fetch`."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{file} does not hold named tensors. Use the publisher's checkpoint.")
    return content
