"""Quality control at a site. It names participants, so it is only ever on the site's own page."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedaudit.inputs.cohort import Cohort
from fedaudit.results.words import MISSING

_FAR = 3
_MEASURES = {
    "frames": "Frames",
    "tr": "TR, seconds",
    "coverage": "Share of the atlas covered",
    "flat_regions": "Regions without signal",
    "mean_fd": "Mean framewise displacement, mm",
}


@dataclass(frozen=True)
class Runs:
    used: int
    measures: dict[str, list[float]]
    """The lowest, median and highest value among the runs that were used."""
    skipped: list[tuple[str, str]]
    """A participant, and why one of their runs was not used."""


def read_runs(path: Path) -> Runs | None:
    """From the table that embedding writes. None if the site brought its features ready."""
    if not path.is_file():
        return None
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    try:
        used = [row for row in rows if row["skipped"] == MISSING]
        values = {title: [float(row[c]) for row in used if row[c] != MISSING] for c, title in _MEASURES.items()}
        skipped = [(row["participant_id"], row["skipped"]) for row in rows if row["skipped"] != MISSING]
    except (KeyError, TypeError, ValueError):
        return None  # an edited table must not cost the site its results
    return Runs(
        len(used), {title: np.quantile(own, [0, 0.5, 1]).tolist() for title, own in values.items() if own}, skipped
    )


def lengths(cohorts: Sequence[Cohort]) -> dict[str, list[float]]:
    """The lowest, median and highest number of frames at each site that knows them."""
    return {own.site: np.quantile(own.frames, [0, 0.5, 1]).tolist() for own in cohorts if own.frames.any()}


@dataclass(frozen=True)
class Extreme:
    features: str
    participant: str
    times: float
    """Their distance from their site's median features, as a multiple of the median such distance."""


def extremes(cohorts: Sequence[Cohort]) -> list[Extreme]:
    found = []
    for cohort in cohorts:
        for name, features in cohort.features.items():
            distances = np.linalg.norm(features.values - np.median(features.values, axis=0), axis=1)
            if usual := np.median(distances):
                times = zip(cohort.ids, (distances / usual).tolist(), strict=True)
                found += [Extreme(name, participant, own) for participant, own in times if own > _FAR]
    return sorted(found, key=lambda extreme: -extreme.times)
