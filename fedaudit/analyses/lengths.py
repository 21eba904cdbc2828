"""How long each site's scans are. Length alone can tell a site, in any features that see whole runs."""

from typing import Self

from pydantic import model_validator

from fedaudit.analyses.base import Finding
from fedaudit.core.registry import Query, Release, Rows, statistic
from fedaudit.core.selection import ALL_ROWS
from fedaudit.core.wire import Model
from fedaudit.features.series import ALFF, FNC
from fedaudit.federation.federation import Federation


class ScanLength(Finding):
    table = "scan_lengths"
    site: str
    frames: int
    """The mean over its participants."""


class Everyone(Query):
    @model_validator(mode="after")
    def _is_of_everyone(self) -> Self:
        if self.rows != ALL_ROWS or self.covariates:
            raise ValueError("scan length is of all of a site's participants")
        return self


class Frames(Model):
    mean: float


@statistic(Release.SITE, serves=("cohort",))
def mean_frames(rows: Rows, query: Everyone) -> Frames:
    """The mean number of frames in a run, rounded to a whole number. Discloses that, or 0 if it is not known."""
    return Frames(mean=round(rows.frames().mean()))


async def scan_lengths(federation: Federation) -> list[ScanLength]:
    """A site that brings its features as tables does not know its lengths, and has no row."""
    study = federation.study
    if not ({FNC, ALFF} & set(study.features) or (study.embedding.models and study.embedding.length is None)):
        return []
    answers = await federation.each(mean_frames, Everyone(rows=ALL_ROWS))
    return [ScanLength(site=site, frames=round(own.mean)) for site, own in answers.items() if own.mean]
