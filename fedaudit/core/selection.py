"""Which people a query is about. Only parts of the split and levels of the target can select them."""

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from fedaudit.config.study import Study
from fedaudit.core.wire import Model
from fedaudit.data.cohort import PARTS, Cohort
from fedaudit.data.participants import TEST, TRAIN


class Selection(Model):
    parts: tuple[str, ...]
    level: str | None = None
    """A level of the study's target, or None for everyone."""

    @field_validator("parts")
    @classmethod
    def _are_known(cls, parts: tuple[str, ...]) -> tuple[str, ...]:
        if not parts or len(set(parts)) < len(parts) or not set(parts) <= set(PARTS):
            raise ValueError("unknown parts")
        return parts

    def where(self, level: str) -> "Selection":
        return Selection(parts=self.parts, level=level)

    @property
    def name(self) -> str:
        rows = "all" if set(self.parts) == set(PARTS) else "+".join(self.parts)
        return rows if self.level is None else f"{rows}, {self.level}"

    def mask(self, cohort: Cohort, study: Study) -> NDArray[np.bool_]:
        chosen = np.isin(cohort.parts, self.parts)
        if self.level is not None:
            chosen &= cohort.variables[str(study.target)] == self.level
        return chosen


ALL_ROWS = Selection(parts=PARTS)
TRAINING_ROWS = Selection(parts=(TRAIN,))
TEST_ROWS = Selection(parts=(TEST,))
