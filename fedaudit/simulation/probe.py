"""The leakage analysis of rows that someone holds, with the stronger probes that rows allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedaudit.analyses.leakage.compute import INVERTED, Identifiability, Leakage, scored, strongest
from fedaudit.analyses.leakage.membership import Membership
from fedaudit.config.base import read_toml
from fedaudit.config.harmonizers import NONE
from fedaudit.config.site import Data, read_mapping
from fedaudit.config.study import SITE
from fedaudit.errors import InputError, listing
from fedaudit.inputs.account import Account
from fedaudit.inputs.advice import MAPPING_OPTION
from fedaudit.inputs.array_roles import holds_arrays
from fedaudit.inputs.cohort import Cohort, account_of
from fedaudit.inputs.feature_tables import all_rows
from fedaudit.inputs.headers import ID, usual_among
from fedaudit.inputs.in_memory import FeaturesInMemory, TableInMemory
from fedaudit.inputs.participants import ParticipantsFile
from fedaudit.inputs.stacking import stack_features, stack_with_variables
from fedaudit.protocol.wire import Array
from fedaudit.report.outputs import COORDINATORS, staged, write_outputs
from fedaudit.results.notes import Note
from fedaudit.results.schema import Results
from fedaudit.simulation.consortium import Consortium
from fedaudit.simulation.mapping import MAPPING_KEYS, GivenMapping
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import read_nodes
from fedaudit.simulation.row_probes import FOLDS, PROBES, PROTOCOL, cross_validated
from fedaudit.site.loading import not_features
from fedaudit.stats.classifiers.scoring import Metrics
from fedaudit.terminal import Terminal

_SETTINGS = (
    "format_version",
    "name",
    "synthetic",
    "variables",
    "target",
    "components",
    "standardize",
    "test_fraction",
    "seed",
)
"""The keys of a study file that bear on a probe."""


@dataclass(frozen=True)
class Shared:
    """Rows of features that are shared, or are about to be."""

    name: str
    """What the report calls the features."""
    tables: Sequence[Path]
    """One table, or one from each site."""
    participants: Path | None = None
    """None if the tables name each row's site."""
    study: Path | None = None
    mapping: Path | None = None
    """A site file, whose ``[data]`` says what the columns are called and what their codes mean."""


def probe_rows(shared: Shared, out: Path, terminal: Terminal, *, force: bool = False) -> Results:
    """Measure how well the site can be told from these rows, and write the results and the report to ``out``."""
    with staged(out, COORDINATORS, force) as stage:
        partition = partition_by_site(_pooled(shared, terminal), terminal.say)
        data = read_nodes(partition, terminal)
        cohorts: dict[str, Cohort] = {}
        for node_data in data.values():
            cohorts |= {cohort.site: cohort for cohort in node_data.cohorts}
            for note in node_data.notes:
                terminal.say(note)
        terminal.say(str(Account.merged([partition.account, account_of(cohorts.values())])))
        consortium = Consortium.of(partition.study, partition.policy, partition.keys, data)
        federated = consortium.run(terminal.round).results
        results = _with_row_probes(federated, cohorts, terminal)
        write_outputs(results, stage)
    return results


def _pooled(shared: Shared, terminal: Terminal) -> Pooled:
    """The rows as pooled data, for a study of the leakage alone and without a harmonizer."""
    paths = shared.tables
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A table is given twice. A probe would find each of its rows again in the copy.")
    from_file = read_toml(shared.study) if shared.study else {}
    given = {key: value for key, value in from_file.items() if key in _SETTINGS}
    mapping = GivenMapping(read_mapping(shared.mapping, MAPPING_KEYS), shared.mapping, MAPPING_OPTION)
    participants, features = _as_one_table(shared, _variables(given), mapping, terminal)
    settings = {"name": "probe of shared rows", **given, "harmonizers": {}, "covariates": []}
    return Pooled(participants, features={shared.name: features}, only=["leakage"], overrides=settings, mapping=mapping)


def _require_sites(path: Path, data: Data) -> None:
    """Refuse a table that is to stand for the participants too, and does not name its rows' sites."""
    if holds_arrays(path) or "{id}" in str(path):
        raise InputError(f"{path} has no column site. Give --participants FILE.")
    file = ParticipantsFile(data.model_copy(update={"participants": path}), where=MAPPING_OPTION)
    if file.column(SITE) is None:
        raise InputError(
            f"{path} has no column site. Add one, or give --participants FILE. If it has another header, name that "
            + MAPPING_OPTION.showing(["columns"], {SITE: "HEADER"})
        )


def _variables(settings: Mapping[str, Any]) -> list[str]:
    """The columns of a table that are no features."""
    variables = [SITE, "age", "sex", "diagnosis", "split", "tr", *settings.get("variables", ())]
    if "target" in settings:
        variables.append(str(settings["target"]))
    return variables


def _as_one_table(
    shared: Shared, variables: Sequence[str], mapping: GivenMapping, terminal: Terminal
) -> tuple[Path | TableInMemory, Path | FeaturesInMemory]:
    """The participants, and everyone's features."""
    paths = shared.tables
    if shared.participants and len(paths) == 1:
        return shared.participants, paths[0]
    if shared.participants:
        data, files = mapping.participants_files(shared.participants)
        ids = []
        passed_over = not_features(data, variables)
        for file in files:
            ids += [participant for participant, _ in file.rows]
            passed_over += usual_among(file.table.header)
        parts = [all_rows(path, ids, passed_over, data.columns.get(ID)) for path in paths]
        return shared.participants, stack_features(parts, paths, data)

    data = mapping.data()
    for path in paths:
        _require_sites(path, data)
    if len(paths) == 1:
        return paths[0], paths[0]
    stack = stack_with_variables(paths, variables, data)
    if stack.dropped:
        terminal.say(f"Not used, because some tables lack it: {listing(stack.dropped)}.")
    return stack.participants, stack.features


def _with_row_probes(results: Results, cohorts: Mapping[str, Cohort], terminal: Terminal) -> Results:
    """Add the probes that need rows to the results of the federated ones, and pick the strongest of all."""
    (features,) = results.study.features
    rows = results.rows(Leakage)
    if not rows:
        raise InputError("\n  ".join(["These rows cannot be probed:", *results.notes]))
    # The new probes tell apart the same sites as the federated ones, so that the strongest is picked among equals.
    sites = rows[0].labels
    x = np.vstack([cohorts[site].features[features].values for site in sites])
    site_numbers = np.repeat(np.arange(len(sites)), [len(cohorts[site].ids) for site in sites])
    for probe in PROBES:
        terminal.status(f"Cross-validating {probe} in {FOLDS} folds")
        counts, inverted_counts = cross_validated(probe, x, site_numbers, results.study.seed % 2**32)
        about = {"features": features, "harmonization": NONE, "protocol": PROTOCOL, "trained_on": "rows"}
        rows.append(scored(Metrics(counts), sites, **about, probe=probe))
        rows.append(scored(Metrics(inverted_counts), sites, **about, probe=probe + INVERTED))

    # What the audit's sums give away is beside the point when the rows themselves are shared.
    tables = {name: table for name, table in results.tables.items() if name != Membership.table}
    tables[Leakage.table] = [row.model_dump(mode="json") for row in rows]
    best = strongest(rows)
    tables[Identifiability.table] = [best.model_dump(mode="json")]
    notes = [*_caveats(best, x), *results.coded_notes]
    provenance = results.provenance.model_copy(update={"nodes": {}})  # or the report would say that no row was pooled
    return results.model_copy(
        update={
            "tables": tables,
            "notes": [note.text for note in notes],
            "coded_notes": notes,
            "provenance": provenance,
        }
    )


def _caveats(best: Identifiability, x: Array) -> list[Note]:
    """What a reader must know before trusting the probes' accuracies."""
    text = "These rows were pooled on one machine, and judged as they came. A probe that fails does not make them safe."
    notes = [Note(code="pooled_rows", text=text)]
    if best.probe.endswith(INVERTED) and best.balanced_accuracy_low > best.chance:
        text = (
            f"{best.probe.removesuffix(INVERTED)} scores below chance, and that is a leak: the site that it finds "
            "least likely is often the right one. It arises when rows were harmonized by a fit to those same rows, "
            "which makes each site's rows point away from each other. The harmonizer blend avoids it."
        )
        notes.append(Note(code="below_chance", text=text))
    if copies := len(x) - len(np.unique(x, axis=0)):
        text = f"{copies} rows are copies of others. A probe can recognize them, which inflates its accuracy."
        notes.append(Note(code="copied_rows", text=text))
    return notes
