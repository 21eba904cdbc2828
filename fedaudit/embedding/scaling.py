"""BrainLM's input scaling. None is fitted to a site: that would remove differences that the audit is there to see."""

import hashlib
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError, model_validator

from fedaudit.embedding.series import Floats, flat_regions
from fedaudit.errors import InputError
from fedaudit.files import replacing

SCALING_FILE = "scaling.json"
POOLED_FRAMES = 200
"""The most frames that one person adds to the consortium's scaling, as in BrainLM's converter."""


class Scaling(BaseModel):
    """Each region's median and interquartile range over a whole consortium."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format_version: Literal[1] = 1
    made_from: dict[str, str]
    """The fingerprint of the series."""
    median: tuple[float, ...]
    iqr: tuple[NonNegativeFloat, ...]

    @model_validator(mode="after")
    def _has_both_for_each_region(self) -> Self:
        if len(self.median) != len(self.iqr):
            raise ValueError("median and iqr differ in length")
        return self

    @classmethod
    def read(cls, path: Path) -> "Scaling":
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            why = error.strerror if isinstance(error, OSError) else "it is damaged, or of another format version"
            raise InputError(
                f"Cannot use the study's scaling file {path}: {why}. Get it from the coordinator."
            ) from None

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @property
    def sha256(self) -> str:
        return hashlib.sha256(np.array([self.median, self.iqr], "<f8").tobytes()).hexdigest()

    def apply(self, series: Floats) -> Floats:
        """Centre a (frames, regions) series, and scale it by the consortium's figures."""
        return _robust(centred(series), np.array(self.median), np.array(self.iqr))


def centred(series: Floats) -> Floats:
    """Subtract each region's mean. A flat region is exactly 0, however its mean was rounded."""
    return np.where(flat_regions(series), 0, series - series.mean(axis=0))


def scaled_alone(series: Floats) -> Floats:
    """Scale by the scan's own median and interquartile range for each region."""
    lower, median, upper = np.percentile(series, [25, 50, 75], axis=0)
    return _robust(series, median, upper - lower)


def _robust(series: Floats, median: Floats, iqr: Floats) -> Floats:
    """A region whose interquartile range is 0 becomes 0."""
    return (series - median) / np.where(iqr > 0, iqr, np.inf)


def pooled_row(series: Floats) -> Floats:
    """What a run adds to the histograms, frame after frame. Zeros, which they do not count, fill up a short run."""
    start = centred(series)[:POOLED_FRAMES]
    return np.pad(start, ((0, POOLED_FRAMES - len(start)), (0, 0))).ravel()
