"""Many audits of the real ADHD-200 features in one process, for the simulations beside this file."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedaudit.coordinator.run import RunOutput
from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.inputs.feature_tables import write_features
from fedaudit.inputs.ids import find_files
from fedaudit.results.schema import Results
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import run_in_process
from fedaudit.simulation.splitting import split_by_site
from fedaudit.terminal import Terminal

FEATURES = (FNC, ALFF)


class _Computed(Exception):
    """Ends a run before its reports are drawn, which takes longer than the rest."""


class Adhd200:
    def __init__(self, data: Path, scratch: Path) -> None:
        """``data`` holds participants.tsv and timeseries/."""
        people = pd.read_csv(data / "participants.tsv", sep="\t", dtype={"participant_id": str})
        ids = list(people.participant_id)
        files = find_files("timeseries/sfnwmrda{id}_*.1D.gz", ids, data)
        features, _ = series_features(files, dict(zip(ids, people.tr, strict=True)), FEATURES)
        self._people = people[["participant_id", "site", "age", "sex", "diagnosis"]].dropna()
        self._files = {name: scratch / f"{name}.npz" for name in FEATURES}
        for name, path in self._files.items():
            write_features(features[name], path)

    def audit(self, seed: int, *, shuffled: bool = False, **study: Any) -> Results:
        """One run at fresh nodes. ``seed`` is the study's, and also shuffles the site labels."""
        people, found = self._people, []
        if shuffled:
            people = people.assign(site=np.random.default_rng(seed).permutation(people.site))

        def keep(output: RunOutput) -> None:
            found.append(output.results)
            raise _Computed

        with tempfile.TemporaryDirectory() as folder, suppress(_Computed):
            people.to_csv(listed := Path(folder, "participants.tsv"), sep="\t", index=False)
            pooled = Pooled(listed, features=self._files, overrides={"seed": seed, **study})
            consortium = split_by_site(pooled, Path(folder), Path(folder, "sites"), lambda _: None)
            run_in_process(consortium, keep, Terminal(quiet=True))
        return found[0]
