"""Participants, real nodes and a coordinator that keeps its record, for ``disclosure.py``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedaudit.analyses.controlled.space import Leading
from fedaudit.analyses.registry import ANALYSES
from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.dominance import dominant_participants
from fedaudit.disclosure.releases import Allowed
from fedaudit.embedding.extraction import series_features
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.federation.federation import Federation, Refusal
from fedaudit.federation.jobs import side_by_side
from fedaudit.harmonizers.combat import Combat
from fedaudit.inputs.cohort import Cohort, assemble
from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.participants import Participant
from fedaudit.inputs.patterns import find_files
from fedaudit.protocol.design import all_columns
from fedaudit.protocol.keys import PrivateKey, new_key, public_line
from fedaudit.protocol.registry import Request, Statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.simulation import consortium as simulation
from fedaudit.site.loading import NodeData
from fedaudit.stats.covariates import CovariateModel, Residual
from fedaudit.stats.moments import Linear, Scale

FEATURES = "x"
CONTROL = "control"
PATIENT = "patient"
CAPPED = "cap"
DOMINANT = "allow_dominant"
NO_CAP = "no cap"
WIDE = "allow_wide"
POLICIES = {
    CAPPED: Policy(max_columns_per_person=0.05, allow_dominant=False),
    DOMINANT: Policy(max_columns_per_person=0.05, allow_dominant=True),
    NO_CAP: Policy(allow_dominant=False),
    WIDE: Policy(allow_wide=True, allow_dominant=False),
}
"""The first is a new site file's. Each of the others changes one of its keys."""
_VARIABLES = {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": [CONTROL, PATIENT]}}


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    people: pd.DataFrame
    x: Array


def synthetic(sites: int = 3, each: int = 25, columns: int = 116) -> Sample:
    """Gaussian features with a few common factors, and effects of site and diagnosis."""
    rng = np.random.default_rng(0)
    place = np.tile(np.arange(each), sites)
    site = np.repeat(np.arange(sites), each)
    people = pd.DataFrame(
        {
            "participant_id": [f"{number:04d}" for number in range(len(place))],
            "site": [f"S{number}" for number in site],
            "age": rng.uniform(20, 60, len(place)).round(1),
            "sex": np.where(place // 2 % 2, "F", "M"),
            "diagnosis": np.where(place % 2, PATIENT, CONTROL),
        }
    )
    x = rng.normal(size=(len(place), columns))
    x += rng.normal(size=(len(place), 6)) @ rng.normal(size=(6, columns)) / 3
    x += 0.3 * rng.normal(size=(sites, columns))[site]
    x += 0.1 * np.outer(place % 2, rng.normal(size=columns))
    return Sample(f"synthetic {sites} x {each}", people, x)


def adhd200(folder: Path) -> list[Sample]:
    """ALFF, and seeded random projections of FNC onto 220 and 512 columns."""
    table = pd.read_csv(folder / "participants.tsv", sep="\t", dtype={"participant_id": str})
    ids = list(table.participant_id)
    files = find_files("timeseries/sfnwmrda{id}_*.1D.gz", ids, folder)
    features, _ = series_features(files, dict(zip(ids, table.tr, strict=True)), (FNC, ALFF))
    people = table[["participant_id", "site", *_VARIABLES]].dropna()
    people = people[people.participant_id.isin(set(features[FNC].ids) & set(features[ALFF].ids))]
    alff, fnc = (features[name].of(list(people.participant_id)).values for name in (ALFF, FNC))
    samples = [Sample("ADHD ALFF 116", people, alff)]
    for width in (220, 512):
        directions = np.random.default_rng(width).normal(size=(fnc.shape[1], width)) / np.sqrt(width)
        samples.append(Sample(f"ADHD FNC {width}", people, fnc @ directions))
    return samples


class Recorder(Rounds):
    """The coordinator's side, with every request that was answered."""

    record: list[tuple[Request, Any]]

    def ask(self, requests: Sequence[Request]) -> list[Any]:
        answers = super().ask(requests)
        self.record += [pair for pair in zip(requests, answers, strict=True) if not isinstance(pair[1], Refusal)]
        return answers


class Consortium:
    """A fresh node for each site, after the handshake.

    ``people`` and ``x`` are the truth, in the columns that are audited. They serve to score an attack.
    """

    def __init__(self, sample: Sample, policy: Policy) -> None:
        keys = _new_keys(sample)
        self.study = _study(keys)
        data = {cohort.site: NodeData([cohort]) for cohort in _cohorts(sample, self.study)}
        consortium = simulation.Consortium.of(self.study, policy, keys, data)
        nodes = consortium.nodes
        self.rounds = Recorder(self.study, consortium.transport())
        self.rounds.record = []
        self.rounds.shake_hands()
        self.plan = self.rounds.plan
        self.federation = Federation(self.rounds)
        self.view = self.federation.view(FEATURES)
        self.sites: list[SiteData] = [nodes[site].sites[site] for site in self.plan.members]
        self.people = pd.concat(map(_people_at, self.sites), ignore_index=True)
        self.x = np.vstack([data.evaluate(self.view) for data in self.sites])

    def audit(self) -> "Consortium":
        """Run every analysis honestly."""
        jobs = {name: analysis.compute(self.federation) for name, analysis in ANALYSES.items()}
        self.federation.run(side_by_side(self.federation, jobs))
        return self


def _new_keys(sample: Sample) -> dict[str, PrivateKey]:
    return {site: new_key() for site in sorted(set(sample.people.site))}


def _study(keys: Mapping[str, PrivateKey]) -> Study:
    roster = {site: {"sites": [site], "key": public_line(key)} for site, key in keys.items()}
    return Study.model_validate({"features": [FEATURES], "variables": _VARIABLES, "nodes": roster})


def _cohorts(sample: Sample, study: Study) -> list[Cohort]:
    everyone = [Participant(row.pop("participant_id"), row) for row in sample.people.to_dict("records")]
    columns = tuple(f"f{column:04d}" for column in range(sample.x.shape[1]))
    features = {FEATURES: FeatureSet(tuple(sample.people.participant_id), columns, sample.x)}
    return [assemble(study, site, everyone, features) for site in study.sites]


def _sites(sample: Sample) -> list[SiteData]:
    """What the nodes would hold, without starting them."""
    study = _study(_new_keys(sample))
    return [SiteData(cohort.held_to(study.min_cell), study) for cohort in _cohorts(sample, study)]


def _people_at(data: SiteData) -> pd.DataFrame:
    cohort = data.cohort
    about = {"participant_id": cohort.ids, "site": cohort.site, "split": cohort.parts, "is_probe": cohort.probes}
    return pd.DataFrame({**about, **cohort.variables})


def with_split(sample: Sample) -> Sample:
    """With the study's own split written down, so that it stays as it is when labels change."""
    split = pd.concat(map(_people_at, _sites(sample)))[["participant_id", "split"]]
    return replace(sample, people=sample.people.merge(split, how="left").fillna({"split": "train"}))


def without_dominant(samples: list[Sample]) -> list[Sample]:
    """As an operator would: take out whoever a node names in any of the feature sets, until no node stops."""
    sites = [data for sample in samples for data in _sites(sample)]
    named = {person.participant for person in dominant_participants(sites, Policy().min_cell)}
    if not named:
        return samples
    stays = ~samples[0].people.participant_id.isin(named).to_numpy()
    return without_dominant([replace(sample, people=sample.people[stays], x=sample.x[stays]) for sample in samples])


def chosen(people: pd.DataFrame, rows: Selection, site: str | None = None) -> NDArray[np.bool_]:
    is_chosen = people.split.isin(rows.parts)
    if rows.level:
        is_chosen &= people.diagnosis == rows.level
    if rows.half:
        is_chosen &= people.is_probe == (rows.half == "probe")
    if site:
        is_chosen &= people.site == site
    return is_chosen.to_numpy()


def is_plain(view: View) -> bool:
    """Whether it is the same map at every site, so that the coordinator knows it."""
    return all(isinstance(step, Scale | Linear | Leading) for step in view.steps())


def as_map(view: View) -> tuple[Array, Array]:
    """A and b of x · A + b, for a plain view."""
    width = next(view.lineage()).width
    matrix = np.eye(width)
    offset = np.zeros(width)
    no_covariates = np.zeros(0)
    for step in view.steps():
        affine = step.affine(len(offset), None)
        matrix = affine.linear(matrix, no_covariates)
        offset = affine(offset, no_covariates)
    return matrix, offset


def combat_step(rows: Selection, sd: Array, alpha: Array, beta: Array) -> Combat:
    """The study's ComBat with these numbers. ``beta`` has a row for age and one for sex."""
    model = CovariateModel(covariates=("age", "sex"), alpha=alpha, beta=beta)
    return Combat(rows=rows, model=model, sd=sd, empirical_bayes="parametric", mean_only=False, reference=None)


def residual_entries(consortium: Consortium, statistic: Statistic[Any, Any]) -> list[Allowed]:
    """Those on the list of releases whose view scales all columns and then subtracts a model."""
    entries = [entry for entry in consortium.plan.releases.values() if entry.statistic is statistic]
    return [entry for entry in entries if list(map(type, entry.query.view.steps())) == [Scale, Residual]]


def rounding_view(consortium: Consortium, entry: Allowed, centre: Array, factor: Array, grid: Array) -> View:
    """(x − centre) × factor, in the outline of one of the ``residual_entries``.

    Where ``grid`` is a power of two and not 0, the first step adds so much that a float holds only multiples of it,
    and the second takes that off again. Such a column has no centre.
    """
    scale, residual = entry.query.view.steps()
    kept = factor != 0
    centre = np.where(grid > 0, -1.5 * 2.0**52 * grid / np.where(kept, factor, 1), centre)
    added = np.where(grid > 0, -centre * factor, 0)[kept]
    beta = np.zeros((len(all_columns(consortium.study, residual.design())), len(added)))
    model = CovariateModel(**residual.design()._asdict(), alpha=added, beta=beta)
    scaled = consortium.view.then(Scale(rows=scale.rows, each_column=scale.each_column, centre=centre, factor=factor))
    return scaled.then(Residual(rows=residual.rows, model=model))
