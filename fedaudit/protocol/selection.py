"""Which people a query is about. Only parts of the split and levels of the target can select them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.participants import TEST, TRAIN
from fedaudit.inputs.parts import PROBE, PROBE_SHARE, parts_of
from fedaudit.protocol.wire import Malformed, Model


class Selection(Model):
    """Some of each site's people. ``ALL_ROWS``, ``TRAINING_ROWS`` and ``TEST_ROWS`` are the usual ones.

    Examples
    --------
    >>> TRAINING_ROWS.where("patient").name
    'train, patient'
    """

    parts: tuple[str, ...]
    """Names of parts. ``train`` and ``test`` always serve, however the study divides people."""
    level: str | None = None
    """A level of the study's target, or None for everyone."""
    half: Literal["fit", "probe"] | None = None
    """One half of the training rows, where those are a single part."""

    def where(self, level: str | None) -> "Selection":
        """The same parts at this level of the target, or at all levels if it is None."""
        return Selection(parts=self.parts, level=level, half=self.half)

    @property
    def name(self) -> str:
        """The selection as the ledger and refusals show it."""
        if self.half:
            rows: str = self.half
        elif set(self.parts) == {TRAIN, TEST}:
            rows = "all"
        else:
            rows = "+".join(self.parts)
        return rows if self.level is None else f"{rows}, {self.level}"

    def within(self, study: Study) -> tuple[str, ...]:
        """The parts of the study that are selected. For example, with three folds ``train`` stands for two of them."""
        return _parts_named(self.parts, parts_of(study))

    def mask(self, cohort: Cohort, study: Study) -> NDArray[np.bool_]:
        """Whether each person of a cohort is selected."""
        chosen = np.isin(cohort.parts, self.within(study))
        if self.level is not None:
            chosen &= cohort.variables[str(study.target)] == self.level
        if self.half:
            chosen &= cohort.probes == (self.half == PROBE)
        return chosen


@lru_cache
def _parts_named(names: tuple[str, ...], parts: tuple[str, ...]) -> tuple[str, ...]:
    meaning = {TRAIN: parts[:-1], TEST: parts[-1:]} | {part: (part,) for part in parts}
    if not set(names) <= set(meaning):
        raise Malformed("the study has no such part")
    selected: set[str] = set()
    for name in names:
        selected.update(meaning[name])
    return tuple(part for part in parts if part in selected)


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
    """One split for each fold, or just one. The first tests on ``TEST_ROWS``."""
    found = [_split(study, TRAINING_ROWS, TEST_ROWS)]
    if study.folds:
        parts = parts_of(study)
        for held_out in reversed(parts[:-1]):
            others = tuple(part for part in parts if part != held_out)
            found.append(_split(study, Selection(parts=others), Selection(parts=(held_out,))))
    return found


def _split(study: Study, train: Selection, test: Selection) -> Split:
    if study.protocol == "disjoint":
        return _disjoint(train.within(study), test)
    if study.protocol == "transductive":
        return Split(ALL_ROWS, train, test)
    return Split(train, train, test)


def disjoint_split(study: Study) -> Split:
    """The disjoint protocol on the first fold, whatever the study's own protocol."""
    return _disjoint(TRAINING_ROWS.within(study), TEST_ROWS)


def _disjoint(training: tuple[str, ...], test: Selection) -> Split:
    """Divide the training parts between the harmonizer and what comes after it. A single part is halved."""
    if len(training) == 1:
        return Split(FIT_HALF, PROBE_HALF, test)
    probes = max(1, round(PROBE_SHARE * len(training)))
    return Split(Selection(parts=training[:-probes]), Selection(parts=training[-probes:]), test)
