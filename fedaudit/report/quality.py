"""Quality control at a site. It names participants, so it is only ever on the site's own page."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedaudit.inputs.cohort import Cohort
from fedaudit.results.words import MISSING

_FAR = 3
"""A participant is extreme beyond this multiple of the usual distance from their site's median features."""
_MEASURES = {
    "frames": "Frames",
    "tr": "TR, seconds",
    "coverage": "Share of the atlas covered",
    "flat_regions": "Regions without signal",
    "mean_fd": "Mean framewise displacement, mm",
}


@dataclass(frozen=True)
class RunQuality:
    """A summary of the BOLD runs that a site embedded."""

    used: int
    measures: dict[str, list[float]]
    """The lowest, median and highest value among the runs that were used."""
    skipped: list[tuple[str, str]]
    """A participant, and why one of their runs was not used."""


def read_runs(path: Path) -> RunQuality | None:
    """Summarize the table that embedding writes. There is none if the site brought its features ready."""
    if not path.is_file():
        return None
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    try:
        return _summarize_runs(rows)
    except (KeyError, TypeError, ValueError):
        # A table that somebody has edited must not cost the site its report.
        return None


def _summarize_runs(rows: Sequence[dict[str, str]]) -> RunQuality:
    used = [row for row in rows if row["skipped"] == MISSING]
    skipped = [(row["participant_id"], row["skipped"]) for row in rows if row["skipped"] != MISSING]
    measures = {}
    for column, title in _MEASURES.items():
        values = [float(row[column]) for row in used if row[column] != MISSING]
        if values:
            measures[title] = _lowest_median_highest(values)
    return RunQuality(len(used), measures, skipped)


def lengths(cohorts: Sequence[Cohort]) -> dict[str, list[float]]:
    """The lowest, median and highest number of frames at each site that knows them."""
    return {cohort.site: _lowest_median_highest(cohort.frames.tolist()) for cohort in cohorts if cohort.frames.any()}


def _lowest_median_highest(values: Sequence[float]) -> list[float]:
    return np.quantile(values, [0, 0.5, 1]).tolist()


@dataclass(frozen=True)
class Extreme:
    """A participant whose features are far from the others' at their site."""

    features: str
    participant: str
    times: float
    """Their distance from their site's median features, as a multiple of the median such distance."""


def extremes(cohorts: Sequence[Cohort]) -> list[Extreme]:
    """The participants whose scans deserve a second look, the farthest first."""
    found = []
    for cohort in cohorts:
        for name, features in cohort.features.items():
            centre = np.median(features.values, axis=0)
            distances = np.linalg.norm(features.values - centre, axis=1)
            usual_distance = np.median(distances)
            if usual_distance == 0:
                continue
            for participant, times in zip(cohort.ids, (distances / usual_distance).tolist(), strict=True):
                if times > _FAR:
                    found.append(Extreme(name, participant, times))
    return sorted(found, key=lambda extreme: -extreme.times)
