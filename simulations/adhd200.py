"""Many audits of the real ADHD-200 features in one process, for the simulations beside this file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.inputs.frames import participants_table
from fedaudit.inputs.in_memory import FeaturesInMemory
from fedaudit.inputs.matrices import Matrix
from fedaudit.inputs.patterns import find_files
from fedaudit.results.schema import Results
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import consortium_of
from fedaudit.terminal import Terminal

FEATURES = (FNC, ALFF)


class Adhd200:
    def __init__(self, data: Path) -> None:
        """``data`` holds participants.tsv and timeseries/."""
        people = pd.read_csv(data / "participants.tsv", sep="\t", dtype={"participant_id": str})
        ids = list(people.participant_id)
        files = find_files("timeseries/sfnwmrda{id}_*.1D.gz", ids, data)
        features, _ = series_features(files, dict(zip(ids, people.tr, strict=True)), FEATURES)
        self._people = people[["participant_id", "site", "age", "sex", "diagnosis"]].dropna()
        self._features = {}
        for name in FEATURES:
            made = features[name]
            self._features[name] = FeaturesInMemory(name, Matrix(made.ids, made.columns, made.values))

    def audit(self, seed: int, *, shuffled: bool = False, **study: Any) -> Results:
        """One run at fresh nodes. ``seed`` is the study's, and also shuffles the site labels."""
        people = self._people
        if shuffled:
            people = people.assign(site=np.random.default_rng(seed).permutation(people.site))
        table, _ = participants_table(people)
        features = {name: self._features[name] for name in study.get("features", FEATURES)}
        pooled = Pooled(table, features=features, overrides={"seed": seed, **study})
        quiet = Terminal(quiet=True)
        return consortium_of(partition_by_site(pooled, quiet.say), quiet).run().results
