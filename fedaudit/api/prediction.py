"""Applying a run's saved classifier, from Python."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from fedaudit.config.study import SITE
from fedaudit.inputs.advice import DATA_ARGUMENT
from fedaudit.inputs.frames import features_table, participants_table
from fedaudit.inputs.headers import ID
from fedaudit.inputs.participants import ParticipantsFile
from fedaudit.inputs.repeats import repeated
from fedaudit.simulation.mapping import GivenMapping
from fedaudit.site.predict import Newcomers, predictions

_File = str | os.PathLike[str]


def predict(
    saved: _File,
    participants: pd.DataFrame,
    features: pd.DataFrame | ArrayLike,
    *,
    classifier: str = "lda",
    fits: _File | Sequence[_File] = (),
    data: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Predict the target with a classifier that an audit trained.

    Parameters
    ----------
    saved : str or path-like
        A file of a run's folder ``fits/classifiers``. There is one for each feature set and harmonization.
    participants : pandas.DataFrame
        As for `audit`, without the target. After a harmonizer it needs ``site`` and the harmonizer's variables.
    features : pandas.DataFrame or array
        One feature set, as for `audit`: with the same columns, and neither harmonized nor logged.
    classifier : {"lda", "logistic", "rbf", "qda"}, default "lda"
        Which of the file's classifiers to apply.
    fits : path-like or sequence of them, optional
        The harmonizer's fits, from the sites' own folders. By default, those in the run's folder are taken.
    data : mapping, optional
        The headers and codes of ``participants``, as for `audit`.

    Returns
    -------
    pandas.DataFrame
        ``participant_id``, ``site``, the ``predicted`` level, and ``score_LEVEL`` for the second of two levels, or for
        each of more. A score is the level's log odds, or for ``rbf`` a vote. It is not calibrated.

    Raises
    ------
    InputError
        If the inputs do not suit the classifier.

    Warns
    -----
    UserWarning
        If someone is left out, or if a site that the harmonizer has not seen is enrolled from these rows.

    Examples
    --------
    >>> import tempfile, numpy as np, pandas as pd, fedaudit
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({
    ...     "site": np.repeat(["A", "B", "C"], 40),
    ...     "age": rng.uniform(20, 60, 120),
    ...     "sex": rng.choice(["F", "M"], 120),
    ...     "diagnosis": ["control", "patient"] * 60,
    ... })
    >>> x = rng.normal(size=(120, 4)) + np.outer(people.diagnosis == "patient", [4, 4, 4, 4])
    >>> result = fedaudit.audit(people, {"x": x}, analyses=["classifiers"], study={"synthetic": True})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = result.save(folder, report=False)
    ...     table = fedaudit.predict(f"{folder}/fits/classifiers/x_combat.npz", people[:2], x[:2])
    >>> table.predicted.tolist()
    ['control', 'patient']
    """
    settings = GivenMapping(data or {}, where=DATA_ARGUMENT).data()
    table, ids = participants_table(participants, settings.columns.get(ID))
    listed = ParticipantsFile(settings, where=DATA_ARGUMENT, in_memory=table)
    sites = listed.as_written(SITE) if repeated(ids) else []
    rows = features_table(features, participants.index, ids, "features", settings.columns, sites)
    files = [fits] if isinstance(fits, str | os.PathLike) else fits
    remarks: list[str] = []
    columns = predictions(
        Path(saved).expanduser(),
        Newcomers(settings, DATA_ARGUMENT, rows, table),
        classifier=classifier,
        fits=[Path(file).expanduser() for file in files],
        say=remarks.append,
    )
    for remark in remarks:
        warnings.warn(remark, stacklevel=2)
    return pd.DataFrame(columns)
