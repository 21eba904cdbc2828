"""Which people a query is about. Only parts of the split and levels of the target can select them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.participants import TEST, TRAIN
from fedaudit.inputs.parts import PROBE, PROBE_SHARE, parts_of
from fedaudit.protocol.wire import Malformed, Model


class Selection(Model):
    parts: tuple[str, ...]
    """Names of parts. ``train`` and ``test`` always serve, however the study divides people."""
    level: str | None = None
    """A level of the study's target, or None for everyone."""
    half: Literal["fit", "probe"] | None = None
    """One half of the training rows, where those are a single part."""

    def where(self, level: str | None) -> "Selection":
        return Selection(parts=self.parts, level=level, half=self.half)

    @property
    def name(self) -> str:
        rows = self.half or ("all" if set(self.parts) == {TRAIN, TEST} else "+".join(self.parts))
        return rows if self.level is None else f"{rows}, {self.level}"

    def within(self, study: Study) -> tuple[str, ...]:
        """The study's own parts that are selected."""
        parts = parts_of(study)
        meaning = {TRAIN: parts[:-1], TEST: parts[-1:]} | {part: (part,) for part in parts}
        if not set(self.parts) <= set(meaning):
            raise Malformed("the study has no such part")
        return tuple(part for part in parts if any(part in meaning[name] for name in self.parts))

    def mask(self, cohort: Cohort, study: Study) -> NDArray[np.bool_]:
        chosen = np.isin(cohort.parts, self.within(study))
        if self.level is not None:
            chosen &= cohort.variables[str(study.target)] == self.level
        if self.half:
            chosen &= cohort.probes == (self.half == PROBE)
        return chosen


ALL_ROWS = Selection(parts=(TRAIN, TEST))
TRAINING_ROWS = Selection(parts=(TRAIN,))
TEST_ROWS = Selection(parts=(TEST,))
FIT_HALF = Selection(parts=(TRAIN,), half="fit")
PROBE_HALF = Selection(parts=(TRAIN,), half="probe")
HALVES = (FIT_HALF, PROBE_HALF)


@dataclass(frozen=True)
class Split:
    """The rows that fit a harmonizer, those that fit what comes after it, and those that score it."""

    harmonize: Selection
    train: Selection
    test: Selection


def splits(study: Study) -> list[Split]:
    """One for each fold, or just one. The first tests on ``TEST_ROWS``."""
    parts = parts_of(study)
    found: list[Split] = []
    for held_out in parts[::-1][: study.folds or 1]:
        rest = tuple(part for part in parts if part != held_out)
        train, test = (Selection(parts=rest), Selection(parts=(held_out,))) if found else (TRAINING_ROWS, TEST_ROWS)
        if study.protocol == "disjoint":
            found.append(_disjoint(rest, test))
        else:
            found.append(Split(ALL_ROWS if study.protocol == "transductive" else train, train, test))
    return found


def disjoint_split(study: Study) -> Split:
    """The disjoint protocol on the first fold, whatever the study's own protocol."""
    return _disjoint(TRAINING_ROWS.within(study), TEST_ROWS)


def _disjoint(training: tuple[str, ...], test: Selection) -> Split:
    if len(training) == 1:
        return Split(*HALVES, test)
    probes = max(1, round(PROBE_SHARE * len(training)))
    return Split(Selection(parts=training[:-probes]), Selection(parts=training[-probes:]), test)
