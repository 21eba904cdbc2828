"""Fitting a harmonizer on rows that are all in one hand, by the code that a consortium runs."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.harmonizers.fits import Fit
from fedaudit.harmonizers.study import fit_stages
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import TRAIN
from fedaudit.protocol.registry import Q, R, Statistic
from fedaudit.protocol.selection import TRAINING_ROWS, Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import Recipe
from fedaudit.protocol.wire import Array
from fedaudit.results.notes import Note
from fedaudit.stats.ungated import Ungated

FEATURES = "the features"
"""The name of the one feature set, as notes call it."""


class _Pooled(Ungated):
    """The sites of an estimator's input."""

    def __init__(self, study: Study, data: Mapping[str, SiteData]) -> None:
        self._begin(study, tuple(data))
        self._data = data

    @property
    def allow_wide(self) -> bool:
        return True

    @property
    def sites_with_reserve(self) -> tuple[str, ...]:
        return ()

    def sizes(self, rows: Selection) -> dict[str, int]:
        return {site: int(data.mask(rows).sum()) for site, data in self._data.items()}

    def _compute(self, site: str, statistic: Statistic[Q, R], query: Q) -> R:
        return statistic.at(self._data[site], query)


def fit_pooled_part(
    study: Study, x: Array, sites: NDArray[np.str_], variables: Mapping[str, NDArray[Any]]
) -> tuple[Fit, Sequence[Note]]:
    """Fit the study's one harmonizer on all these rows. No site is enrolled in the fit yet."""
    (name,) = study.harmonizers
    # Every row is to be returned, so no site may keep a reserve. It keeps none if its study names no harmonizer.
    without_reserve = study.model_copy(update={"harmonizers": {}})
    data = {}
    for site in study.sites:
        here = sites == site
        values = {variable: column[here] for variable, column in variables.items()}
        data[site] = SiteData(_cohort(site, x[here], values), without_reserve)

    federation = _Pooled(study, data)
    fitting = fit_stages(federation, Recipe.of(FEATURES, x.shape[1]), TRAINING_ROWS, name)
    with ThreadPoolExecutor(1) as thread:  # in Jupyter, this thread's event loop is running already
        view = thread.submit(asyncio.run, fitting).result()
    return Fit.pooled(view, study, columns="", fingerprint={}), federation.notes


def _cohort(site: str, x: Array, variables: Mapping[str, NDArray[Any]]) -> Cohort:
    """One site's rows, all of them training rows."""
    n, width = x.shape
    ids = tuple(map(str, range(n)))
    columns = tuple(f"{place:09d}" for place in range(width))  # a view sorts its columns by name
    return Cohort(
        site=site,
        ids=ids,
        parts=np.full(n, TRAIN),
        probes=np.zeros(n, bool),
        variables=variables,
        features={FEATURES: FeatureSet(ids, columns, x)},
        left_out=0,
        notes=(),
    )
