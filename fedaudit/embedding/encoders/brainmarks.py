"""The models that the optional package ``brainmarks`` wraps, as encoders. Only a site's own file can name one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedaudit.embedding.encoders.devices import choose_device, float32_arithmetic
from fedaudit.embedding.encoders.encoder import Array, Input, Scan
from fedaudit.embedding.encoders.noise import noise_scan
from fedaudit.embedding.encoders.weights import digest
from fedaudit.errors import InputError, listing

_SPACES: dict[str, tuple[Input, int]] = {
    "a424": ("regions", 424),
    "schaefer400": ("regions", 400),
    "schaefer400_tians3": ("regions", 450),
    "schaefer400_tians3_buckner7": ("regions", 457),
    "fslr91k": ("grayordinates", 91282),
}
"""The spaces of brainmarks that a site's runs can be in, with their numbers of columns."""
_TOKENS = ("cls", "reg", "patch")
"""The kinds of token, in the order in which a model returns them."""
_FLAT = 1e-6
"""brainmarks takes a column with a smaller standard deviation for empty."""
_TRIAL_FRAMES = 200


def factory_of(name: str) -> Callable[..., "Brainmarks"]:
    """The factory of an encoder for the model that brainmarks knows by this name."""
    try:
        from brainmarks.models.registry import list_models
    except ImportError as error:
        raise InputError(f"The model {name} needs brainmarks ({error}). Run: pip install brainmarks") from None
    if name not in list_models():
        raise InputError(
            f"brainmarks has no model {name!r}. It has {listing(sorted(list_models()), 30)}. "
            "Most models need a package of their own, which is an extra of brainmarks."
        )
    return partial(Brainmarks, name)


class Brainmarks:
    """A whole run goes through the model's transform, as one window. Each kind of token is a layer: its mean."""

    batch_size = 1
    needs_tr = True

    def __init__(self, name: str, weights: Path | None, coordinates: Array | None, device: str) -> None:
        from brainmarks.models.registry import create_model

        self.device = choose_device(device)
        self._name = name
        with _same_draws_everywhere():
            self._transform, model = create_model(name, **({"ckpt_path": str(weights)} if weights else {}))
        self._space = model.__space__
        if self._space not in _SPACES:
            raise InputError(
                f"The model {name} reads the space {self._space!r}, and fedaudit can give it {listing(_SPACES)}. "
                "Embed the scans with brainmarks itself, and give the result as a feature table."
            )
        self.input, self._columns = _SPACES[self._space]
        scaling = _do_without_fit(self._transform, name)

        release = f"brainmarks {version('brainmarks')}"
        self.fingerprint = {
            "architecture": f"{name} of {release}, on {self._space}",
            "weights": digest({key: tensor.detach().cpu().float() for key, tensor in model.state_dict().items()}),
            "precision": "float32",
            "fitted scaling": scaling,
        }
        self.methods_sentence = (
            f"The model was {name} as wrapped by {release}, with its tokens averaged (fitted scaling: {scaling})."
        )
        self._model = model.eval().to(self.device)

        # A model does not say which tokens it has, or how wide they are.
        (trial,) = self.windows(noise_scan((_TRIAL_FRAMES, self._columns), seed=0), tr=2.0)
        found = self.encode_layers(trial[None])
        self._default = "cls" if "cls" in found else list(found)[-1]
        self.width = found[self._default].shape[1]
        self.layer_widths = {layer: rows.shape[1] for layer, rows in found.items() if layer != self._default}
        self.layer_widths[self._default] = self.width

    def windows(self, scan: Scan, tr: float) -> Iterator[Any]:
        if tuple(scan.shape[1:]) != (self._columns,):
            raise InputError(
                f"The run has the shape {scan.shape}, and {self._name} reads the {self._columns} columns of "
                f"{self._space}."
            )
        sample = _sample(np.asarray(scan[:], np.float64), tr)
        if self._transform is not None:
            with _same_draws_everywhere():
                sample = self._transform(sample)
        if sample is None:
            raise InputError(f"The transform of {self._name} does not accept the run.")
        yield _as_record(sample)

    def encode(self, windows: Any) -> Array:
        return self.encode_layers(windows)[self._default]

    def encode_layers(self, windows: Any) -> dict[str, Array]:
        with float32_arithmetic(), torch.inference_mode(), _same_draws_everywhere():
            batch = {key: torch.from_numpy(windows[key].copy()).to(self.device) for key in windows.dtype.names}
            layers = {}
            for kind, tokens in zip(_TOKENS, self._model(batch), strict=True):
                if tokens is not None:
                    layers[kind] = tokens.float().mean(dim=1).cpu().numpy()
        return layers


def _do_without_fit(transform: Any, name: str) -> str:
    """Keep a transform from being fitted, and say what takes the place of its fit.

    Fitted at each site, it would remove differences between sites before the audit sees them. The transforms that come
    with brainmarks fit each region's median and interquartile range, as the study's own scaling does for all sites
    together. So they are told to change nothing.
    """
    from brainmarks.models.base import ModelTransform

    if not hasattr(transform, "fit") or getattr(type(transform), "fit", None) is ModelTransform.fit:
        return "none"
    if not hasattr(transform, "global_stats_"):
        raise InputError(
            f"The transform of {name} must be fitted to data. Fitted at each site, it would hide site effects, so "
            "fedaudit never does that. Register the model with a transform that has fixed parameters and no fit()."
        )
    if transform.global_stats_ is not None:
        median, iqr = (torch.as_tensor(values).float() for values in transform.global_stats_)
        return f"fixed by the model, {digest({'median': median, 'iqr': iqr})}"
    transform.global_stats_ = (torch.zeros(()), torch.ones(()))
    return "replaced by the study's"


def _sample(series: Array, tr: float) -> dict[str, torch.Tensor]:
    """A run as brainmarks' data sets hold it: z-scores, and the means and standard deviations that undo them."""
    if not np.isfinite(series).all():
        raise InputError("The run holds NaN or infinite values. Check how it was made.")
    std = series.std(axis=0, keepdims=True)
    has_signal = std > _FLAT
    mean = series.mean(axis=0, keepdims=True)
    scores = (series - mean) / np.where(has_signal, std, np.inf)
    parts = {"bold": scores, "mean": mean * has_signal, "std": std * has_signal, "tr": tr}
    return {key: torch.tensor(values, dtype=torch.float32) for key, values in parts.items()}


def _as_record(sample: dict[str, Any]) -> Any:
    """Pack a sample's named tensors into one structured array, which can be stacked like any other window."""
    arrays = {key: np.asarray(value) for key, value in sample.items()}
    fields = [(key, array.dtype, array.shape) for key, array in arrays.items()]
    return np.array(tuple(arrays.values()), dtype=fields)


@contextmanager
def _same_draws_everywhere() -> Iterator[None]:
    """A model or a transform may draw at random. Unseeded, the draws would differ between sites and between runs."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
