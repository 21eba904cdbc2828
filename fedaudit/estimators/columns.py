"""The columns of an estimator's input: one for the site, some for variables, and the features."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import check_array

from fedaudit.config.study import Variable
from fedaudit.errors import InputError, listing
from fedaudit.inputs.feature_tables import LARGEST
from fedaudit.protocol.wire import Array


class UnusableInput(InputError, ValueError):
    """scikit-learn's tools expect a ``ValueError``, and users of fedaudit an ``InputError``."""


@dataclass(frozen=True)
class Rows:
    """An input, taken apart."""

    sites: NDArray[np.str_]
    variables: Mapping[str, NDArray[Any]]
    x: Array

    def where(self, is_chosen: NDArray[np.bool_]) -> "Rows":
        variables = {name: values[is_chosen] for name, values in self.variables.items()}
        return Rows(self.sites[is_chosen], variables, self.x[is_chosen])


@dataclass(frozen=True)
class Columns:
    """The position of each column, and the kind of each variable."""

    site: int
    places: Mapping[str, int]
    """Those of the variables, by name."""
    variables: Mapping[str, Variable]
    features: Sequence[int]

    @classmethod
    def of(cls, frame: pd.DataFrame, site: Hashable, variables: Sequence[Hashable]) -> "Columns":
        """Find the named columns. All others are features."""
        named = [site, *variables]
        if not frame.columns.is_unique:
            raise UnusableInput(
                f"X has two columns named {listing(map(str, frame.columns[frame.columns.duplicated()]))}."
            )
        if len(set(named)) < len(named):
            raise UnusableInput("A column can be only one of the site, a covariate and a nuisance variable.")
        absent = [repr(name) for name in named if name not in frame.columns]
        if absent:
            raise UnusableInput(
                f"X has no column {listing(absent)}. It needs the site and the covariates beside the features: give a "
                "data frame that has them, or set site and covariates to its own columns. An array's are numbered."
            )
        features = [place for place, name in enumerate(frame.columns) if name not in named]
        if not features:
            raise UnusableInput(f"X has only the site and the variables (n_features = {frame.shape[1]}), and no more.")
        return cls(
            site=frame.columns.get_loc(site),
            places={str(name): frame.columns.get_loc(name) for name in variables},
            variables={str(name): _variable(frame[name]) for name in variables},
            features=features,
        )

    def read(self, frame: pd.DataFrame) -> Rows:
        """Take apart a frame with these columns."""
        sites = _labels(_complete(frame.iloc[:, self.site]))
        variables = {}
        for name, place in self.places.items():
            variables[name] = _values(_complete(frame.iloc[:, place]), self.variables[name])
        return Rows(sites, variables, _features(frame.iloc[:, self.features]))


def label(value: object) -> str:
    """A site or a level as text. The number 3 is the same label whether it is stored as an integer or not."""
    if not isinstance(value, Hashable):
        raise TypeError(f"Each label in the argument must be a string or a number, and not a {type(value).__name__}.")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _labels(column: pd.Series) -> NDArray[np.str_]:
    return np.array([label(value) for value in column], str)


def _complete(column: pd.Series) -> pd.Series:
    n_missing = column.isna().sum()
    if n_missing:
        raise UnusableInput(f"The column {column.name!r} is NaN in {n_missing} rows. Impute it, or drop those rows.")
    return column


def _variable(column: pd.Series) -> Variable:
    """Numbers are continuous, and anything else is categorical. A study's limit on levels guards nobody here."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Variable.model_construct(levels=tuple(map(label, column.cat.categories)))
    if pd.api.types.is_numeric_dtype(column.infer_objects()):
        return Variable()
    levels = sorted(set(_labels(_complete(column)).tolist()))
    if len(levels) > max(len(column) // 2, 2):
        raise UnusableInput(
            f"The column {column.name!r} holds text, with {len(levels)} different values in {len(column)} rows, such "
            f"as {listing(map(repr, levels), 3)}. If it is a quantity, convert it with pandas.to_numeric."
        )
    return Variable.model_construct(levels=tuple(levels))


def _values(column: pd.Series, variable: Variable) -> NDArray[Any]:
    if not variable.levels:
        return check_array(column, ensure_2d=False, dtype=np.float64, input_name=str(column.name))
    labels = _labels(column)
    unknown = sorted(set(labels.tolist()) - set(variable.levels))
    if unknown:
        raise UnusableInput(
            f"The column {column.name!r} has the level {listing(unknown)}, which was not there in fit. To allow for "
            "a rare level, give the column pandas's dtype category before the rows are split."
        )
    return labels


def _features(frame: pd.DataFrame) -> Array:
    kinds = frame.infer_objects().dtypes
    text = [repr(name) for name, kind in kinds.items() if not pd.api.types.is_numeric_dtype(kind)]
    if text:
        raise UnusableInput(
            f"The column {listing(text)} does not hold numbers. Every column but the site, the covariates and the "
            "nuisance variables is taken for a feature, so drop ids and labels from X."
        )
    x = check_array(frame, dtype=np.float64, order="C", input_name="X")
    if np.abs(x).max() > LARGEST:
        raise UnusableInput(f"X has values beyond ±{LARGEST:g}. Check its units, and its codes for missing values.")
    return x
