"""Covariates as columns of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedaudit.config.study import Study, Variable
from fedaudit.protocol.wire import Array

Column = tuple[str, str | None]
"""A continuous covariate and None, or a categorical one and the level that the column indicates."""
Splines = tuple[tuple[int, tuple[float, ...]], ...]
"""Columns of a design, each with the knots of its spline."""


class Design(NamedTuple):
    """Some of the study's variables, and the splines of those that do not act in a straight line."""

    covariates: tuple[str, ...] = ()
    splines: Splines = ()


def design_columns(variables: Mapping[str, Variable], covariates: Sequence[str]) -> list[Column]:
    """One column for each continuous covariate, and one for each level of a categorical one but its first."""
    columns: list[Column] = []
    for name in dict.fromkeys(covariates):
        levels = variables[name].levels
        if levels:
            columns += [(name, level) for level in levels[1:]]
        else:
            columns.append((name, None))
    return columns


def design_matrix(columns: Sequence[Column], values: Mapping[str, Any], n: int) -> Array:
    """A row for each of ``n`` people, given each variable's ``values``. A level's column holds 1 and 0."""
    matrix = [values[name] if level is None else values[name] == level for name, level in columns]
    return np.array(matrix, dtype=float).reshape(len(columns), n).T


def with_splines(design: Array, splines: Splines) -> Array:
    """Append the terms that make each such column a natural cubic spline: two fewer than it has knots."""
    terms = [design]
    for column, knots in splines:
        cubes = np.maximum(design[:, [column]] - knots, 0) ** 3
        slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - np.array(knots[:-1]))
        terms.append(slopes[:, :-1] - slopes[:, -1:])
    return np.hstack(terms)


def harmonizer_design(study: Study, harmonizer: str) -> Design:
    """The variables in a harmonizer's model: the covariates that it preserves, and then the nuisance."""
    columns = design_columns(study.variables, study.covariates)
    knots = study.harmonizers[harmonizer].knots
    splines = [(columns.index((name, None)), knots[name]) for name in knots]
    return Design((*study.covariates, *study.nuisance), tuple(splines))


def study_designs(study: Study) -> list[Design]:
    """Each variable alone, the covariates together, and those with each harmonizer's splines."""
    designs = [Design((name,)) for name in study.variables]
    designs.append(Design(study.covariates))
    designs += [harmonizer_design(study, name) for name in study.harmonizers]
    return list(dict.fromkeys(designs))


def all_columns(study: Study, design: Design) -> list[Column]:
    """The design's columns, and then its covariate once more for each term of a spline."""
    columns = design_columns(study.variables, design.covariates)
    spline_terms = []
    for column, knots in design.splines:
        spline_terms += [columns[column]] * (len(knots) - 2)
    return columns + spline_terms
