"""Two cohorts with the same moments and different people."""

import numpy as np
from scipy.linalg import null_space
from scipy.stats import ortho_group

from fedaudit.inputs.reserve import reserved
from fedaudit.protocol.design import design_columns, design_matrix, harmonizer_design, with_splines
from tests.consortium import consortium


def twins(folder, frame, features, **settings):
    """The second consortium has the first one's rows of features and age, rotated together within each cell."""
    first = consortium(folder / "first", frame, features, **settings)
    rng, rotation = np.random.default_rng(7), np.eye(len(frame))
    for cohort in first.cohorts:
        places, fixed = np.flatnonzero(frame.site == cohort.site), _fixed_columns(first.study, cohort)
        labels = np.column_stack(
            [cohort.parts, cohort.probes, reserved(cohort, first.study), cohort.variables["diagnosis"]]
        )
        for label in np.unique(labels, axis=0):
            cell = (labels == label).all(axis=1)
            rotation[np.ix_(places[cell], places[cell])] = _rotation_that_keeps(fixed[cell], rng)
    rotated = {name: rotation @ x for name, x in features.items()}
    return first, consortium(folder / "second", frame.assign(age=rotation @ frame.age), rotated, **settings)


def _fixed_columns(study, cohort):
    """The covariates other than age, and their splines. A rotated level would be no level."""
    n, columns = len(cohort.ids), design_columns(study.variables, study.covariates)
    design = design_matrix(columns, cohort.variables, n)
    fixed = [np.ones(n), design[:, [name != "age" for name, _ in columns]]]
    for name in study.harmonizers:
        for column, knots in harmonizer_design(study, name).splines:
            fixed.append(with_splines(design[:, [column]], ((0, knots),)))
    return np.column_stack(fixed)


def _rotation_that_keeps(columns, rng):
    free = null_space(columns.T)
    dimensions = free.shape[1]
    turn = ortho_group.rvs(dimensions, random_state=rng) if dimensions > 1 else -np.eye(dimensions)
    return np.eye(len(columns)) + free @ (turn - np.eye(dimensions)) @ free.T


def difference(first, second, floor=0):
    """The largest between two answers, as a share of the largest value in the same field, or else of ``floor``.

    The floor is for sums of centred values, which hold nothing but rounding errors.
    """
    if isinstance(first, dict):
        return max(difference(first[site], second[site], floor) for site in first)
    gaps = [0.0]
    for name, values in first:
        if np.any(values != getattr(second, name)):
            gaps.append(np.abs(values - getattr(second, name)).max() / max(np.abs(values).max(), floor))
    return np.max(gaps)
