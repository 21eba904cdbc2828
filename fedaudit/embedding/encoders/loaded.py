"""One form for all encoders, whichever of the optional members they have."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedaudit.embedding.encoders.encoder import Array, Input
from fedaudit.embedding.encoders.memory import as_memory_error
from fedaudit.errors import InputError, listing

_LONGEST_SENTENCE = 500


class LoadedEncoder:
    """An encoder whose rows hold the wanted layers side by side.

    All that describes the encoder is copied here before it sees a scan. So nothing that it learns of a participant
    can get into the fingerprint, which leaves the site.

    Parameters
    ----------
    encoder
        An `Encoder`, perhaps with optional members.
    facts
        What the encoder cannot know about itself, for its fingerprint.
    layers
        The names of the wanted layers. None stands for the encoder's own embedding.
    device
        The device that it was asked to use.
    """

    def __init__(self, encoder: Any, facts: Mapping[str, str], layers: Sequence[str | None], device: str) -> None:
        self._encoder = encoder
        self._name = facts["model"]
        self.input: Input = encoder.input
        self.windows: Callable[..., Iterable[Array]] = encoder.windows
        self.batch_size: int = encoder.batch_size
        self.fingerprint: dict[str, str] = {**encoder.fingerprint, **facts}
        self.device = str(getattr(encoder, "device", device))
        self.needs_tr = bool(getattr(encoder, "needs_tr", False))
        self.methods_sentence = self._checked_sentence(getattr(encoder, "methods_sentence", None))

        self.columns: dict[str | None, slice] = {}
        """Where each wanted layer lies in a row."""
        self.width = 0
        for layer in dict.fromkeys(layers):
            self.columns[layer] = slice(self.width, self.width + self._width_of(layer))
            self.width = self.columns[layer].stop

    def encode(self, windows: Array) -> Array:
        with as_memory_error():
            if list(self.columns) == [None]:
                return self._encoder.encode(windows)
            outputs = self._encoder.encode_layers(windows)
        return np.hstack([self._rows_of(layer, outputs, len(windows)) for layer in self.columns])

    def _rows_of(self, layer: str | None, outputs: Mapping[str, Array], count: int) -> Array:
        name = layer or list(self._encoder.layer_widths)[-1]
        shape = (count, self._width_of(layer))
        if name not in outputs or outputs[name].shape != shape:
            raise InputError(f"The encode_layers() of {self._name} must give {name!r} as an array of shape {shape}.")
        return outputs[name]

    def _width_of(self, layer: str | None) -> int:
        if layer is None:
            return int(self._encoder.width)
        widths = getattr(self._encoder, "layer_widths", {})
        if layer not in widths:
            raise InputError(
                f"The study asks for the layer {layer!r} of {self._name}, whose layers are: "
                f"{listing(widths, 20) or 'none'}. Change or remove layer in the study."
            )
        return int(widths[layer])

    def _checked_sentence(self, sentence: object) -> str | None:
        if sentence is None:
            return None
        if not isinstance(sentence, str) or len(sentence) > _LONGEST_SENTENCE or not sentence.isprintable():
            raise InputError(
                f"The methods_sentence of {self._name} must be one line of at most {_LONGEST_SENTENCE} characters."
            )
        return sentence
