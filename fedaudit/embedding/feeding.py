"""What an encoder is given of a run: its series at the model's TR, cut to the study's length."""

from fedaudit.config.embedding import Embedding
from fedaudit.config.models import Model
from fedaudit.embedding.resampling import resampled, resampled_length
from fedaudit.embedding.series import Floats
from fedaudit.errors import InputError


def frames_on_offer(settings: Embedding, frames: int, tr: float | None) -> int:
    """The most frames that a run can give to every one of the study's models, each at its own TR."""
    lengths = [_frames_for(model, frames, tr) for model in settings.models.values()]
    return min(lengths, default=frames)


def _frames_for(model: Model, frames: int, tr: float | None) -> int:
    if not model.tr:
        return frames
    return resampled_length(frames, _known(tr), model.tr)


def series_for(model: Model, series: Floats, tr: float | None, length: int | None) -> Floats:
    """Resample first and cut afterwards, so that ``length`` frames last equally long at every site."""
    if model.tr:
        series = resampled(series, _known(tr), model.tr)
    return series[:length]


def _known(tr: float | None) -> float:
    if not tr:
        raise InputError("The seconds between frames are unknown, so the run cannot be resampled.")
    return tr
