"""One site's data, as moments for most statistics and as rows for the declared exceptions."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Collection
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.protocol.affine import Affine
from fedaudit.protocol.design import Design, all_columns, design_columns, design_matrix, with_splines
from fedaudit.protocol.moments import Mixing, Moments
from fedaudit.protocol.rounding import blurred, is_out_of_range
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, PublicStep, View
from fedaudit.protocol.wire import Array

_ROOM, _SMALL_ROOM = 350_000_000, 64_000_000
"""Bytes for a site's large views, less twice its data; and for the small ones, which large ones never push out."""


class _Recent(OrderedDict[str, Array]):
    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def make_room(self, size: int) -> None:
        held = sum(x.nbytes for x in self.values())
        while self and held + size > self._room:
            held -= self.popitem(last=False)[1].nbytes


class SiteData:
    """One site's cohort, with the views that have been worked out for it."""

    def __init__(self, cohort: Cohort, study: Study) -> None:
        self.cohort = cohort
        self.study = study
        room = max(_ROOM - 2 * sum(own.values.nbytes for own in cohort.features.values()), 0)
        self._large, self._small = _Recent(room), _Recent(_SMALL_ROOM)
        self._maps: dict[str, Affine] = {}
        self._designs: dict[Design, Array] = {}
        self._out_of_range: dict[str, bool] = {}
        self._held_constant: frozenset[str] = frozenset()

    def hold_constant(self, covariates: Collection[str]) -> None:
        """From now on, a harmonizer and the steps after it see these covariates as their mean over its fitted rows."""
        if self._held_constant != frozenset(covariates):
            self._held_constant = frozenset(covariates)
            for worked_out in (self._large, self._small, self._maps, self._out_of_range):
                worked_out.clear()

    def mask(self, rows: Selection) -> NDArray[np.bool_]:
        return rows.mask(self.cohort, self.study)

    def moments(self, view: View, rows: Selection) -> Moments:
        return self._moments_of(self._mixed(view), rows)

    def design_moments(self, design: Design, rows: Selection) -> Moments:
        return self._moments_of(self._mixed_design(design), rows)

    def evaluate(self, view: View) -> Array:
        """Everyone's own row in the view."""

        def compute() -> Array:
            if not (view.parent and view.step):
                return self._features(view)
            before = self.evaluate(view.parent)
            if isinstance(view.step, PublicStep):
                return view.step.apply(before, self.study.seed)
            design = self.design(view.step.design())
            if (is_held := self._is_held(view)).any():
                design = np.where(is_held, self._mean_when_fitted(view), design)
            return self.affine(view)(before, design)

        return self._cached(f"rows {view.key}", view.width, compute)

    def design(self, design: Design) -> Array:
        """Everyone's own covariates."""
        columns = design_columns(self.study.variables, design.covariates)
        return with_splines(design_matrix(columns, self.cohort.variables, len(self.cohort.ids)), design.splines)

    def affine(self, view: View) -> Affine:
        """What the view's last step does at this site. A step that is fitted here sees moments alone."""
        assert view.parent and view.step
        if view.key not in self._maps:
            fitted = None
            if rows := view.step.fitted_on():
                covariates = self._moments_of(self._design_of_step(view), rows)
                fitted = FittedRows(self.cohort.site, self.moments(view.parent, rows), covariates)
            self._maps[view.key] = view.step.affine(view.parent.width, fitted)
        return self._maps[view.key]

    def is_out_of_range(self, view: View) -> bool:
        """Whether the coordinator's numbers make the view, or one on the way to it, too large to compute with."""
        for stage in view.lineage():
            if stage.key not in self._out_of_range:
                self._mixed(stage)
        return any(self._out_of_range[stage.key] for stage in view.lineage())

    def secret_generator(self, purpose: str) -> np.random.Generator:
        """Seeded by all of the site's data, so that a run can be repeated to the bit and nobody else can predict it."""
        return np.random.default_rng(int.from_bytes(hashlib.sha256(purpose.encode() + self._digest).digest()))

    @cached_property
    def _digest(self) -> bytes:
        return self.cohort.digest()

    @cached_property
    def _mixing(self) -> Mixing:
        """Within the smallest groups that a selection can name: by part, by half and by level of the target."""
        cohort, target = self.cohort, self.study.target
        labels = [cohort.parts, cohort.probes.astype(str), *([cohort.variables[target]] if target else [])]
        cells = np.unique(np.column_stack(labels), axis=0, return_inverse=True)[1]
        return Mixing(cells.ravel(), self.secret_generator("mixing"))

    def _mixed(self, view: View) -> Array:
        """A mixed deviation for each person, then the site's mean, then the sum of the steps' offsets.

        Offsets are kept apart. Adding 2⁵² in one step and taking it off in the next would otherwise round the values.
        """

        def compute() -> Array:
            mixed = self._mix(self._features(view)) if view.parent is None else self._after_step(view)
            rng = self.secret_generator(f"rounding {view.key}")
            deviations, mean, offset = mixed[:-2], mixed[-2], mixed[-1]
            self._out_of_range[view.key] = is_out_of_range(mixed, rng)
            return np.vstack([blurred(deviations, np.abs(mean) + np.abs(offset), rng), mean, offset])

        return self._cached(f"mixed {view.key}", view.width, compute)

    def _after_step(self, view: View) -> Array:
        assert view.parent and view.step
        affine = self.affine(view)
        mixed = affine.linear(self._mixed(view.parent), self._design_of_step(view))
        if affine.offset is not None:
            mixed = mixed if mixed.flags.writeable else mixed.copy()
            mixed[-1] += affine.offset
        return mixed

    def _is_held(self, view: View) -> NDArray[np.bool_]:
        """Which columns of its covariates the view's last step sees as constant."""
        assert view.step
        is_after_a_harmonizer = bool(view.reweighed_stages())
        held = self._held_constant if is_after_a_harmonizer and not view.step.spares(self.cohort.site) else frozenset()
        return np.array([name in held for name, _ in all_columns(self.study, view.step.design())], bool)

    def _mean_when_fitted(self, view: View) -> Array:
        """Of the last step's covariates, over the rows that fitted the view's harmonizer."""
        harmonizer = view.reweighed_stages()[-1].step
        rows = harmonizer and harmonizer.fitted_on()
        assert view.step and rows
        return self.design(view.step.design())[self.mask(rows)].mean(axis=0)

    def _design_of_step(self, view: View) -> Array:
        assert view.step
        mixed = self._mixed_design(view.step.design()).copy()
        if (is_held := self._is_held(view)).any():
            mixed[:-2, is_held] = 0
            mixed[-2, is_held] = self._mean_when_fitted(view)[is_held]
        return mixed

    def _mixed_design(self, design: Design) -> Array:
        if design not in self._designs:
            self._designs[design] = self._mix(self.design(design))
        return self._designs[design]

    def _mix(self, rows: Array) -> Array:
        mean, deviations = self._mixing.of(rows)
        return np.vstack([deviations, mean, np.zeros_like(mean)])

    def _moments_of(self, mixed: Array, rows: Selection) -> Moments:
        deviations, mean, offset = mixed[:-2], mixed[-2], mixed[-1]
        return Moments.of(deviations[self.mask(rows)], origin=mean + offset)

    def _features(self, view: View) -> Array:
        features = self.cohort.features[view.features]
        x = features.values.take(features.order, axis=1)
        return x if view.width == x.shape[1] else x @ seeded_projection(self.study.seed, x.shape[1], view.width)

    def _cached(self, key: str, width: int, compute: Callable[[], Array]) -> Array:
        size = 8 * width * len(self.cohort.ids)
        kept = self._large if size > _SMALL_ROOM / 8 else self._small
        if key not in kept:
            x = compute()
            x.flags.writeable = False
            kept.make_room(size)
            kept[key] = x
        kept.move_to_end(key)
        return kept[key]


@lru_cache(2)
def seeded_projection(seed: int, columns: int, width: int) -> Array:
    """Orthonormal directions that are the same at every node, whatever its version of NumPy.

    A narrower projection lies within a wider one, so runs at different widths show no more than the widest does.
    """
    stream = hashlib.shake_256(f"fedaudit projection {seed}".encode()).digest(2 * width * columns)
    directions = np.frombuffer(stream, "<i2").reshape(width, columns).T + 0.5
    orthonormal, triangle = np.linalg.qr(directions)
    return orthonormal * np.sign(np.diag(triangle))
