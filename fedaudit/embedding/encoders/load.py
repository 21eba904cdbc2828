"""From settings to an encoder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from fedaudit.config.embedding import REVISION
from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders.encoder import Array, Encoder, Input, Scan
from fedaudit.errors import InputError, listing

PLUGIN_GROUP = "fedaudit.encoders"


@dataclass(frozen=True)
class _Loaded:
    """An encoder whose fingerprint also holds what the model cannot know about itself."""

    input: Input
    width: int
    batch_size: int
    fingerprint: dict[str, str]
    windows: Callable[[Scan], Iterable[Array]]
    encode: Callable[[Array], Array]


def load_encoder(
    model: Model,
    local: LocalModel | None = None,
    *,
    coordinates: Array | None = None,
    device: str = "auto",
    folder: Path | None = None,
) -> Encoder:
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

    Returns
    -------
    Encoder
        Its fingerprint also holds the model's name, its controls and the revision of fedaudit's code.

    Raises
    ------
    InputError
        The weights cannot be used, or the site's file names no installed plug-in.
    """
    local = local or LocalModel()
    if model.name == "plugin":
        encoder = _plugin(local)(weights=local.weights, coordinates=coordinates, device=device)
    else:
        from fedaudit.embedding.encoders.builtin import load_builtin

        encoder = load_builtin(model, local.weights, coordinates, device, folder)
    fingerprint = encoder.fingerprint | {
        "model": f"plugin {local.plugin}" if model.name == "plugin" else model.name,
        "control": ", ".join(model.controls) or "none",
        "code revision": REVISION,
    }
    return _Loaded(encoder.input, encoder.width, encoder.batch_size, fingerprint, encoder.windows, encoder.encode)


def _plugin(local: LocalModel) -> Callable[..., Encoder]:
    installed = entry_points(group=PLUGIN_GROUP)
    if local.plugin is None or local.plugin not in installed.names:
        named = "names none" if local.plugin is None else f"names {local.plugin!r}"
        raise InputError(
            f"The study uses a plug-in encoder, and the site's file {named}. Installed: "
            f"{listing(sorted(installed.names)) or 'none'}. Install the plug-in and set plugin to its name."
        )
    return installed[local.plugin].load()
