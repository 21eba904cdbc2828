"""What became of each BOLD run. All of it names participants, so it stays at the site."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedaudit.embedding.encoders.encoder import Array
from fedaudit.embedding.scan_data import Quality
from fedaudit.errors import InputError
from fedaudit.files import write_table
from fedaudit.inputs.scans import BoldRun, UnusableScan

_USUAL_LENGTHS = (60, 100, 120, 160, 200, 400)
_MEASURES = ("tr", "coverage", "flat_regions", "mean_fd")


@dataclass(eq=False)
class Record:
    """One BOLD run, and what has been computed from it so far."""

    participant: str
    run: BoldRun
    frames: int = 0
    """0 while the length is unknown."""
    frames_on_offer: int = 0
    """How many frames the study's models can get of it. That differs from ``frames`` if they resample it."""
    quality: Quality | None = None
    flat_regions: frozenset[int] = frozenset()
    """The columns of its series that never change."""
    skipped: str | None = None
    """Why the run is not used. A run is in every feature set or in none."""
    rows: dict[str, Array] = field(default_factory=dict)
    """The run's features, by feature set."""

    def skip(self, error: InputError) -> None:
        self.skipped = error.reason if isinstance(error, UnusableScan) else str(error)


def by_participant(records: Iterable[Record]) -> dict[str, list[Record]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.participant].append(record)
    return dict(grouped)


def length_costs(records: Sequence[Record], length: int | None) -> str:
    """Say how many people the study's length leaves out, and how many other lengths would."""
    longest_runs = []
    for runs in by_participant(record for record in records if record.frames_on_offer).values():
        longest_runs.append(max(record.frames_on_offer for record in runs))
    if not longest_runs:
        return "No run can be read."

    def left_out(frames: int) -> int:
        return sum(longest < frames for longest in longest_runs)

    least = min(longest_runs)
    most = max(longest_runs)
    if length:
        chosen = (
            f"frames = {length} leaves out {left_out(length)} of {len(longest_runs)} participants, "
            "whose runs are shorter."
        )
    else:
        chosen = f"Encoders get native lengths, from {least} to {most} frames."
    between = [frames for frames in _USUAL_LENGTHS if least < frames < most]
    costs = [f"{left_out(frames)} at {frames} frames" for frames in sorted({least, most, *between})]
    return f"{chosen} Left out, by length: {', '.join(costs)}."


def write_quality(records: Sequence[Record], without_runs: Sequence[str], path: Path) -> None:
    """Write the quality table: a row for each run, and one for each participant who has none."""
    rows: list[list[object]] = [["participant_id", "file", "frames", *_MEASURES, "skipped"]]
    for record in records:
        measures = [getattr(record.quality, name, None) for name in _MEASURES]
        rows.append([record.participant, record.run.bold, record.frames or None, *measures, record.skipped])
    unmeasured = [None] * len(_MEASURES)
    for participant in without_runs:
        rows.append([participant, None, None, *unmeasured, "no file matches"])
    write_table(path, rows)
