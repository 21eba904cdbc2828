"""An audit of pooled data frames, through the same nodes, gates and masks as a real run."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from fedaudit.analyses.loading import load_named_plugins
from fedaudit.api.progress import progress_display
from fedaudit.api.result import Audit, Simulation
from fedaudit.config.base import validate
from fedaudit.config.policy import Policy
from fedaudit.config.site import Imaging
from fedaudit.config.study import SITE
from fedaudit.coordinator.run import RunOutput
from fedaudit.errors import InputError
from fedaudit.files import RESULTS
from fedaudit.inputs.advice import DATA_ARGUMENT
from fedaudit.inputs.frames import features_table, participants_table
from fedaudit.inputs.headers import ID
from fedaudit.inputs.participants import ParticipantsFile
from fedaudit.inputs.repeats import repeated
from fedaudit.report.tables import concluded
from fedaudit.results.schema import Results, read_results
from fedaudit.simulation.consortium import Consortium
from fedaudit.simulation.mapping import GivenMapping
from fedaudit.simulation.partition import Partition, partition_by_site
from fedaudit.simulation.policy import policy_from, policy_in
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import Workspace, account_of_run, consortium_of
from fedaudit.terminal import Terminal


def audit(
    participants: pd.DataFrame,
    features: Mapping[str, pd.DataFrame | ArrayLike],
    *,
    analyses: Sequence[str] | None = None,
    study: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    data: Mapping[str, Any] | None = None,
    timeseries: str | os.PathLike[str] | None = None,
    embedding: Mapping[str, Any] | None = None,
    policy: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Audit:
    """Divide pooled data by site, and audit them as a consortium would, in this process.

    Parameters
    ----------
    participants : pandas.DataFrame
        A row for each participant, with the columns ``site``, ``age`` and ``sex``, and optionally ``diagnosis`` and
        ``split``. The ids are the column ``participant_id``, or else the index.
    features : mapping of str to pandas.DataFrame or array
        Each feature set by name. A data frame is joined by its ``participant_id``, or else by its index. An array
        has a row for each row of ``participants``, in that order. One of people by regions by regions holds a
        symmetric matrix for each, whose upper triangle is used.
    analyses : sequence of str, optional
        Such as ``["permanova", "leakage"]``. By default, all the built-in ones that the inputs allow.
        An installed plug-in that is named here or in ``study`` is imported.
    study : mapping, str or path-like, optional
        A study file, or its keys as a mapping, such as ``{"components": 10}``. The variables, feature sets and nodes
        may be left out, and are then read off the data.
    data : mapping, optional
        The headers and codes of ``participants``, as in a site file's ``[data]``:
        ``{"columns": {"age": "years"}, "codes": {"sex": {1: "M", 2: "F"}}}``. The usual headers of ABIDE, ADHD-200 and
        BIDS need no entry. Numeric codes of sex always do.
    timeseries : str or path-like, optional
        A glob with ``{id}`` in it, for region series or CIFTI files. They give ``fnc``, ``alff`` and the input of the
        study's models, and ``features`` may then be ``{}``.
    embedding : mapping, optional
        A site file's ``[embedding]``. Dense CIFTI series need ``{"atlas": "Glasser.dlabel.nii"}`` here, and a name for
        that atlas in the study: ``{"embedding": {"atlas": "Glasser"}}``.
    policy : mapping, str or path-like, optional
        A policy to rehearse at every site: a site file, or the keys of its ``[policy]``, such as ``{"min_cell": 10}``.
        The audit then lacks what real sites would withhold, and has their stewards' warnings.
    progress : bool, default True
        In a notebook or a terminal, show one line that says how far the run is. Elsewhere nothing is printed.

    Returns
    -------
    Audit
        The results, in memory. Nothing is written or drawn until `Audit.save` is called.

    Raises
    ------
    InputError
        If the input cannot be used. The message names the cause.
    FedauditError
        If nothing can be computed, as when fewer than two sites are large enough to take part.

    See Also
    --------
    load : Read the results of an earlier run.

    Notes
    -----
    Each site gets a node with the gate and the masks of a real run, so the numbers are those of a real run too.
    Without ``policy`` nothing is withheld, and so the outputs are not cleared for release as a real consortium's are.

    Examples
    --------
    Synthetic data from three sites. One embedding is shifted at each site, and the other in patients.

    >>> import numpy as np, pandas as pd, fedaudit
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({
    ...     "site": np.repeat(["A", "B", "C"], 60),
    ...     "age": rng.uniform(20, 60, 180),
    ...     "sex": rng.choice(["F", "M"], 180),
    ...     "diagnosis": rng.choice(["control", "patient"], 180),
    ... })
    >>> by_site = rng.normal(size=(180, 8)) + np.repeat(rng.normal(size=(3, 8)), 60, axis=0)
    >>> by_diagnosis = rng.normal(size=(180, 8)) + np.outer(people.diagnosis == "patient", np.ones(8))
    >>> features = {"by_site": by_site, "by_diagnosis": by_diagnosis}
    >>> result = fedaudit.audit(people, features, analyses=["permanova"], study={"synthetic": True})
    >>> result.verdicts.outcome.to_dict()
    {'by_site': 'site_outweighs', 'by_diagnosis': 'no_site_effect'}

    A mistake is named in the caller's terms.

    >>> fedaudit.audit(people, {"short": by_site[:100]})  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    fedaudit.errors.InputError: features['short'] has the shape (100, 8). An array needs two dimensions, ...
    """
    if not isinstance(features, Mapping) or not (features or timeseries):
        raise InputError('features must name at least one feature set, as in {"brainlm": embeddings}.')
    mapping = GivenMapping(data or {}, where=DATA_ARGUMENT)
    settings = mapping.data()
    table, ids = participants_table(participants, settings.columns.get(ID))
    listed = ParticipantsFile(settings, where=DATA_ARGUMENT, in_memory=table)
    sites = listed.as_written(SITE) if repeated(ids) else []
    occasions = listed.occasions if repeated(ids) else {}
    tables = {}
    for name, values in features.items():
        tables[str(name)] = features_table(
            values, participants.index, ids, f"features[{name!r}]", settings.columns, sites, occasions
        )
    pooled = Pooled(
        table,
        timeseries=os.fspath(timeseries) if timeseries else None,
        features=tables,
        only=_names(analyses or ()),
        imaging=validate(Imaging, {"embedding": embedding or {}}, None),
        mapping=mapping,
        policy=_rehearsed(policy),
    )
    if study is None or isinstance(study, Mapping):
        pooled = replace(pooled, overrides=study or {})
    else:
        pooled = replace(pooled, study=Path(study).expanduser())

    remarks: list[str] = []
    with progress_display(progress) as display:
        display.status("Reading the data")
        partition = partition_by_site(pooled, remarks.append)
        if timeseries:
            return _audit_of_series(partition, remarks, display)
        return _audit_of(partition, consortium_of(partition, display), remarks, display)


def _rehearsed(policy: Mapping[str, Any] | str | os.PathLike[str] | None) -> Policy | None:
    if policy is None:
        return None
    if not isinstance(policy, str | os.PathLike):
        return policy_from(policy)
    in_file = policy_in(Path(policy).expanduser())
    if in_file is None:
        raise InputError(f"{policy} has no table [policy], so there is nothing to rehearse.")
    return in_file


def _audit_of_series(partition: Partition, remarks: list[str], display: Terminal) -> Audit:
    """The cache must outlast the run, during which models may embed the series that it holds."""
    with tempfile.TemporaryDirectory(prefix="fedaudit-") as scratch:
        workspace = Workspace(out=Path(scratch), cache=Path(scratch, "cache"))
        return _audit_of(partition, consortium_of(partition, display, workspace), remarks, display)


def _audit_of(partition: Partition, consortium: Consortium, remarks: list[str], display: Terminal) -> Audit:
    remarks += account_of_run(partition, consortium).lines()
    remarks += consortium.notes_for_operators()
    output = _run_in_a_thread(consortium, display)
    # By way of JSON, so that the results are exactly what `load` finds after `save`.
    results = Results.model_validate_json(concluded(output.results).model_dump_json())
    return Audit(results, remarks, Simulation(consortium, output, partition.everyone))


def load(path: str | os.PathLike[str], *, plugins: Sequence[str] = ()) -> Audit:
    """Read the results of a run, whether simulated or of a real consortium.

    Parameters
    ----------
    path : str or path-like
        A ``results.json``, or the folder that holds one.
    plugins : sequence of str, optional
        Installed plug-ins to import, so that their findings are in the verdicts and their sections in the report.
        A results file never causes an import by itself. The tables of every plug-in are there in any case.

    Returns
    -------
    Audit
        It has no rows of features, since a results file holds none.

    Raises
    ------
    InputError
        If the file cannot be read, or holds no results of fedaudit, or if one of ``plugins`` is not installed.

    See Also
    --------
    audit : Run an audit of pooled data.

    Examples
    --------
    With the ``result`` from the example of `Audit`:

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     loaded = fedaudit.load(result.save(folder, report=False))
    >>> loaded.verdicts.outcome.to_dict()
    {'model': 'site_outweighs'}
    """
    load_named_plugins(_names(plugins))
    file = Path(path).expanduser()
    if file.is_dir():
        file = file / RESULTS
    return Audit(read_results(file))


def _names(given: Sequence[str]) -> list[str]:
    """A single name may be given without a list around it."""
    return [given] if isinstance(given, str) else list(given)


def _run_in_a_thread(consortium: Consortium, display: Terminal) -> RunOutput:
    """The analyses need an event loop of their own. In Jupyter one is running already, so they get a thread."""
    is_abandoned = threading.Event()

    def begin_round(number: int, total: int | None, purpose: str) -> None:
        if is_abandoned.is_set():
            raise KeyboardInterrupt
        display.round(number, total, purpose)

    with ThreadPoolExecutor(1, "fedaudit") as thread:
        try:
            return thread.submit(consortium.run, begin_round).result()
        finally:
            # An interrupt reaches the main thread alone. The other one ends when it begins its next round.
            is_abandoned.set()
