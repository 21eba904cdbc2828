"""An inspection and a rehearsal, in words for the operator and the data steward."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from fedaudit.config.policy import Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.budget import BUDGET_FILE, Account
from fedaudit.disclosure.dp.promise import promise
from fedaudit.disclosure.summary import summarize
from fedaudit.errors import PolicyError
from fedaudit.inputs.cohort import Cohort
from fedaudit.results.notes import NOT_COMPUTED
from fedaudit.site.check.layout import bullet, wrapped
from fedaudit.site.check.rehearsal import Rehearsal

_PRIVATE = (
    "private: with noise, and charged to this site's budget. It is the site's own, unless the study shares its noise "
    "in masked sums. The guarantee holds for any number of people, so min_cell does not apply. "
    "This is a rehearsal with generated stand-ins for the other sites, and it spent nothing."
)


def describe_cohorts(study: Study, cohorts: Sequence[Cohort]) -> Iterator[str]:
    """The data as they were read, so that a wrong column or code shows."""
    for cohort in cohorts:
        part_sizes = Counter(cohort.parts.tolist()).most_common()
        parts = ", ".join(f"{n} {part}" for part, n in part_sizes) or "none"
        yield f"  {cohort.site}: {len(cohort.ids)} participants ({parts}), and {cohort.left_out} left out"
        if study.groups:
            yield f"    One row of each group by {study.groups}. {len(cohort.others.ids)} more are only harmonized."
        if not cohort.ids:
            continue
        for name, values in cohort.variables.items():
            if levels := study.levels(name):
                yield f"    {name}: " + ", ".join(f"{(values == level).sum()} {level}" for level in levels)
            else:
                yield f"    {name}: {values.min():g} to {values.max():g}"
    yield "  Columns: " + ", ".join(f"{name} {len(cohorts[0].features[name].columns):,}" for name in study.features)


def describe_private_releases(rehearsal: Rehearsal, study: Study, policy: Policy) -> Iterator[str]:
    """What left this node in the rehearsal of a ``dp`` study."""
    yield wrapped(
        "First a hello, with the study, this site's policy and each feature set's width and fingerprint. "
        "No head count leaves without noise. Then:"
    )
    summary = summarize(rehearsal.ledger)
    for row in summary.released:
        yield f"\n  {row.statistic}"
        yield wrapped(row.description, "    ")
        yield f"      {row.release}: {row.times} times, {row.numbers:,} numbers"
    yield f"\n  In all: {summary.total.numbers:,} numbers, in {rehearsal.results.rounds} rounds."
    yield wrapped(" ".join([_PRIVATE, *promise(study, policy)]))


def budget_statements(site: Site, study: Study) -> list[str]:
    """The real budget of a ``dp`` study, which is read and not charged."""
    try:
        account = Account(site.state / BUDGET_FILE, study, site.policy, "no interrupted run has these data")
        statements = [f"{account.statement()} What is left covers this study."]
    except PolicyError as refusal:
        statements = [f"{refusal} The node would not start, unless to go on with an interrupted run of this study."]
    if not site.policy.dp:
        statements.append("Without [policy.dp], the limit is the study's own, and exact studies are served too.")
    return statements


def describe_absences(rehearsal: Rehearsal, study: Study, policy: Policy, cohorts: Sequence[Cohort]) -> Iterator[str]:
    """What these sites would sit out, and what would not be computed at all."""
    sites = {cohort.site for cohort in cohorts}
    found = []
    for note in rehearsal.results.coded_notes:
        if note.code == NOT_COMPUTED or sites.intersection(note.sites):
            found.append(note.text)
    if found:
        found += rehearsal.caveats  # the notes give the widths of the rehearsal
    if not (policy.allow_wide or study.dp):
        found += _conditions_on_size(study, policy, cohorts)
    if not found:
        found = ["Nothing." if study.dp else "Nothing, if the other sites are large enough."]
    yield from map(bullet, found)


def _conditions_on_size(study: Study, policy: Policy, cohorts: Sequence[Cohort]) -> Iterator[str]:
    """How many people the consortium needs for each feature set that is too wide for this node's people alone."""
    part_sizes: Counter[str] = Counter()
    for cohort in cohorts:
        part_sizes.update(cohort.parts.tolist())
    smallest_part, n = part_sizes.most_common()[-1]
    here = f"in the whole consortium. This node has {n} in the part {smallest_part}."
    for name in study.features:
        width = len(cohorts[0].features[name].columns)
        if policy.column_cap and width > policy.column_cap * n:
            yield (
                f"By max_columns_per_person, {name} is audited in a projection, and gets no harmonized files, unless "
                f"every part of the split has {math.ceil(width / policy.column_cap):,} people {here}"
            )
        elif width >= n:
            yield (
                f"Without allow_wide, {name} is analysed only if every part of the split has over {width:,} people "
                f"{here}"
            )
