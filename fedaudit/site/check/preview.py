"""An inspection and a rehearsal, in words for the operator and the data steward."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from fedaudit.config.policy import Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.budget import BUDGET_FILE, Account
from fedaudit.disclosure.summary import summarize
from fedaudit.errors import PolicyError
from fedaudit.inputs.cohort import Cohort
from fedaudit.site.check.rehearsal import Rehearsal, at_true_widths

_PRIVATE = (
    "private: this site's own, unmasked, with noise, and charged to its budget. The guarantee holds for any "
    "number of people, so min_cell does not apply. "
    "This is a rehearsal with generated stand-ins for the other sites, and it spent nothing."
)


def wrapped(text: str, indent: str = "  ") -> str:
    return textwrap.fill(
        text, 110, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def bullet(text: str) -> str:
    return "  -" + wrapped(text, "    ")[3:]


def describe_cohorts(study: Study, cohorts: Sequence[Cohort]) -> Iterator[str]:
    """The data as they were read, so that a wrong column or code shows."""
    for cohort in cohorts:
        parts = ", ".join(f"{n} {part}" for part, n in Counter(cohort.parts.tolist()).most_common())
        yield f"  {cohort.site}: {len(cohort.ids)} participants ({parts or 'none'}), and {cohort.left_out} left out"
        for name, values in cohort.variables.items() if cohort.ids else ():
            counts = ", ".join(f"{(values == level).sum()} {level}" for level in study.levels(name))
            yield f"    {name}: {counts or f'{values.min():g} to {values.max():g}'}"
    yield "  Columns: " + ", ".join(f"{name} {len(cohorts[0].features[name].columns):,}" for name in study.features)


def describe_private_releases(rehearsal: Rehearsal) -> Iterator[str]:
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
    yield wrapped(_PRIVATE)


def describe_budget(site: Site, study: Study) -> Iterator[str]:
    """The real budget, which is read and not charged."""
    if not study.dp:
        return
    try:
        account = Account(site.state / BUDGET_FILE, study, site.policy.dp, "no interrupted run has these data")
        yield bullet(f"{account.statement()} What is left covers this study.")
    except PolicyError as refusal:
        yield bullet(f"{refusal} The node would not start, unless to go on with an interrupted run of this study.")
    if not site.policy.dp:
        yield bullet("The site file has no [policy.dp], so the limit is the study's own, and exact studies are served.")


def describe_absences(rehearsal: Rehearsal, study: Study, policy: Policy, cohorts: Sequence[Cohort]) -> Iterator[str]:
    """What these sites would sit out, and what would not be computed at all."""
    named = re.compile("|".join(rf"(?<!\w){re.escape(cohort.site)}(?!\w)" for cohort in cohorts))
    found = [note for note in rehearsal.results.notes if named.search(note) or note.startswith("Not computed")]
    found = [at_true_widths(note, rehearsal.true_widths) for note in found]
    sizes = Counter(part for cohort in cohorts for part in cohort.parts.tolist())
    part, n = sizes.most_common()[-1]
    for name in study.features if not (policy.allow_wide or study.dp) else ():
        width = len(cohorts[0].features[name].columns)
        here = f"in the whole consortium. This node has {n} in the part {part}."
        if policy.column_cap and width > policy.column_cap * n:
            found.append(
                f"By max_columns_per_person, {name} is audited in a projection, and gets no harmonized files, unless "
                f"every part of the split has {math.ceil(width / policy.column_cap):,} people {here}"
            )
        elif width >= n:
            found.append(
                f"Without allow_wide, {name} is analysed only if every part of the split has over {width:,} people "
                f"{here}"
            )
    yield from map(bullet, found or ["Nothing." if study.dp else "Nothing, if the other sites are large enough."])
