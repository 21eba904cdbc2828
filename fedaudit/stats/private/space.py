"""The space of ``dp`` mode: each person is a clipped deviation from a centre, in a projection of the features."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from fedaudit.protocol.registry import PrivateQuery, Rows
from fedaudit.protocol.site_data import seeded_projection
from fedaudit.protocol.views import PublicStep, View
from fedaudit.protocol.wire import Array, Malformed

MOST_COLUMNS = 128

_LARGEST = 1e100
"""No value, centre or radius is larger, and no radius is smaller than its inverse. So no square can overflow."""


class Projection(PublicStep):
    """Seeded orthonormal mixtures of the columns. The first k of them are a random projection too, for any k.

    A feature set of up to 128 columns is only rotated, which keeps all distances.
    """

    def width(self, before: int) -> int:
        return min(before, MOST_COLUMNS)

    def apply(self, x: Array, seed: int) -> Array:
        # A row that overflowed would end the run, and so tell that its owner is there.
        x = np.clip(np.nan_to_num(x), -_LARGEST, _LARGEST)
        width = self.width(x.shape[1])
        directions = seeded_projection(seed, x.shape[1], width)
        # Row by row, so that not even the rounding of one row depends on the others.
        return np.array([row.copy() @ directions for row in x]).reshape(-1, width)


def lengths(x: Array) -> Array:
    """The Euclidean length of each row."""
    return np.sqrt(np.square(x).sum(axis=1))


def _no_larger_than(most: float) -> AfterValidator:
    def check(array: Array) -> Array:
        if np.abs(array).max(initial=0) > most:
            raise ValueError("too large")
        return array

    return AfterValidator(check)


Bounded = Annotated[Array, _no_larger_than(1e6)]
"""An array small enough that no row can overflow, which would end the run for some data and not for others."""


class Around(PrivateQuery):
    """A query that sees each person as a deviation from a centre."""

    view: View
    centre: Annotated[Array, _no_larger_than(_LARGEST)]
    """It has a value for each of the view's first columns. The query sees no other column."""

    def deviations(self, rows: Rows) -> Array:
        if self.centre.ndim != 1 or not 1 <= len(self.centre) <= self.view.width:
            raise Malformed("a centre that does not fit its view")
        return rows.features(self.view)[:, : len(self.centre)] - self.centre


class Space(Around):
    """A query that sees each person as a vector no longer than 1."""

    radius: float = Field(ge=1 / _LARGEST, le=_LARGEST)

    def clipped(self, rows: Rows) -> Array:
        """Each person's deviation from the centre, cut off at the radius and divided by it."""
        deviations = self.deviations(rows)
        return deviations / np.maximum(lengths(deviations), self.radius)[:, None]


@dataclass(frozen=True)
class Ball:
    """A projected feature set, with the centre and the radius at which its rows are clipped."""

    view: View
    centre: Array
    radius: float

    @property
    def columns(self) -> int:
        return len(self.centre)

    def narrowed(self, columns: int) -> "Ball":
        """The same in fewer columns. On average, a squared distance is in proportion to the number of columns."""
        columns = min(columns, self.columns)
        return Ball(self.view, self.centre[:columns], self.radius * (columns / self.columns) ** 0.5)

    def scaled(self, factor: float) -> "Ball":
        """The same with a radius that is this many times as long."""
        return Ball(self.view, self.centre, factor * self.radius)
