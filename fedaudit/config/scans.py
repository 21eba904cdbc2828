"""Where a site's scans are, and what the study does to every scan."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from fedaudit.config.base import LocalPath, Settings

# In seconds. A repetition time outside these is in another unit, or was never set.
SHORTEST_TR = 0.05
LONGEST_TR = 15.0

RECORDED_DENOISING = "recorded denoising"
"""The fact of a fingerprint that XCP-D's sidecars give. A site whose files do not tell is taken on trust."""

Entity = Literal["acq", "ce", "rec", "dir", "run", "echo", "part", "cohort", "den", "hash"]


class Scans(Settings):
    """A site's preprocessed scans. Selectors may be left out while the files offer no choice."""

    folder: LocalPath = Field(default=Path(), validate_default=True)
    """An fMRIPrep or XCP-D output folder or, with ``pattern``, the folder that patterns start from."""
    pattern: str | None = None
    mask: str | None = None
    """A pattern with ``{id}``, or one file for everyone. Default: the ``desc-brain_mask`` beside a scan."""
    task: str | None = None
    session: str | None = None
    space: str | None = None
    """Selects by name. For files whose names give no space, it states theirs."""
    resolution: str | None = None
    desc: str | None = None
    entities: dict[Entity, str] = Field(default_factory=dict)
    """Rarer selectors, by their key in file names."""
    denoised: bool = False
    """Confounds are already removed, although the file names do not say so."""
    tr: float | None = Field(default=None, ge=SHORTEST_TR, le=LONGEST_TR)
    """Seconds, in place of the header's value, for scans whose sidecar gives none."""

    @field_validator("pattern")
    @classmethod
    def _names_a_participant(cls, pattern: str | None) -> str | None:
        if pattern is not None and "{id}" not in pattern:
            raise ValueError("put {id} where the participant's id stands, as in 'scans/{id}/rest.nii.gz'")
        return pattern

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.pattern is None and "folder" not in self.model_fields_set:
            raise ValueError("give folder (fMRIPrep or XCP-D output) or pattern (a glob with {id} in it)")
        return self


class Preprocessing(Settings):
    """The same at every site, since a difference here would show as a site effect."""

    confounds: Literal["none", "simple", "compcor"] = "none"
    """A preset of nilearn's ``load_confounds_strategy``. Scrubbing is absent: ALFF needs unbroken series."""
    global_signal: bool = False
    dummy_frames: int = Field(default=0, ge=0)
    max_mean_fd: float | None = Field(default=None, gt=0)
    """Millimetres of mean framewise displacement."""
    min_coverage: float = Field(default=0, ge=0, le=1)
    """The share of the atlas's voxels that a scan must have signal in."""

    @model_validator(mode="after")
    def _global_signal_joins_a_strategy(self) -> Self:
        if self.global_signal and self.confounds == "none":
            raise ValueError("global_signal adds to a strategy: set confounds to 'simple' or 'compcor'")
        return self
