"""The Python interface: an audit of pooled data frames, through the same nodes, gates and masks as a real run."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedaudit.errors import FedauditError, InputError, listing
from fedaudit.files import file_name
from fedaudit.inputs.feature_tables import write_features
from fedaudit.inputs.frames import feature_set, save_participants
from fedaudit.inputs.matrices import read_matrix
from fedaudit.inputs.tables import label
from fedaudit.report.outputs import COORDINATORS, RESULTS, staged, write_outputs
from fedaudit.report.summary import summary
from fedaudit.results.schema import read_results
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from fedaudit.verdicts.verdict import verdicts


class Audit:
    """What an audit found. ``fedaudit.audit`` and ``fedaudit.load`` make one, and printing it gives the verdicts."""

    def __init__(self, _path: Path) -> None:
        self._results = read_results(_path)
        self._notes = tuple(self._results.notes)
        self._folder: Path | None = None
        self._ids: list[str] = []

    def __repr__(self) -> str:
        return summary(self._results)

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row for each feature set, with ``outcome``, ``headline``, and the lists ``details`` and ``alarms``."""
        rows = [(v.features, str(v.outcome), v.headline, v.details, v.alarms) for v in verdicts(self._results)]
        columns = ["features", "outcome", "headline", "details", "alarms"]
        return pd.DataFrame(rows, columns=columns).set_index("features")

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of ``results.json`` by name, such as ``permanova``, ``classifiers`` and ``leakage``."""
        return {name: pd.DataFrame(rows) for name, rows in self._results.tables.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        """Who sat out, and what was set aside or not computed."""
        return self._notes

    def harmonized(self, features: str, *, harmonizer: str = "combat") -> pd.DataFrame:
        """Everyone's features after a harmonizer that was fitted on the training rows.

        Parameters
        ----------
        features : str
            The name of a feature set.
        harmonizer : str, default "combat"
            The name of one of the study's harmonizers.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``participant_id`` as text, in the participants' order, without those who were left out.
        """
        if not self._folder:
            raise InputError("A results file holds no rows. Each site has its own, in its folder harmonized.")
        files = sorted(self._folder.glob("sites/*/harmonized/*"))
        parts = [read_matrix(path, ()) for path in files if path.name == file_name(f"{features}_{harmonizer}.tsv")]
        if not parts:
            made = listing(sorted({path.stem for path in files}), 20) or "none"
            raise InputError(f"There is no harmonization {harmonizer} of {features}. This audit made: {made}.")
        ids = pd.Index([participant for part in parts for participant in part.ids], name="participant_id")
        frame = pd.DataFrame(np.vstack([part.values for part in parts]), ids, parts[0].columns)
        return frame.loc[[participant for participant in self._ids if participant in ids]]

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write the report, the tables and ``results.json``, as ``fedaudit simulate`` does.

        Parameters
        ----------
        folder : path
            Unless the audit was loaded, it also gets the fits and each site's own files, which hold rows.
        force : bool, default False
            Replace results that the folder already holds.

        Returns
        -------
        pathlib.Path
            The report.
        """
        out = Path(folder).expanduser()
        names = ("sites", *COORDINATORS) if self._folder else tuple(name for name in COORDINATORS if name != "fits")
        with staged(out, names, force) as stage:
            if self._folder:
                shutil.copytree(self._folder, stage, dirs_exist_ok=True)
            else:
                write_outputs(self._results, stage)
        return out / "report.html"


def audit(
    participants: pd.DataFrame,
    features: Mapping[str, pd.DataFrame | ArrayLike],
    *,
    analyses: Sequence[str] | None = None,
    study: Mapping[str, Any] | str | os.PathLike[str] | None = None,
) -> Audit:
    """Split pooled data by site, and audit them as a consortium would, in this process.

    Parameters
    ----------
    participants : pandas.DataFrame
        The columns ``site``, ``age`` and ``sex``, and optionally ``diagnosis`` and ``split``. The ids are the
        column ``participant_id``, or else the index.
    features : mapping of str to pandas.DataFrame or array
        Each feature set by name. A data frame is joined by its ``participant_id``, or else by its index. An array
        has a row for each row of ``participants``, in that order.
    analyses : sequence of str, optional
        Such as ``["permanova", "leakage"]``. By default, all that the inputs allow.
    study : mapping or path, optional
        A study file, or its keys as a mapping. What the data can tell may be left out.

    Returns
    -------
    Audit

    Raises
    ------
    FedauditError
        If the input cannot be used. The message names the cause.

    Examples
    --------
    >>> import numpy as np, pandas as pd, fedaudit
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({
    ...     "site": np.repeat(["A", "B", "C"], 60),
    ...     "age": rng.uniform(20, 60, 180),
    ...     "sex": rng.choice(["F", "M"], 180),
    ...     "diagnosis": rng.choice(["control", "patient"], 180),
    ... })
    >>> x = rng.normal(size=(180, 8)) + np.repeat(rng.normal(size=(3, 8)), 60, axis=0)
    >>> result = fedaudit.audit(people, {"model": x}, analyses=["permanova"], study={"synthetic": True})
    >>> result.verdicts.outcome["model"]
    'site_outweighs'
    """
    if not isinstance(features, Mapping) or not features:
        raise InputError('features must name at least one feature set, as in {"brainlm": embeddings}.')
    home, listener = Path(tempfile.mkdtemp(prefix="fedaudit-")), _Listener()
    try:
        with tempfile.TemporaryDirectory(dir=home) as inputs:
            ids = save_participants(participants, listed := Path(inputs, "participants.tsv"))
            listener.names[listed] = "participants"
            tables = {str(name): Path(inputs, f"{number}.npz") for number, name in enumerate(features)}
            for (name, values), path in zip(features.items(), tables.values(), strict=True):
                listener.names[path] = f"features[{name!r}]"
                write_features(feature_set(values, participants.index, ids, listener.names[path]), path)
            pooled = Pooled(
                listed,
                features=tables,
                study=None if study is None or isinstance(study, Mapping) else Path(study).expanduser(),
                only=[analyses] if isinstance(analyses, str) else list(analyses or ()),
                overrides=study if isinstance(study, Mapping) else {},
            )
            _simulate(pooled, home / "out", listener)
        result = Audit(home / "out" / RESULTS)
    except BaseException as error:
        shutil.rmtree(home)
        if isinstance(error, FedauditError):
            raise type(error)(listener.reworded(str(error))) from None
        raise
    weakref.finalize(result, shutil.rmtree, home, ignore_errors=True)
    result._folder, result._ids, result._notes = home / "out", list(map(label, ids)), (*listener.said, *result.notes)
    return result


def load(path: str | os.PathLike[str]) -> Audit:
    """Read the results of a run, whether simulated or of a real consortium.

    Parameters
    ----------
    path : path
        A ``results.json``, or the folder that holds one.

    Returns
    -------
    Audit
    """
    file = Path(path).expanduser()
    return Audit(file / RESULTS if file.is_dir() else file)


class _Listener(Terminal):
    """Keeps what a command would print, with the caller's names in place of scratch files."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.names: dict[Path, str] = {}
        self.said: list[str] = []
        self.interrupted = threading.Event()

    def reworded(self, text: str) -> str:
        for path, name in self.names.items():
            text = text.replace(str(path), name)
        return text

    def say(self, text: str) -> None:
        self.said.append(self.reworded(text))

    def status(self, text: str) -> None:
        if self.interrupted.is_set():
            raise KeyboardInterrupt


def _simulate(pooled: Pooled, out: Path, listener: _Listener) -> None:
    """The analyses need an event loop of their own. In Jupyter one is running already, so they get a thread."""
    with ThreadPoolExecutor(1, "fedaudit") as thread:
        try:
            thread.submit(simulate, pooled, out, listener, in_process=True).result()
        finally:
            listener.interrupted.set()  # an interrupt reaches this thread alone, and the other ends at its next round
