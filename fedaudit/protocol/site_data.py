"""One site's data, as moments for most statistics and as rows for the declared exceptions.

Moments are never computed from people's own rows. The rows of each cell are first mixed by a secret rotation, which
keeps the cell's means and covariances and nothing else (see ``moments.Mixing``). Steps are then applied to the result,
a *mixed array*, which has

- a row for each person, with a mixed deviation from the site's mean;
- one row with that mean;
- one row with the sum of the steps' offsets.

The offsets are kept apart, because adding 2⁵² in one step and taking it off in the next would round the values.
"""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike, NDArray

from fedaudit.config.study import Study
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.reserve import reserved
from fedaudit.protocol.affine import Affine
from fedaudit.protocol.design import Design, all_columns, design_columns, design_matrix, with_splines
from fedaudit.protocol.moments import Mixing, Moments
from fedaudit.protocol.rounding import blur, is_out_of_range
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.view_cache import ViewCache
from fedaudit.protocol.views import FittedRows, PublicStep, View
from fedaudit.protocol.wire import Array, Malformed

# The rows of a mixed array.
_DEVIATIONS = slice(None, -2)
_MEAN = -2
_OFFSET = -1


class SiteData:
    """One site's cohort, with the views that have been worked out for it.

    A statistic never gets this object. It gets a ``Group`` or ``Rows``, which read from it only what the query names.
    To try a statistic without a node, call ``statistic.at(SiteData(cohort, study), query)``. That passes no gate.

    Parameters
    ----------
    cohort
        The site's participants, with their variables, their parts of the split and their feature sets.
    study
        The study that the site has approved.
    """

    def __init__(self, cohort: Cohort, study: Study) -> None:
        self.cohort = cohort
        self.study = study
        self.smallest_group = len(cohort.ids)
        """The fewest people of whom a statistic may say that they lack a column. Until a plan sets it, everyone."""
        self._views = ViewCache(sum(features.values.nbytes for features in cohort.features.values()))
        self._masks: dict[Selection, NDArray[np.bool_]] = {}
        self._maps: dict[str, Affine] = {}
        self._mixed_designs: dict[Design, Array] = {}
        self._out_of_range: dict[str, bool] = {}
        self._held_constant: frozenset[str] = frozenset()

    def mask(self, rows: Selection) -> NDArray[np.bool_]:
        """Whether each of the site's people is selected, read-only."""
        mask = self._masks.get(rows)
        if mask is None:
            mask = self._masks[rows] = rows.mask(self.cohort, self.study)
            mask.flags.writeable = False
        return mask

    @cached_property
    def reserved(self) -> NDArray[np.bool_]:
        """Whether each of the site's people is in its reserve. No query can select them."""
        return reserved(self.cohort, self.study)

    def moments(self, view: View, rows: Selection) -> Moments:
        """The count, mean and covariance of the selected people in a view.

        Parameters
        ----------
        view
            A feature set and any affine steps.
        rows
            A selection with at least one of the site's people.
        """
        return _moments_of(self._mixed(view), self.mask(rows))

    def design_moments(self, design: Design, rows: Selection) -> Moments:
        """The same of some covariates. They are mixed as the features are, so products of the two are right."""
        return _moments_of(self._mixed_design(design), self.mask(rows))

    def evaluate(self, view: View) -> Array:
        """Everyone's own row in the view, read-only. It is for the declared exceptions and the site's own files."""
        return self.cached(f"rows {view.key}", view, self._compute_rows)

    def finished(self, view: View) -> Array:
        """As ``evaluate``, but with each step's last change that is not affine. It is for scoring classifiers alone."""
        if not any(step.has_last_change for step in view.steps()):
            return self.evaluate(view)
        return self.cached(f"finished {view.key}", view, self._compute_finished)

    def design(self, design: Design) -> Array:
        """Everyone's own covariates, with the columns of ``design.all_columns``."""
        columns = design_columns(self.study.variables, design.covariates)
        matrix = design_matrix(columns, self.cohort.variables, len(self.cohort.ids))
        return with_splines(matrix, design.splines)

    def affine(self, view: View) -> Affine:
        """What the view's last step does at this site. A step that is fitted here sees moments alone."""
        assert view.parent and view.step
        if self.study.dp:
            raise Malformed("a step that is not public, in a private study")
        if view.key not in self._maps:
            fitted = None
            rows = view.step.fitted_on()
            if rows is not None:
                fitted = self._fitted_rows(view, self.mask(rows))
                if view.step.weighs_reserve and self.reserved.any():
                    fitted = replace(fitted, reserve=self._fitted_rows(view, self.reserved))
            self._maps[view.key] = view.step.affine(view.parent.width, fitted)
        return self._maps[view.key]

    def _fitted_rows(self, view: View, people: NDArray[np.bool_]) -> FittedRows:
        """The moments of these people, as the view's last step gets them."""
        assert view.parent
        features = _moments_of(self._mixed(view.parent), people)
        covariates = _moments_of(self._mixed_design_of_step(view), people)
        return FittedRows(self.cohort.site, features, covariates)

    def hold_constant(self, covariates: Collection[str]) -> None:
        """From now on, a harmonizer and the steps after it see these covariates as the same for everyone.

        Each is replaced by its mean over the rows that fit the harmonizer. ``Plan.lopsided_sites`` says why.
        """
        if self._held_constant != frozenset(covariates):
            self._held_constant = frozenset(covariates)
            self._views.clear()
            self._maps.clear()
            self._out_of_range.clear()

    def is_out_of_range(self, view: View) -> bool:
        """Whether the coordinator's numbers make the view, or one on the way to it, too large to compute with."""
        stages = list(view.lineage())
        for stage in stages:
            if stage.key not in self._out_of_range:
                self._mixed(stage)
        return any(self._out_of_range[stage.key] for stage in stages)

    def secret_generator(self, purpose: str) -> np.random.Generator:
        """Random numbers that nobody else can predict, and that are the same each time for one purpose.

        They are seeded by all of the site's data, so that a run can be repeated to the bit.
        """
        return np.random.default_rng(int.from_bytes(self._secret_for(purpose)))

    def blurring_generator(self, purpose: str) -> np.random.Generator:
        """As ``secret_generator``, and ten times as quick to make. Every view and every answer needs one."""
        seed: Any = _HashAsState(self._secret_for(purpose))  # some of NumPy's stubs allow only its own SeedSequence
        return np.random.Generator(np.random.PCG64(seed))

    def _secret_for(self, purpose: str) -> bytes:
        return hashlib.sha256(purpose.encode() + self._seed).digest()

    @cached_property
    def _seed(self) -> bytes:
        return self.cohort.secret_seed()

    def cached(self, key: str, view: View, compute: Callable[[View], Array]) -> Array:
        """The array that ``compute`` makes of a view, read-only. It is kept under the key while there is room."""
        size = 8 * view.width * len(self.cohort.ids)
        return self._views.get(key, size, lambda: compute(view))

    def free_memory(self) -> None:
        """Drop the large views. Any that is needed again is computed again."""
        self._views.drop_large()

    # People's own rows

    def _features(self, view: View) -> Array:
        """The feature set with its columns in the order of their names, and projected if the view is narrower."""
        features = self.cohort.features[view.features]
        values = features.values.take(features.order, axis=1)
        full_width = values.shape[1]
        if view.width == full_width:
            return values
        return values @ seeded_projection(self.study.seed, full_width, view.width)

    def _compute_rows(self, view: View) -> Array:
        if not (view.parent and view.step):
            return self._features(view)
        before = self.evaluate(view.parent)
        if isinstance(view.step, PublicStep):
            return view.step.apply(before, self.study.seed)
        return self.affine(view)(before, self._design_of_step(view))

    def _compute_finished(self, view: View) -> Array:
        assert view.parent and view.step
        design = self._design_of_step(view)
        return view.step.finished(self.affine(view)(self.finished(view.parent), design), design)

    def _design_of_step(self, view: View) -> Array:
        """Everyone's covariates, as the view's last step sees them."""
        assert view.step
        design = self.design(view.step.design())
        is_constant = self._constant_columns(view)
        if is_constant.any():
            design = np.where(is_constant, self._mean_of_fitted_rows(view), design)
        return design

    # Mixed arrays

    @cached_property
    def _mixing(self) -> Mixing:
        """Mixes within the smallest groups that a query can tell apart: by part, half, reserve and level."""
        labels = [self.cohort.parts, self.cohort.probes.astype(str), self.reserved.astype(str)]
        if self.study.target:
            labels.append(self.cohort.variables[self.study.target])
        _, cells = np.unique(np.column_stack(labels), axis=0, return_inverse=True)
        return Mixing(cells.ravel(), self.secret_generator("mixing"))

    def _mix(self, rows: Array) -> Array:
        mean, deviations = self._mixing.of(rows)
        return np.vstack([deviations, mean, np.zeros_like(mean)])

    def _mixed(self, view: View) -> Array:
        if view.parent is None:
            return self._views.keep(f"mixed {view.key}", lambda: self._compute_mixed(view))
        return self.cached(f"mixed {view.key}", view, self._compute_mixed)

    def _compute_mixed(self, view: View) -> Array:
        """Also notes whether the view is out of range, and blurs its last digits: see ``rounding``."""
        mixed = self._mix(self._features(view)) if view.parent is None else self._after_step(view)
        rng = self.blurring_generator(f"rounding {view.key}")
        self._out_of_range[view.key] = is_out_of_range(mixed, rng)
        size_of_origin = np.abs(mixed[_MEAN]) + np.abs(mixed[_OFFSET])
        blur(mixed[_DEVIATIONS], size_of_origin, rng)
        return mixed

    def _after_step(self, view: View) -> Array:
        assert view.parent and view.step
        affine = self.affine(view)
        mixed = affine.linear(self._mixed(view.parent), self._mixed_design_of_step(view))
        if not mixed.flags.writeable:
            mixed = mixed.copy()  # the map was at most an offset, so this is still the parent's array
        if affine.offset is not None:
            mixed[_OFFSET] += affine.offset
        return mixed

    def _mixed_design(self, design: Design) -> Array:
        if design not in self._mixed_designs:
            self._mixed_designs[design] = self._mix(self.design(design))
        return self._mixed_designs[design]

    def _mixed_design_of_step(self, view: View) -> Array:
        """The covariates of the view's last step, as that step sees them."""
        assert view.step
        mixed = self._mixed_design(view.step.design()).copy()
        is_constant = self._constant_columns(view)
        if is_constant.any():
            mixed[_DEVIATIONS, is_constant] = 0
            mixed[_MEAN, is_constant] = self._mean_of_fitted_rows(view)[is_constant]
        return mixed

    # Covariates that are held constant

    def _constant_columns(self, view: View) -> NDArray[np.bool_]:
        """Which columns of its covariates the view's last step sees as constant."""
        assert view.step
        columns = all_columns(self.study, view.step.design())
        if not view.is_harmonized:
            return np.zeros(len(columns), bool)
        if view.step.spares(self.cohort.site):
            # The covariates cannot reach this site's features, and it needs them to check the pooled fit.
            return np.zeros(len(columns), bool)
        return np.array([name in self._held_constant for name, _ in columns], bool)

    def _mean_of_fitted_rows(self, view: View) -> Array:
        """The mean of the last step's covariates, over the rows that fitted the view's latest harmonizer."""
        harmonizer = view.reweighed_stages()[-1].step
        assert view.step and harmonizer
        rows = harmonizer.fitted_on()
        assert rows
        return self.design(view.step.design())[self.mask(rows)].mean(axis=0)


class _HashAsState(ISeedSequence):
    """A generator's first state. NumPy would hash it again, which takes longer than drawing for a small answer."""

    def __init__(self, digest: bytes) -> None:
        self._digest = digest

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> NDArray[Any]:
        return np.frombuffer(self._digest, dtype, n_words)


def _moments_of(mixed: Array, people: NDArray[np.bool_]) -> Moments:
    return Moments.of_some(mixed[_DEVIATIONS], people, origin=mixed[_MEAN] + mixed[_OFFSET])


@lru_cache(2)
def seeded_projection(seed: int, columns: int, width: int) -> Array:
    """Orthonormal directions that are the same at every node, whatever its version of NumPy.

    A narrower projection lies within a wider one, so runs at different widths show no more than the widest does.
    """
    stream = hashlib.shake_256(f"fedaudit projection {seed}".encode()).digest(2 * width * columns)
    directions = np.frombuffer(stream, "<i2").reshape(width, columns).T + 0.5
    orthonormal, triangle = np.linalg.qr(directions)
    return orthonormal * np.sign(np.diag(triangle))
