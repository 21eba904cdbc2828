"""What a node writes for itself when a run has finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedaudit.config.study import Regions, Study
from fedaudit.disclosure.ledger import Ledger
from fedaudit.files import file_name
from fedaudit.harmonizers.fits import Fit, fit_file, write_fit
from fedaudit.harmonizers.study import kept_fits
from fedaudit.inputs.feature_tables import FeatureSet, write_features
from fedaudit.protocol.design import Design
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Malformed
from fedaudit.report.figures import figures
from fedaudit.report.outputs import PAGE, RESULTS, write_figures, write_text
from fedaudit.report.pages import consortium_page
from fedaudit.report.quality import read_runs
from fedaudit.report.site import Local, Parameters, site_figures, site_page
from fedaudit.report.tables import concluded
from fedaudit.results.schema import Results
from fedaudit.site.message_loop import Outcome


@dataclass(frozen=True)
class Keeper:
    node: str
    study: Study
    out: Path
    members: Sequence[SiteData]
    """The node's sites that took part."""
    notes: Sequence[str]
    ledger: Ledger
    budget: str | None


def keep_outcome(outcome: Outcome, keeper: Keeper) -> None:
    if not set(outcome.harmonized) <= set(kept_fits(keeper.study)):
        raise Malformed("a harmonizer that the study does not name")
    # The node's own copy of the study labels its pages, and no path that the coordinator sent is kept.
    study = keeper.study.model_copy(update={"coordinator": None, "regions": Regions()})
    results = concluded(Results.model_validate_json(outcome.results).model_copy(update={"study": study}))
    parameters = [
        own
        for name, views in (outcome.harmonized.items() if keeper.members else ())
        for view in views
        for own in _keep_harmonized(keeper.members, view, name, keeper.out)
    ]
    write_text(keeper.out / "consortium" / RESULTS, results.model_dump_json(indent=1))
    write_text(keeper.out / "consortium" / PAGE, consortium_page(results, figures(results)))
    local = Local(
        node=keeper.node,
        members=keeper.members,
        views=outcome.views,
        notes=keeper.notes,
        runs=read_runs(keeper.out / "qc.tsv"),
        parameters=parameters,
        ledger=keeper.ledger.entries(),
        budget=keeper.budget,
    )
    write_figures(drawn := site_figures(results, local), keeper.out / "figures")
    write_text(keeper.out / PAGE, site_page(results, local, drawn))


def _keep_harmonized(sites: Sequence[SiteData], view: View, name: str, out: Path) -> list[Parameters]:
    """The fit with these sites' local parts, and everyone's features after it, in the input's order of columns."""
    features = sites[0].cohort.features[view.features]
    fit, rows = Fit.pooled(view, sites[0].study, features.columns_hash, features.fingerprint), []
    columns, parameters = sorted(features.columns), []
    for data in sites:
        site, fitted = data.cohort.site, data.mask(fit.stages[0].rows)
        x, design = data.evaluate(next(view.lineage())), data.design(Design(fit.covariates))
        fit = fit.enrolled(site, x[fitted], design[fitted])
        rows.append(fit.apply(site, x, design).take(np.argsort(features.order), axis=1))
        parameters.append(Parameters(view.features, name, site, fitted.sum(), columns, **fit.local[site][0]))
    write_fit(fit, fit_file(out, view.features, name))
    ids = tuple(participant for data in sites for participant in data.cohort.ids)
    harmonized = FeatureSet(ids, features.columns, np.vstack(rows) if rows[1:] else rows[0])
    write_features(harmonized, out / "harmonized" / file_name(f"{view.features}_{name}.tsv"))
    return parameters
