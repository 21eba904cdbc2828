"""The list of releases as one site can know it beforehand: the most that any consortium could lead to."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from fedaudit.config.policy import Policy
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Allowed, Scope, latest_version, list_of_releases
from fedaudit.disclosure.rules import is_held_to_site_limits
from fedaudit.disclosure.summary import described
from fedaudit.inputs.cohort import Cohort
from fedaudit.protocol.registry import EXCEPTIONS, WEIGHTED_COUNTS, Release, Scoring
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import Step, View
from fedaudit.site.check.layout import wrapped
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
    """Every entry that a node's list of releases could have, whatever the other sites are like.

    Parameters
    ----------
    study, policy
        The study, and this node's policy.
    widths
        The number of columns of each feature set.
    sites
        The sites that this node hosts.
    """
    # Another site may cap the columns, so that wide feature sets become narrow, leave allow_wide off, or be strict.
    narrowed = {name: min(width, NARROW) if name in study.features else width for name, width in widths.items()}
    may_be_wide = [False, True] if policy.allow_wide else [False]
    may_be_strict = [True] if policy.allow_dominant is False else [False, True]
    scopes = []
    for possible_widths, allow_wide, is_strict in product((widths, narrowed), may_be_wide, may_be_strict):
        scopes.append(Scope(study, possible_widths, allow_wide, is_strict=is_strict))
    entries = list_of_releases(scopes, policy.analyses, latest_version()).values()
    return [entry for entry in entries if _may_be_asked(entry, study, policy, sites)]


def entries_for(study: Study, policy: Policy, cohorts: Sequence[Cohort]) -> list[Allowed]:
    """The upper bound for a node that has these cohorts."""
    widths = {name: len(features.columns) for name, features in cohorts[0].features.items()}
    return upper_bound(study, policy, widths, [cohort.site for cohort in cohorts])


def _may_be_asked(entry: Allowed, study: Study, policy: Policy, sites: Sequence[str]) -> bool:
    """Whether the entry concerns these sites, and their policy allows it."""
    if entry.sites and not set(entry.sites) & set(sites):
        return False
    if entry.separately and is_held_to_site_limits(entry.statistic) and not policy.allow_site_releases:
        return False
    features = {view.features for view in entry.query.views()} & set(study.features)
    return policy.features is None or features <= set(policy.features)


def describe_list(study: Study, policy: Policy, cohorts: Sequence[Cohort], *, each: bool) -> Iterator[str]:
    """The upper bound in words, by statistic. With ``each``, entries that differ in their rows or steps stay apart."""
    entries = entries_for(study, policy, cohorts)
    yield wrapped(_HANDSHAKE)
    yield "\n  Means and covariances"
    yield from _by_statistic([entry for entry in entries if entry.statistic.name not in EXCEPTIONS], each)
    yield "\n  Counts and single numbers, from the rows"
    yield from _by_statistic([entry for entry in entries if entry.statistic.name in EXCEPTIONS], each)

    numbers = sum(answers_to(entry, cohorts) * entry.numbers for entry in entries)
    yield f"\n  In all, version {latest_version()} of the list has at most {numbers:,} numbers."
    if bits := bits_of_counts(entries, study, cohorts):
        yield wrapped(
            f"The counts of predictions hold at most {bits:,} bits about this node's participants. A coordinator "
            "that breaks the protocol can aim them at any of those, and learn their label and coarse features."
        )
    if policy.column_cap:
        yield wrapped(
            f"Shapes are those of all columns. By max_columns_per_person, no feature set has more than "
            f"{policy.column_cap:g} columns for each person in the consortium's smallest part of the split."
        )
    runs = f"at most {policy.max_runs} times" if policy.max_runs else "each time that its operator starts the node"
    yield wrapped(f"{_LEGEND} The study can be run {runs}.")


def _by_statistic(entries: Sequence[Allowed], each: bool) -> Iterator[str]:
    """Each statistic's name and meaning, and then its entries. Those that read alike share a line."""
    for name in sorted({entry.statistic.name for entry in entries}):
        yield f"\n    {name}"
        yield wrapped(described(name), "      ")
        times: Counter[str] = Counter()
        for entry in entries:
            if entry.statistic.name == name:
                times[_line(entry, each)] += entry.times
        for line, count in times.items():
            yield f"        {count:>3} × {line}"


def _line(entry: Allowed, each: bool) -> str:
    """An entry as in ``sum  [n 1, total 12]  fnc``: whose it is, the shapes of its fields, and what it is about."""
    whose = "own" if entry.separately else "sum"
    shapes = []
    for field, shape in entry.shapes.items():
        size = " × ".join(map(str, shape)) or "1"
        shapes.append(f"{field} {size}")

    query = entry.query
    if each:
        about = " and ".join([*map(_recipe, query.views()), *query.covariates]) or "no features"
        about += f"; rows: {query.rows.name}"
        if isinstance(query, Scoring):
            about += f"; for {query.purpose}"
    else:
        about = ", ".join(dict.fromkeys(view.features for view in query.views())) or "no features"
    return f"{whose}  [{', '.join(shapes)}]  {about}"


def _recipe(view: View) -> str:
    """A view as its feature set, and the steps that are applied to it in turn."""

    def named(step: Step) -> str:
        rows = getattr(step, "rows", None)
        return f"{type(step).__name__}({rows.name})" if isinstance(rows, Selection) else type(step).__name__

    return " > ".join([view.features, *map(named, view.steps())])


def answers_to(entry: Allowed, cohorts: Sequence[Cohort]) -> int:
    """A node answers once for each of its sites, or once with its share of a sum."""
    return len(cohorts) if entry.separately else 1


def bits_of_counts(entries: Sequence[Allowed], study: Study, cohorts: Sequence[Cohort]) -> int:
    """The most information that the scores of predictions can hold about this node's participants."""
    bits = 0.0
    for entry in entries:
        if not isinstance(entry.query, Scoring):
            continue
        at_each_site = [int(entry.query.rows.mask(cohort, study).sum()) for cohort in cohorts]
        is_weighted = entry.statistic.name in WEIGHTED_COUNTS
        is_count = is_weighted or entry.statistic.release is Release.COUNTS
        behind_each_answer = at_each_site if entry.separately or is_weighted else [sum(at_each_site)]
        for n in behind_each_answer:
            # A count of n people has n + 1 possible values, and a float has 64 bits.
            bits_a_number = math.log2(n + 1) if is_count else 64
            bits += entry.numbers * bits_a_number
    return math.ceil(bits)
