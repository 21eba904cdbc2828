"""The HTML reports. Each is one file that loads nothing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedaudit.analyses.harmonization.study import harmonizations
from fedaudit.analyses.projections import Ellipse
from fedaudit.core.registry import STATISTICS
from fedaudit.core.wire import size_of
from fedaudit.privacy.ledger import Disclosure, Entry
from fedaudit.report.comparison import comparisons
from fedaudit.report.figures import ellipses
from fedaudit.report.results import Results
from fedaudit.report.verdict import ALPHA, p_text, percent, verdicts

_TEMPLATES = Environment(
    loader=PackageLoader("fedaudit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"percent": percent, "p_text": p_text, "median": median}


def consortium_page(results: Results) -> str:
    return _TEMPLATES.get_template("consortium.html").render(
        results=results,
        verdicts=verdicts(results),
        tables=defaultdict(list, results.tables),
        comparisons=comparisons(results),
        spaces=[
            {"features": f, "harmonization": h} for f in results.study.features for h in harmonizations(results.study)
        ],
        pictures=_pictures(results),
        alpha=ALPHA,
    )


def _pictures(results: Results) -> dict[tuple[str, str], str]:
    rows = defaultdict(list)
    for row in results.rows(Ellipse):
        rows[row.features, row.by].append(row)
    return {key: ellipses(own) for key, own in rows.items()}


@dataclass(frozen=True)
class _Released:
    statistic: str
    release: str
    description: str
    times: int
    values: int
    fewest: int
    masked: bool


def site_page(node: str, results: Results, notes: Sequence[str], ledger: Sequence[Entry]) -> str:
    groups: dict[tuple[str, str], list[Disclosure]] = defaultdict(list)
    for disclosure in (disclosure for entry in ledger for disclosure in entry.disclosures):
        groups[disclosure.statistic, disclosure.release].append(disclosure)
    released = [
        _Released(
            statistic=name,
            release=release,
            description=STATISTICS[name].description,
            times=len(group),
            values=sum(size_of(disclosure.shapes) for disclosure in group),
            fewest=min(sum(disclosure.people.values()) for disclosure in group),
            masked=all(disclosure.masked_with for disclosure in group),
        )
        for (name, release), group in sorted(groups.items())
    ]
    return _TEMPLATES.get_template("site.html").render(
        node=node, results=results, verdicts=verdicts(results), notes=notes, released=released
    )
