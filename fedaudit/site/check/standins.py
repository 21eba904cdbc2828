"""Generated sites that take the place of the other nodes in a rehearsal.

They are large and balanced, so that as little as possible is withheld on their account.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fedaudit.config.embedding import SERIES
from fedaudit.config.study import SITE, Study
from fedaudit.inputs.cohort import Cohort, assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import parts_of

_PEOPLE, _TOGETHER = 100, 600
"""The fewest at each stand-in, and at all of them."""


def stand_ins(study: Study, sites: Sequence[str], like: Sequence[Cohort], min_cell: int, per_part: int) -> list[Cohort]:
    """Sites with the columns of ``like``, which together have more than ``per_part`` people in each part."""
    cells = len(parts_of(study)) * max(len(study.levels(study.target)), 1)
    n = max(_PEOPLE, _TOGETHER // len(sites), 4 * min_cell * cells)
    trial = assemble(study, sites[0], _people(study, sites[0], like, n), {})
    n = max(n, math.ceil(1.1 * n * per_part / len(sites) / np.unique(trial.parts, return_counts=True)[1].min()))
    cohorts = []
    for number, site in enumerate(sites):
        people = _people(study, site, like, n)
        ids = tuple(person.id for person in people)
        features = {name: generated(study, name, like, ids, number) for name in like[0].features}
        cohorts.append(assemble(study, site, people, features))
    return cohorts


def _people(study: Study, site: str, like: Sequence[Cohort], n: int) -> list[Participant]:
    rng = np.random.default_rng(study.sites.index(site))
    columns: dict[str, list[str] | list[float]] = {SITE: [site] * n}
    for name, variable in study.variables.items():
        if variable.levels:
            columns[name] = rng.permutation(np.resize(variable.levels, n)).tolist()
        else:
            own = np.concatenate([cohort.variables[name] for cohort in like])
            spread = 2 * (own.std() or 1)
            lowest, highest = np.clip(own.mean() + np.array([-spread, spread]), *(variable.range or (-np.inf, np.inf)))
            columns[name] = rng.uniform(lowest, highest, n).tolist()
    rows: list[Mapping[str, str | float]] = [{name: own[row] for name, own in columns.items()} for row in range(n)]
    return [Participant(f"generated-{row}", values) for row, values in enumerate(rows)]


def generated(study: Study, name: str, like: Sequence[Cohort], ids: tuple[str, ...], seed: int) -> FeatureSet:
    """Rows on the scale of the real ones, if there are any, with clear components so that a PCA soon converges."""
    model, rng = like[0].features[name], np.random.default_rng([1, seed])
    real = np.vstack([cohort.features[name].values for cohort in like])
    x = rng.normal(size=(len(ids), len(model.columns)))
    if name != SERIES:
        loadings = np.random.default_rng(0).normal(size=(study.components, x.shape[1]))
        x = (x + rng.normal(size=(len(ids), len(loadings))) @ loadings / np.sqrt(len(loadings))) / np.sqrt(2)
    if len(real):
        x = real.mean(axis=0) + np.where(real.std(axis=0) > 0, real.std(axis=0), real.std() or 1) * x
    return FeatureSet(ids, model.columns, x, model.fingerprint)
