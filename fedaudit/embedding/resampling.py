"""Bringing region series to another TR. Sites differ in their TR, and a model that counts frames can see it."""

from fractions import Fraction

from fedaudit.embedding.scaling import centred
from fedaudit.embedding.series import Floats

METHOD = "polyphase filter, mirrored ends"
_MILLISECONDS = 1000


def _ratio(tr: float, new_tr: float) -> Fraction:
    """New frames for each old one."""
    return Fraction(max(1, round(tr * _MILLISECONDS)), max(1, round(new_tr * _MILLISECONDS)))


def resampled_length(frames: int, tr: float, new_tr: float) -> int:
    """How many new frames lie between the first old frame and the last, both included."""
    return int((frames - 1) * _ratio(tr, new_tr)) + 1


def resampled(series: Floats, tr: float, new_tr: float) -> Floats:
    """A (frames, regions) series at another TR, from the same first moment on.

    Frequencies that the slower of the two TRs cannot hold are filtered out. TRs count to the millisecond.
    """
    from scipy.signal import resample_poly  # here, so that nodes start without SciPy

    ratio = _ratio(tr, new_tr)
    if ratio == 1 or len(series) == 1:
        return series
    # The filter's ripple would turn a large mean into a signal.
    waves = resample_poly(centred(series), ratio.numerator, ratio.denominator, padtype="reflect")
    return waves[: resampled_length(len(series), tr, new_tr)] + series.mean(axis=0)
