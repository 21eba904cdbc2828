"""What a site should know of its harmonized values: features that were left alone, and values that cannot occur.

Remarks rest on single values, and are made after the node has left the run. Only constant features can be told of
beforehand. None of this goes to the coordinator.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from fedaudit.config.embedding import SERIES
from fedaudit.config.policy import Policy
from fedaudit.errors import listing
from fedaudit.harmonizers.fits import Fit
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.logs import is_logged
from fedaudit.protocol.wire import Array

Kind = Literal["unchanged", "constant_when_fitted", "constant_but_adjusted", "negative", "beyond_one"]
_OUT_OF_RANGE = {
    "negative": ("negative", "had no negative value", "a count, a volume or an amplitude"),
    "beyond_one": ("larger than 1 in magnitude", "had no such value", "a correlation or a proportion"),
}
"""What the values have become, what their features were like before, and what cannot have such values."""


class Remark(BaseModel):
    """One observation on what a harmonizer did to one feature set at one site."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    features: str
    harmonizer: str
    site: str
    columns: tuple[str, ...]
    constant: tuple[str, ...] = ()
    """Those of the unchanged columns that are constant at this site."""
    n_values: int = 0
    """How many values are out of range."""


def remarks_on(
    fit: Fit,
    harmonizer: str,
    site: str,
    columns: Sequence[str],
    before: Array,
    after: Array,
    is_constant: NDArray[np.bool_],
) -> list[Remark]:
    """Compare one site's features before and after a harmonizer.

    Parameters
    ----------
    fit, harmonizer
        The fit that was applied, and what to call it.
    site
        The site of all these participants.
    columns
        The name of each column.
    before, after
        A row for each participant.
    is_constant
        Which columns are constant at the site. In a run, that is among the participants that the fit learnt from.
    """
    names = np.array(columns)
    is_unchanged = (before == after).all(axis=0)
    is_reference = fit.stages[0].spares(site)  # all its features are meant to stay as they are
    varies_in_others = is_constant & ~constant_columns(before)
    is_listed = (is_constant if is_reference else is_unchanged) & ~varies_in_others

    def remark(kind: Kind, which: NDArray[np.bool_], constant: Sequence[str] = (), n_values: int = 0) -> Remark:
        return Remark(
            kind=kind,
            features=fit.about.features,
            harmonizer=harmonizer,
            site=site,
            columns=tuple(names[which].tolist()),
            constant=tuple(constant),
            n_values=n_values,
        )

    negative = np.count_nonzero(after < 0, axis=0) * _is_never_negative(before, names)
    beyond_one = np.count_nonzero((after < -1) | (after > 1), axis=0) * _is_at_most_one(before, after)
    remarks = [
        remark("unchanged", is_listed, constant=names[is_listed & is_constant].tolist()),
        remark("constant_when_fitted", varies_in_others),
        remark("constant_but_adjusted", is_constant & ~is_unchanged),
        remark("negative", negative > 0, n_values=int(negative.sum())),
        remark("beyond_one", beyond_one > 0, n_values=int(beyond_one.sum())),
    ]
    if is_logged(fit.about.fingerprint):
        remarks = [found for found in remarks if found.kind not in _OUT_OF_RANGE]  # a logarithm can have any value
    return [found for found in remarks if found.columns]


def constant_columns(x: Array) -> NDArray[np.bool_]:
    """Which columns have one value in all rows."""
    return np.asarray(np.ptp(x, axis=0) == 0)


def constant_among_enough(x: Array) -> NDArray[np.bool_]:
    """As ``constant_columns``, but none if the rows are so few that they may well agree by chance."""
    if len(x) < Policy().min_cell:
        return np.zeros(x.shape[1], bool)
    return constant_columns(x)


def notes_on_constant_features(cohorts: Sequence[Cohort]) -> list[str]:
    """What the operator is told before a run, since a harmonizer will leave such features as they are."""
    notes = []
    for cohort in cohorts:
        for name, features in cohort.features.items():
            if name == SERIES or len(features.ids) < 2:
                continue
            is_constant = constant_columns(features.values)
            if is_constant.any():
                columns = listing(np.array(features.columns)[is_constant], 200)
                notes.append(f"At {cohort.site}, these features of {name} are constant: {columns}.")
    return notes


def _is_never_negative(x: Array, names: Iterable[str]) -> NDArray[np.bool_]:
    """Which columns may be counts, volumes or amplitudes.

    In a set of correlations none is, although some pairs of regions correlate positively in everyone at a site.
    """
    has_negatives = x.min(axis=0) < 0
    are_signed_pairs = has_negatives.any() and all("~" in name for name in names)
    if x.min() >= -1 and x.max() <= 1 and (are_signed_pairs or has_negatives.mean() > 0.5):
        return np.zeros(x.shape[1], bool)
    return np.asarray(~has_negatives)


def _is_at_most_one(before: Array, after: Array) -> NDArray[np.bool_]:
    """Which columns may be correlations or proportions.

    One of whole numbers is taken for a small count. One whose mean is moved beyond ±1 has larger values at other sites,
    like ALFF at a site whose amplitudes are a tenth of the others'.
    """
    is_within = (before.min(axis=0) >= -1) & (before.max(axis=0) <= 1)
    has_fractions = ((before != 0) & (before != 1) & (before != -1)).any(axis=0)
    mean_stays_within = np.abs(after.mean(axis=0)) <= 1
    return np.asarray(is_within & has_fractions & mean_stays_within)


def as_notes(remarks: Iterable[Remark]) -> list[str]:
    """One note for each kind of remark on each feature set and harmonizer, whatever the number of sites."""
    alike: dict[tuple[str, str, Kind], list[Remark]] = defaultdict(list)
    for remark in remarks:
        alike[remark.features, remark.harmonizer, remark.kind].append(remark)
    notes = []
    for (_, _, kind), at_sites in sorted(alike.items()):
        if kind == "unchanged":
            notes.append(_note_unchanged(at_sites))
        elif kind == "constant_when_fitted":
            notes.append(_note_constant_when_fitted(at_sites))
        elif kind == "constant_but_adjusted":
            notes.append(_note_constant_but_adjusted(at_sites))
        else:
            notes.append(_note_out_of_range(at_sites))
    return notes


def _note_unchanged(remarks: Sequence[Remark]) -> str:
    constant_at: dict[str, list[str]] = defaultdict(list)
    for remark in remarks:
        for column in remark.constant:
            constant_at[column].append(remark.site)
    entries = []
    for column in _columns(remarks):
        if column in constant_at:
            entries.append(f"{column} (constant at {listing(constant_at[column])})")
        else:
            entries.append(column)
    first = remarks[0]
    return (
        f"{first.harmonizer} left {len(entries)} of the features of {first.features} unchanged: {listing(entries)}. "
        "It cannot harmonize a feature that is constant at some site, so any site effect in these remains."
    )


def _note_constant_when_fitted(remarks: Sequence[Remark]) -> str:
    first = remarks[0]
    entries = [f"{listing(remark.columns)} at {remark.site}" for remark in remarks]
    return (
        f"{first.harmonizer} left some features of {first.features} unchanged at a site where they are constant among "
        f"the participants that it learnt from: {listing(entries, between='; ')}."
    )


def _note_constant_but_adjusted(remarks: Sequence[Remark]) -> str:
    first = remarks[0]
    sites = [remark.site for remark in remarks]
    return (
        f"At {listing(sites)}, these features of {first.features} are constant now, but varied when {first.harmonizer} "
        f"was fitted: {listing(_columns(remarks))}. If they were not measured, do not use their harmonized values."
    )


def _note_out_of_range(remarks: Sequence[Remark]) -> str:
    first = remarks[0]
    now, earlier, quantity = _OUT_OF_RANGE[first.kind]
    total = sum(remark.n_values for remark in remarks)
    by_site = [f"{remark.n_values} at {remark.site}" for remark in remarks]
    return (
        f"{first.harmonizer} made {total} of the values of {first.features} {now} ({listing(by_site)}), in features "
        f"that {earlier} at that site: {listing(_columns(remarks))}. They are not clipped, so take care if such a "
        f"feature is {quantity}."
    )


def _columns(remarks: Sequence[Remark]) -> list[str]:
    columns: set[str] = set()
    for remark in remarks:
        columns.update(remark.columns)
    return sorted(columns)
