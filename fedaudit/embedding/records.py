"""What became of each run. All of it names participants, so it stays at the site."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedaudit.embedding.encoders.encoder import Array
from fedaudit.embedding.scans import Quality
from fedaudit.errors import InputError
from fedaudit.files import write_table
from fedaudit.inputs.scans import BoldRun, UnusableScan

_USUAL_LENGTHS = (60, 100, 120, 160, 200, 400)


@dataclass(eq=False)
class Record:
    participant: str
    run: BoldRun
    frames: int = 0
    quality: Quality | None = None
    skipped: str | None = None
    """Why. A run is in every feature set or in none."""
    rows: dict[str, Array] = field(default_factory=dict)
    """By feature set."""

    def skip(self, error: InputError) -> None:
        self.skipped = error.reason if isinstance(error, UnusableScan) else str(error)


def length_costs(records: Sequence[Record], length: int | None) -> str:
    """How many people the study's length leaves out, and how many other lengths would."""
    longest: dict[str, int] = {}
    for record in records:
        if record.frames:
            longest[record.participant] = max(record.frames, longest.get(record.participant, 0))
    if not longest:
        return "No run can be read."

    def cost(frames: int) -> int:
        return sum(own < frames for own in longest.values())

    shortest, most = min(longest.values()), max(longest.values())
    others = sorted({shortest, most, *(frames for frames in _USUAL_LENGTHS if shortest < frames < most)})
    chosen = (
        f"frames = {length} leaves out {cost(length)} of {len(longest)} participants, whose runs are shorter."
        if length
        else f"Encoders get native lengths, from {shortest} to {most} frames."
    )
    return f"{chosen} Left out, by length: {', '.join(f'{cost(n)} at {n} frames' for n in others)}."


def write_quality(records: Sequence[Record], without_runs: Sequence[str], path: Path) -> None:
    measures = ("tr", "coverage", "flat_regions", "mean_fd")
    rows: list[list[object]] = [["participant_id", "file", "frames", *measures, "skipped"]]
    for r in records:
        values = [getattr(r.quality, name, None) for name in measures]
        rows.append([r.participant, r.run.bold, r.frames or None, *values, r.skipped])
    rows += [[participant, None, None, *[None] * len(measures), "no file matches"] for participant in without_runs]
    write_table(path, rows)
