"""The leakage analysis of rows that someone holds, with the stronger probes that rows allow."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedaudit.analyses.leakage.compute import Identifiability, Leakage, scored, strongest
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.config.base import load, read_toml
from fedaudit.config.harmonizers import NONE
from fedaudit.config.site import Site
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.inputs.cohort import Cohort
from fedaudit.inputs.feature_tables import read_features, write_features
from fedaudit.inputs.limits import format_of
from fedaudit.inputs.matrices import NUMPY
from fedaudit.inputs.stacking import stack_with_variables, stacked
from fedaudit.inputs.tables import Table
from fedaudit.report.outputs import COORDINATORS, staged, write_outputs
from fedaudit.results.notes import Note
from fedaudit.results.schema import Results
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.row_probes import FOLDS, PROBES, PROTOCOL, cross_validated
from fedaudit.simulation.simulate import run_in_process
from fedaudit.simulation.splitting import Consortium, split_by_site
from fedaudit.site.loading import load_cohorts
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.terminal import Terminal

_SETTINGS = ("format_version", "name", "synthetic", "variables", "target", "components", "test_fraction", "seed")
"""The keys of a study file that bear on a probe."""


@dataclass(frozen=True)
class Shared:
    name: str
    tables: Sequence[Path]
    participants: Path | None = None
    """None if the tables name each row's site."""
    study: Path | None = None


def probe_rows(shared: Shared, out: Path, terminal: Terminal, *, force: bool = False) -> Results:
    with staged(out, COORDINATORS, force) as stage, tempfile.TemporaryDirectory(prefix="fedaudit-") as scratch:
        pooled = _pooled(shared, Path(scratch), terminal)
        consortium = split_by_site(pooled, Path(scratch), Path(scratch, "sites"), terminal.say)
        cohorts = _cohorts(consortium)
        for note in (note for cohort in cohorts.values() for note in cohort.notes):
            terminal.say(note)
        results = _with_row_probes(run_in_process(consortium, lambda output: None, terminal), cohorts, terminal)
        write_outputs(results, stage)
    return results


def _pooled(shared: Shared, folder: Path, terminal: Terminal) -> Pooled:
    """A study of the leakage alone, without a harmonizer."""
    paths = shared.tables
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A table is given twice. A probe would find each of its rows again in the copy.")
    given = {key: value for key, value in (read_toml(shared.study) if shared.study else {}).items() if key in _SETTINGS}
    settings = {"name": "probe of shared rows", **given, "harmonizers": {}, "covariates": []}
    pooled = Pooled(shared.participants or paths[0], None, {shared.name: paths[0]}, None, ["leakage"])
    if not shared.participants and (siteless := [path for path in paths if not _names_sites(path)]):
        raise InputError(f"{siteless[0]} has no column site. Add one, or give --participants FILE.")
    if len(paths) > 1:
        variables = [SITE, "age", "sex", "diagnosis", "split", "tr", *given.get("variables", ())]
        variables += [str(given["target"])] if "target" in given else []
        if shared.participants:
            ids = [participant for participant, _ in Table(shared.participants)]
            features = stacked([read_features(path, ids, variables) for path in paths], paths)
        else:
            pooled = replace(pooled, participants=folder / "the tables, stacked")
            features, lacking = stack_with_variables(paths, variables, pooled.participants)
            if lacking:
                terminal.say(f"Not used, because some tables lack it: {listing(lacking)}.")
        write_features(features, folder / "stacked.npz")
        pooled = replace(pooled, features={shared.name: folder / "stacked.npz"})
    return replace(pooled, overrides=settings)


def _names_sites(path: Path) -> bool:
    return format_of(path) not in NUMPY and "{id}" not in str(path) and Table(path).column(SITE) is not None


def _cohorts(consortium: Consortium) -> dict[str, Cohort]:
    study, sites = consortium.study, [load(Site, path) for path in consortium.site_files.values()]
    return {c.site: c for site in sites for c in load_cohorts(study, site.data, study.nodes[site.name].sites)[0]}


def _with_row_probes(results: Results, cohorts: dict[str, Cohort], terminal: Terminal) -> Results:
    """They tell apart the same sites as the federated probes, so that the strongest is picked among equals."""
    (features,), rows = results.study.features, results.rows(Leakage)
    if not rows:
        raise InputError("\n  ".join(["These rows cannot be probed:", *results.notes]))
    labels = rows[0].labels
    x = np.vstack([cohorts[site].features[features].values for site in labels])
    site = np.repeat(np.arange(len(labels)), [len(cohorts[site].ids) for site in labels])
    for probe in PROBES:
        terminal.status(f"Cross-validating {probe} in {FOLDS} folds")
        metrics = Metrics(cross_validated(probe, x, site, results.study.seed % 2**32))
        about = {"features": features, "harmonization": NONE, "protocol": PROTOCOL}
        rows.append(scored(metrics, labels, **about, probe=probe, trained_on="rows"))

    pooled = (
        "These rows were pooled on one machine, and judged as they came. A probe that fails does not make them safe."
    )
    notes = [Note(code="pooled_rows", text=pooled)]
    if below := [row.probe for row in rows if row.balanced_accuracy_high < row.chance]:
        text = (
            f"Accuracy below chance ({listing(below)}) is an artefact, and no sign of safety. It arises when rows "
            "were harmonized by a fit to those same rows, which blinds a probe that is trained on them."
        )
        notes.append(Note(code="below_chance", text=text))
    if copies := len(x) - len(np.unique(x, axis=0)):
        text = f"{copies} rows are copies of others. A probe can recognize them, which inflates its accuracy."
        notes.append(Note(code="copied_rows", text=text))
    notes += results.coded_notes
    # What the audit's sums give away is beside the point when the rows themselves are shared.
    tables = {name: table for name, table in results.tables.items() if name != Membership.table}
    tables[Leakage.table] = [row.model_dump(mode="json") for row in rows]
    tables[Identifiability.table] = [strongest(rows).model_dump(mode="json")]
    provenance = results.provenance.model_copy(update={"nodes": {}})  # or the report would say that no row was pooled
    return results.model_copy(
        update={
            "tables": tables,
            "notes": [note.text for note in notes],
            "coded_notes": notes,
            "provenance": provenance,
        }
    )
