"""The HTML reports. Each is one file that loads nothing and runs no script."""

import base64
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedaudit.analyses.classifiers.labels import training_label
from fedaudit.analyses.controlled.compute import Controlled
from fedaudit.analyses.decoding.maps import BrainMap
from fedaudit.analyses.leakage.identification import identification
from fedaudit.analyses.permanova.significance import ALPHA, one_way
from fedaudit.config.harmonizers import NONE
from fedaudit.harmonizers.study import harmonizations
from fedaudit.report.figures import Figure
from fedaudit.report.manuscript import methods
from fedaudit.results import words
from fedaudit.results.labels import guarantee, privacy_label
from fedaudit.results.rows import TableRow
from fedaudit.results.rules import RULES
from fedaudit.results.schema import Results
from fedaudit.verdicts.findings import concerns
from fedaudit.verdicts.scorecard import comparisons
from fedaudit.verdicts.verdict import verdicts

_TEMPLATES = Environment(
    loader=PackageLoader("fedaudit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {f.__name__: f for f in (words.percent, words.decimal, words.p_text, words.size, words.state)}
_TEMPLATES.globals |= {"between": words.between, "guarantee": guarantee, "alpha": ALPHA, "rules": RULES}

_EVIDENCE = {
    "cohort": ("Cohort", "cohort"),
    "projections": ("Projections", "projections"),
    "variance": ("Variance explained", "permanova"),
    "classifiers": ("Classifiers", "classifiers"),
    "controlled": ("Controlled settings", "controlled"),
    "decoding": ("Decoding", "decoding"),
    "leakage": ("Leakage", "leakage"),
}
"""Each section's title, and the table without which it is left out."""
_SCORECARD = ("site_adjusted_r2", "site_strongest", "target_adjusted_r2", "target_lda", "target_within_sites", "age_r2")


def _kinds(base: type[TableRow]) -> dict[str, type[TableRow]]:
    own = {base.table: base} if "table" in vars(base) else {}
    return own | {table: kind for child in base.__subclasses__() for table, kind in _kinds(child).items()}


def render(template: str, results: Results, figures: Sequence[Figure], **more: Any) -> str:
    """Templates get rows by the name of their table, checked against its class: a node cannot trust its results."""
    kinds = _kinds(TableRow)
    return _TEMPLATES.get_template(template).render(
        results=results,
        study=results.study,
        rows=lambda table, **wanted: results.rows(kinds[table], **wanted) if results.tables.get(table) else [],
        figures=lambda section: [figure for figure in figures if figure.section == section],
        training=training_label(results),
        privacy=privacy_label(results.study),
        is_harmonized=len(harmonizations(results.study)) > 1,
        verdicts=verdicts(results),
        concerns=concerns(results),
        **more,
    )


def consortium_page(results: Results, figures: Sequence[Figure], maps: Sequence[BrainMap] = ()) -> str:
    scores = comparisons(results)
    return render(
        "consortium.html",
        results,
        figures,
        evidence={name: title for name, (title, table) in _EVIDENCE.items() if results.tables.get(table)},
        absent=[title.lower() for title, table in _EVIDENCE.values() if not results.tables.get(table)],
        comparisons=scores,
        columns=[column for column in _SCORECARD if any(getattr(row, column) is not None for row in scores)],
        identification=partial(identification, results),
        one_way=partial(one_way, results),
        largest_pair=partial(_largest_pair, results),
        maps={own.title: f"data:image/svg+xml;base64,{base64.b64encode(own.svg).decode()}" for own in maps},
        methods=methods(results),
    )


def _largest_pair(results: Results) -> list[Controlled]:
    """The controlled settings of the two sites whose settings hold the most test participants."""
    people: Counter[tuple[str, str]] = Counter()
    for row in results.rows(Controlled, harmonization=NONE):
        people[row.site_a, row.site_b] += row.n_test
    return [row for (a, b), _ in people.most_common(1) for row in results.rows(Controlled, site_a=a, site_b=b)]
