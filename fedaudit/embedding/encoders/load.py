"""From settings to an encoder."""

from collections.abc import Sequence
from pathlib import Path

from fedaudit.config.embedding import REVISION
from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders.encoder import Array, Encoder
from fedaudit.embedding.encoders.loaded import LoadedEncoder
from fedaudit.embedding.encoders.memory import as_memory_error
from fedaudit.embedding.encoders.plugin import load_plugin
from fedaudit.errors import InputError


def load_encoder(
    model: Model,
    local: LocalModel | None = None,
    *,
    coordinates: Array | None = None,
    device: str = "auto",
    folder: Path | None = None,
    layers: Sequence[str | None] = (),
) -> LoadedEncoder:
    """Build the encoder that a study describes. Nothing is downloaded.

    Parameters
    ----------
    model
        The study's description. With ``model.noise``, feed the encoder from `noise_scan`.
    local
        The site's own settings. Never take them from a study or a coordinator: they name code to run.
    coordinates
        MNI millimetres of shape (regions, 3), in the order of the scans' columns. BrainLM needs them.
    device
        ``cpu``, ``cuda``, ``cuda:N``, or ``auto`` for CUDA when there is one.
    folder
        Where ``fedaudit fetch`` stored the weights, if not in its default folder.
    layers
        The layers to compute in one pass, if not the one of ``model`` alone.

    Returns
    -------
    LoadedEncoder
        Its fingerprint also holds the model's name, its controls and the revision of fedaudit's code.

    Raises
    ------
    InputError
        The weights cannot be used, or the site's file names no installed plug-in.
    """
    local = local or LocalModel()
    facts = {
        "model": f"plugin {local.plugin}" if model.name == "plugin" else model.name,
        "control": ", ".join(model.controls) or "none",
        "code revision": REVISION,
    }
    if model.name == "plugin" and model.untrained:
        # A built-in model's hash of its weights covers the seed, and a plug-in's fingerprint may not.
        facts["seed"] = str(model.seed)
    try:
        with as_memory_error():
            encoder = _make(model, local, coordinates, device, folder)
    except MemoryError:
        raise InputError(
            f"The weights of {facts['model']} do not fit in memory. Free some, or choose another device."
        ) from None
    return LoadedEncoder(encoder, facts, layers or [model.layer], device)


def _make(model: Model, local: LocalModel, coordinates: Array | None, device: str, folder: Path | None) -> Encoder:
    if model.name == "plugin":
        return load_plugin(model, local, coordinates, device)
    from fedaudit.embedding.encoders.builtin import load_builtin

    return load_builtin(model, local.weights, coordinates, device, folder)
