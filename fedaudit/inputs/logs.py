"""Logarithms of amplitudes, such as ALFF.

They belong to the feature set's definition, and are taken before the node does anything else with it. Two covariances
of the same people, one plain and one logged, would together tell more than either.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.policy import Policy
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import FeatureSet

Array = NDArray[np.float64]

LOGGED = {"scale": "natural logarithm"}
"""What the fingerprint of such a feature set holds."""
FEWEST_MEASURED = Policy().min_cell
"""A column's usual level comes from at least this many people, so that no filled value is mostly one person's."""
_ROUNDING = 1e-10
"""A smaller difference between logarithms is rounding error."""


def is_logged(fingerprint: Mapping[str, str]) -> bool:
    return LOGGED.items() <= fingerprint.items()


def logged(features: FeatureSet, name: str, profile: Array | None = None) -> FeatureSet:
    """One site's feature set of this name as logarithms. ``profile`` is as for `logarithms`.

    Raises
    ------
    InputError
        If a value is negative, or all of someone's values are 0.
    """
    if is_logged(features.fingerprint):
        return features
    _require_amplitudes(features, name)
    values = logarithms(features.values, profile)
    return replace(features, values=values, fingerprint=features.fingerprint | LOGGED)


def logged_like(features: FeatureSet, name: str, site_logs: Array) -> FeatureSet:
    """Further rows of a site as logarithms. Their zeros are filled from ``site_logs``, which they do not change."""
    if is_logged(features.fingerprint):
        return features
    rows = logged(features, name, profile=site_logs.mean(axis=0))
    rows.values[:, ~site_logs.any(axis=0)] = 0  # the columns that the site lacks
    return rows


def logarithms(x: Array, profile: Array | None = None) -> Array:
    """The natural logarithms of one site's amplitudes. An exact 0 stands for "not measured", and is filled in.

    It gets its row's level plus its column's usual deviation from a row's level. A column that too few people have
    gives no such deviation. It becomes 0 for everyone, and so is set aside like any column that a site lacks.

    Parameters
    ----------
    x
        A row for each person. None is all zeros, and no value is negative.
    profile
        A typical row of logarithms, to take the deviations from. By default they come from ``x``.

    Examples
    --------
    >>> logarithms(np.array([[1.0, 0.0]]), profile=np.array([3.0, 5.0])).tolist()
    [[0.0, 2.0]]
    """
    is_measured = x > 0
    logs = np.log(x, out=np.zeros_like(x), where=is_measured)
    if is_measured.all():
        return logs

    is_lacking = np.zeros(x.shape[1], bool)
    if profile is None:
        is_lacking = is_measured.sum(axis=0) < min(FEWEST_MEASURED, len(x))
        is_measured[:, is_lacking] = False
        row_means = _mean_where(is_measured, logs, axis=1)
        profile = _mean_where(is_measured, logs - row_means[:, None], axis=0)
    levels = _mean_where(is_measured, logs - profile, axis=1)
    filled = np.where(is_measured, logs, levels[:, None] + profile)
    filled[:, is_lacking] = 0
    return filled


def beside_row_levels(logs: Array) -> Array:
    """What is left of a group's logarithms without each row's level and each column's mean.

    All filled values of a column come out the same, as the zeros that they stand for were.
    """
    is_had = logs.any(axis=0)
    levels = _mean_where(np.broadcast_to(is_had, logs.shape), logs, axis=1)
    left = (logs - levels[:, None]) * is_had
    left -= left.mean(axis=0)
    return np.where(np.abs(left) > _ROUNDING, left, 0)


def require_one_version(features: Mapping[str, FeatureSet], logs: Collection[str]) -> None:
    """Raise ``InputError`` if a column is in a feature set that is to be logged, and also in one that stays as it is.

    All the sets have the same people in the same order.
    """
    plain = [name for name in features if name not in logs]
    for name in logs:
        if name not in features or not plain:
            continue
        # Columns with few values, such as small counts, can be equal by chance.
        amplitudes = {column.tobytes() for column in features[name].values.T if len(set(column)) >= FEWEST_MEASURED}
        for other in plain:
            if any(column.tobytes() in amplitudes for column in features[other].values.T):
                raise InputError(
                    f"The study takes logs of {name}, and {other} has some of the same columns as they are. The two "
                    "versions together tell more than either. Take those columns out of one of the two feature sets."
                )


def _mean_where(is_counted: NDArray[np.bool_], values: Array, axis: int) -> Array:
    """The mean of the counted values along an axis, or 0 where there are none."""
    return values.sum(axis=axis, where=is_counted) / np.maximum(is_counted.sum(axis=axis), 1)


def _require_amplitudes(features: FeatureSet, name: str) -> None:
    negative = np.argwhere(features.values < 0)
    if len(negative):
        row, column = negative[0]
        raise InputError(
            f"The study takes logs of {name}, and participant {features.ids[row]} has a negative value in its column "
            f"{features.columns[column]}. Give the amplitudes themselves, or take {name} out of the study's logs."
        )
    empty = np.flatnonzero(~features.values.any(axis=1))
    if len(empty):
        raise InputError(
            f"The study takes logs of {name}, and participant {features.ids[empty[0]]} has only zeros in it. "
            "Correct that row, or delete it to leave this person out."
        )
