"""The list of releases as one site can know it beforehand: the most that any consortium could lead to."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Allowed, Scope, latest_version, list_of_releases
from fedaudit.disclosure.summary import described
from fedaudit.inputs.cohort import Cohort
from fedaudit.protocol.registry import EXCEPTIONS, Release, Scoring
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import Step, View
from fedaudit.site.check.preview import wrapped
from fedaudit.stats.krylov import NARROW

_HANDSHAKE = (
    "First a hello, with the study, this site's policy and each feature set's width and fingerprint. Then head counts: "
    "by part of the split, by level of each categorical variable, and of those left out. Then at most:"
)
_LEGEND = (
    "sum: a share of a sum over the consortium, masked unless there are too few nodes. own: one for each of this "
    "node's sites, which can be attributed to it. The node refuses whatever is not on this list, or beyond its count. "
    "The policies and head counts of all sites can only withhold entries, or make them narrower."
)


def upper_bound(study: Study, policy: Policy, widths: Mapping[str, int], sites: Sequence[str]) -> list[Allowed]:
    """Another site may leave ``allow_wide`` off, or cap the columns so that wide features become narrow ones."""
    narrow = {name: min(width, NARROW) if name in study.features else width for name, width in widths.items()}
    scopes = [
        Scope(study, own, wide) for own, wide in product((widths, narrow), dict.fromkeys([False, policy.allow_wide]))
    ]
    entries = list_of_releases(scopes, policy.analyses, latest_version()).values()
    return [entry for entry in entries if _may_be_asked(entry, study, policy, sites)]


def _may_be_asked(entry: Allowed, study: Study, policy: Policy, sites: Sequence[str]) -> bool:
    if entry.sites and not set(entry.sites) & set(sites):
        return False
    if entry.separately and entry.statistic.release is Release.SITE and not policy.allow_site_releases:
        return False
    features = {view.features for view in entry.query.views()} & set(study.features)
    return policy.features is None or features <= set(policy.features)


def describe_list(study: Study, policy: Policy, cohorts: Sequence[Cohort], *, each: bool) -> Iterator[str]:
    widths = {name: len(features.columns) for name, features in cohorts[0].features.items()}
    entries = upper_bound(study, policy, widths, [cohort.site for cohort in cohorts])
    yield wrapped(_HANDSHAKE)
    for is_exception, title in ((False, "Means and covariances"), (True, "Counts and single numbers, from the rows")):
        yield f"\n  {title}"
        for name in sorted({entry.statistic.name for entry in entries}):
            if (name in EXCEPTIONS) == is_exception:
                yield f"\n    {name}"
                yield wrapped(described(name), "      ")
                yield from _lines([entry for entry in entries if entry.statistic.name == name], each)
    numbers = sum(_answers(entry, cohorts) * entry.numbers for entry in entries)
    yield f"\n  In all, version {latest_version()} of the list has at most {numbers:,} numbers."
    if bits := _bits_of_counts(entries, study, cohorts):
        yield wrapped(
            f"The counts of predictions hold at most {bits:,} bits about this node's test participants. A coordinator "
            "that breaks the protocol can aim them at any of those, and learn their label and coarse features."
        )
    if policy.column_cap:
        yield wrapped(
            f"Shapes are those of all columns. By max_columns_per_person, no feature set has more than "
            f"{policy.column_cap:g} columns for each person in the consortium's smallest part of the split."
        )
    runs = f"at most {policy.max_runs} times" if policy.max_runs else "each time that its operator starts the node"
    yield wrapped(f"{_LEGEND} The study can be run {runs}.")


def _lines(entries: Sequence[Allowed], each: bool) -> Iterator[str]:
    times: dict[str, int] = defaultdict(int)
    for entry in entries:
        shapes = ", ".join(f"{name} {' × '.join(map(str, shape)) or 1}" for name, shape in entry.shapes.items())
        views = entry.query.views()
        about = ", ".join(dict.fromkeys(view.features for view in views)) or "no features"
        if each:
            about = " and ".join([*map(_recipe, views), *entry.query.covariates]) or about
            about += f"; rows: {entry.query.rows.name}"
            about += f"; for {entry.query.purpose}" if isinstance(entry.query, Scoring) else ""
        times[f"{'own' if entry.separately else 'sum'}  [{shapes}]  {about}"] += entry.times
    return (f"        {count:>3} × {line}" for line, count in times.items())


def _recipe(view: View) -> str:
    def named(step: Step) -> str:
        rows = getattr(step, "rows", None)
        return f"{type(step).__name__}({rows.name})" if isinstance(rows, Selection) else type(step).__name__

    return " > ".join([view.features, *map(named, view.steps())])


def _answers(entry: Allowed, cohorts: Sequence[Cohort]) -> int:
    return len(cohorts) if entry.separately else 1


def _bits_of_counts(entries: Sequence[Allowed], study: Study, cohorts: Sequence[Cohort]) -> int:
    """A count of n people has n + 1 possible values, and a float has 64 bits."""
    bits = 0.0
    for entry in entries:
        if isinstance(entry.query, Scoring):
            people = [int(entry.query.rows.mask(cohort, study).sum()) for cohort in cohorts]
            for n in people if entry.separately else [sum(people)]:
                bits += entry.numbers * (math.log2(n + 1) if entry.statistic.release is Release.COUNTS else 64)
    return math.ceil(bits)
