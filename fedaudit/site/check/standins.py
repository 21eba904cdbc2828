"""Generated sites that take the place of the other nodes in a rehearsal.

They are large and balanced, so that as little as possible is withheld on their account.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedaudit.config.embedding import SERIES
from fedaudit.config.study import SITE, Study, Variable
from fedaudit.inputs.cohort import Cohort, assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.parts import parts_of

_FEWEST_AT_EACH = 100
_FEWEST_TOGETHER = 600


def stand_ins(study: Study, sites: Sequence[str], like: Sequence[Cohort], min_cell: int, per_part: int) -> list[Cohort]:
    """Generate a cohort for each of ``sites``.

    Parameters
    ----------
    study
        It names the variables and the parts of the split.
    sites
        The names of the generated sites.
    like
        Real cohorts. The generated ones have their columns, and values on their scale.
    min_cell
        Each level of the target gets about four times as many people in each part, or more.
    per_part
        Together, the generated sites have more people than this in each part of the split.
    """
    n = _size(study, sites, like, min_cell, per_part)
    cohorts = []
    for number, site in enumerate(sites):
        people = _people(study, site, like, n)
        ids = tuple(person.id for person in people)
        features = {name: generated(study, name, like, ids, number) for name in like[0].features}
        cohorts.append(assemble(study, site, people, features))
    return cohorts


def generated(study: Study, name: str, like: Sequence[Cohort], ids: tuple[str, ...], seed: int) -> FeatureSet:
    """Rows of the feature set ``name`` for ``ids``, on the scale of the real rows if there are any."""
    template = like[0].features[name]
    rng = np.random.default_rng([1, seed])
    x = rng.normal(size=(len(ids), len(template.columns)))
    if name != SERIES:
        # All generated sites share a few clear components, so that a PCA soon converges.
        loadings = np.random.default_rng(0).normal(size=(study.components, x.shape[1]))
        scores = rng.normal(size=(len(ids), study.components))
        x = (x + scores @ loadings / np.sqrt(study.components)) / np.sqrt(2)

    real = np.vstack([cohort.features[name].values for cohort in like])
    if len(real):
        sd = real.std(axis=0)
        sd[sd == 0] = real.std() or 1
        x = real.mean(axis=0) + sd * x
    return FeatureSet(ids, template.columns, x, template.fingerprint)


def _size(study: Study, sites: Sequence[str], like: Sequence[Cohort], min_cell: int, per_part: int) -> int:
    """The number of people at each generated site."""
    cells = len(parts_of(study)) * max(len(study.levels(study.target)), 1)
    n = max(_FEWEST_AT_EACH, _FEWEST_TOGETHER // len(sites), 4 * min_cell * cells)
    # A trial shows what share of a site the smallest part gets. A tenth is added for rounding.
    trial = assemble(study, sites[0], _people(study, sites[0], like, n), {})
    _, part_sizes = np.unique(trial.parts, return_counts=True)
    return max(n, math.ceil(1.1 * n * per_part / len(sites) / part_sizes.min()))


def _people(study: Study, site: str, like: Sequence[Cohort], n: int) -> list[Participant]:
    rng = np.random.default_rng(study.sites.index(site))
    columns: dict[str, list[str] | list[float]] = {SITE: [site] * n}
    for name, variable in study.variables.items():
        if variable.levels:
            columns[name] = rng.permutation(np.resize(variable.levels, n)).tolist()
        else:
            lowest, highest = _usual_range(name, variable, like)
            columns[name] = rng.uniform(lowest, highest, n).tolist()

    people = []
    for row in range(n):
        values: dict[str, str | float] = {name: column[row] for name, column in columns.items()}
        people.append(Participant(f"generated-{row}", values))
    return people


def _usual_range(name: str, variable: Variable, like: Sequence[Cohort]) -> tuple[float, float]:
    """Two standard deviations to each side of the real mean, within the range that the study allows."""
    real = np.concatenate([cohort.variables[name] for cohort in like])
    spread = 2 * (real.std() or 1)
    lowest, highest = variable.range or (-np.inf, np.inf)
    return max(real.mean() - spread, lowest), min(real.mean() + spread, highest)
