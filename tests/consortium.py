"""Synthetic consortia, run in this process through the real nodes, gates and masks."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fedaudit.config.embedding import SERIES
from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import Rounds
from fedaudit.coordinator.run import coordinate
from fedaudit.federation.federation import Federation
from fedaudit.inputs.cohort import assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.simulation import consortium as simulation
from fedaudit.site.loading import NodeData
from fedaudit.transport.in_process import InProcess


def people(rng, sizes=(40, 47, 53, 61)):
    """Participants whose sex, diagnosis and split cycle, so that every cell has its share."""
    place = np.concatenate([np.arange(n) for n in sizes])
    return pd.DataFrame(
        {
            "participant_id": [f"sub-P{number:05d}X" for number in range(len(place))],
            "site": np.repeat([f"S{number}" for number in range(len(sizes))], sizes),
            "age": rng.integers(80, 240, len(place)) / 4,
            "sex": np.where(place // 2 % 2, "F", "M"),
            "diagnosis": np.where(place % 2, "patient", "control"),
            "split": np.where(place % 3 == 2, "test", "train"),
        }
    )


def embeddings(rng, frame, width=30, site=0.5, diagnosis=0.4, spread=0.2):
    codes, names = pd.factorize(frame.site)
    x = rng.normal(size=(len(frame), 6)) @ rng.normal(size=(6, width)) / 3 + rng.normal(size=(len(frame), width))
    x *= np.exp(spread * rng.normal(size=(len(names), width)))[codes]
    x += site * rng.normal(size=(len(names), width))[codes]
    x += 0.02 * np.outer(frame.age, rng.normal(size=width))
    if "diagnosis" in frame:
        x += diagnosis * np.outer(frame.diagnosis == "patient", rng.normal(size=width))
    return x


def column_names(x):
    return tuple(f"f{column:05d}" for column in range(x.shape[1]))


def write_pooled(folder, frame, x):
    """The arguments of ``fedaudit simulate`` for these people."""
    frame.to_csv(folder / "participants.tsv", sep="\t", index=False)
    pd.DataFrame(x, index=frame.participant_id, columns=column_names(x)).to_csv(folder / "x.tsv", sep="\t")
    return ["--participants", str(folder / "participants.tsv"), "--features", f"x={folder / 'x.tsv'}"]


@dataclass
class Consortium(simulation.Consortium):
    """Its nodes keep their files under ``out``, so that they can be restarted, and their replies are recorded."""

    out: Path
    cohorts: list
    openers: dict
    sent: dict = field(default_factory=dict)
    """Every reply of each node, as bytes."""

    def transport(self):
        def recorded(name):
            def handle(data):
                sent = self.sent.setdefault(name, [])
                if reply := self.nodes[name].node.handle(data):
                    sent.append(reply)
                return reply

            return handle

        return InProcess({name: recorded(name) for name in self.nodes})

    def restart(self, *names):
        """New nodes in the place of these, or of all, with nothing but what the old ones left on disk."""
        self.nodes.update({name: self.openers[name]() for name in names or self.openers})

    def run(self, **options):
        """The results, or the error as the coordinator sees it."""
        results = coordinate(self.study, self.transport(), lambda results: None, **options)
        self.write_harmonized()
        return results

    def run_and_report(self, **options):
        """A run after which each node draws its pages, as ``fedaudit node`` does."""
        results = self.run(**options)
        for node in self.nodes.values():
            node.write_report()
        return results

    def connect(self):
        rounds = Rounds(self.study, self.transport())
        rounds.shake_hands()
        return rounds

    def compute(self, job):
        """The result of ``await job(federation)``."""

        async def main():
            return await job(federation)

        federation = Federation(self.connect())
        return federation.run(main())

    def harmonized(self, frame, name="x_combat"):
        files = [pd.read_csv(path, sep="\t") for path in self.out.glob(f"*/*/{name}.tsv")]
        table = pd.concat(files).set_index("participant_id")
        return table.loc[frame.participant_id].to_numpy()


def consortium(out, frame, features, hosts=None, policy=None, policies=None, at_coordinator=None, **settings):
    """``hosts`` gives each node's sites, one each by default. ``policies`` overrides ``policy`` for single nodes."""
    features = features if isinstance(features, dict) else {"x": features}
    hosts = hosts or {site: [site] for site in frame.site.unique()}
    variables = {
        name: {} if pd.api.types.is_numeric_dtype(frame[name]) else {"levels": sorted(frame[name].unique())}
        for name in frame.columns.drop(["participant_id", "site", "split"], errors="ignore")
        if name not in settings.get("variables", ())
    }
    members = {node: {"sites": sites, "at_coordinator": node == at_coordinator} for node, sites in hosts.items()}
    roster, keys = simulation.with_new_keys(members)
    audited = [name for name in features if name != SERIES]
    study = Study.model_validate({"features": audited, "variables": variables, "nodes": roster, **settings})
    everyone = [Participant(row.pop("participant_id"), row) for row in frame.to_dict("records")]
    sets = {
        name: x if isinstance(x, FeatureSet) else FeatureSet(tuple(frame.participant_id), column_names(x), x)
        for name, x in features.items()
    }
    cohorts = {site: assemble(study, site, everyone, sets) for site in study.sites}
    openers = {}
    for number, (node, sites) in enumerate(hosts.items()):
        its_policy = Policy(**{"allow_wide": True, **(policy or {}), **(policies or {}).get(node, {})})
        data = NodeData([cohorts[site] for site in sites])
        openers[node] = simulation.node_opener(node, study, its_policy, keys[node], data, out / f"node-{number}")
    nodes = {node: start() for node, start in openers.items()}
    return Consortium(study, nodes, out, list(cohorts.values()), openers)


def table(results, name, **wanted):
    frame = pd.DataFrame(results.tables.get(name, []))
    for column, value in wanted.items():
        frame = frame[frame[column] == value]
    return frame


def one(results, name, **wanted):
    (row,) = table(results, name, **wanted).itertuples()
    return row
