"""What a node writes for itself when a run has finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedaudit.analyses.harmonization.fits import Fit, fit_file, write_fit
from fedaudit.analyses.harmonization.study import kept_fits
from fedaudit.config.study import Study
from fedaudit.core.views import SiteData, View
from fedaudit.core.wire import Malformed
from fedaudit.data.feature_tables import FeatureSet, write_features
from fedaudit.federation.node import Outcome
from fedaudit.files import file_name, replacing
from fedaudit.privacy.ledger import Ledger
from fedaudit.report.pages import site_page
from fedaudit.report.results import Results


@dataclass(frozen=True)
class Keeper:
    node: str
    study: Study
    out: Path
    members: Sequence[SiteData]
    """The node's sites that took part."""
    notes: Sequence[str]
    ledger: Ledger


def keep_outcome(outcome: Outcome, keeper: Keeper) -> None:
    results = Results.model_validate_json(outcome.results)
    if not set(outcome.harmonized) <= set(kept_fits(keeper.study)):
        raise Malformed("a harmonizer that the study does not name")
    for name, views in outcome.harmonized.items() if keeper.members else ():
        for view in views:
            _keep_harmonized(keeper.members, view, name, keeper.out)
    ledger = [entry for entry in keeper.ledger.entries() if entry.run == results.provenance.run]
    with replacing(keeper.out / "report.html") as scratch:
        scratch.write_text(site_page(keeper.node, results, keeper.notes, ledger), encoding="utf-8")


def _keep_harmonized(sites: Sequence[SiteData], view: View, name: str, out: Path) -> None:
    """The fit with these sites' local parts, and everyone's features after it, in the input's order of columns."""
    features = sites[0].cohort.features[view.features]
    fit, rows = Fit.pooled(view, sites[0].study, features.columns_hash, features.fingerprint), []
    for data in sites:
        site, fitted = data.cohort.site, data.mask(fit.stages[0].rows)
        x, design = data.evaluate(next(view.lineage())), data.design(fit.covariates)
        fit = fit.enrolled(site, x[fitted], design[fitted])
        rows.append(fit.apply(site, x, design))
    write_fit(fit, fit_file(out, view.features, name))
    ids = tuple(participant for data in sites for participant in data.cohort.ids)
    harmonized = FeatureSet(ids, features.columns, np.vstack(rows)[:, np.argsort(features.order)])
    write_features(harmonized, out / "harmonized" / file_name(f"{view.features}_{name}.tsv"))
