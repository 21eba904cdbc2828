"""A node's two pages, and their figures. Importing this module imports matplotlib, so a node does it last."""

from collections.abc import Sequence
from pathlib import Path

from fedaudit.disclosure.ledger import Entry
from fedaudit.files import PAGE
from fedaudit.inputs.account import Account
from fedaudit.report.figures import figures
from fedaudit.report.outputs import write_figures, write_text
from fedaudit.report.pages import consortium_page
from fedaudit.report.quality import read_runs
from fedaudit.report.site import Parameters, SiteDetails, site_page
from fedaudit.report.site_figures import site_figures
from fedaudit.site.harmonized import LocalFit
from fedaudit.site.outputs import CONSORTIUM, FinishedRun


def write_pages(
    run: FinishedRun,
    folder: Path,
    *,
    node: str,
    fits: Sequence[LocalFit],
    notes: Sequence[str],
    account: Account,
    ledger: Sequence[Entry],
    budget: str | None,
) -> None:
    """Write the consortium's report, and the site's own, which names its participants.

    Where one person holds all the rows, the simulation draws the consortium's report once for all its nodes.
    """
    results = run.results
    if not results.is_held:
        write_text(folder / CONSORTIUM / PAGE, consortium_page(results, figures(results)))
    local = SiteDetails(
        node=node,
        members=run.members,
        views=run.views,
        notes=notes,
        account=account.lines(),
        runs=read_runs(folder / "qc.tsv"),
        parameters=_parameters(fits),
        ledger=ledger,
        budget=budget,
    )
    drawn = site_figures(results, local)
    write_figures(drawn, folder / "figures")
    write_text(folder / PAGE, site_page(results, local, drawn))


def _parameters(fits: Sequence[LocalFit]) -> list[Parameters]:
    parameters = []
    for local in fits:
        for site, n in local.fitted_on.items():
            first_stage = local.fit.local[site][0]
            if first_stage:  # one map for all sites has no local part
                gamma = first_stage["gamma"]
                delta = first_stage["delta"]
                parameters.append(Parameters(local.features, local.harmonizer, site, n, local.columns, gamma, delta))
    return parameters
