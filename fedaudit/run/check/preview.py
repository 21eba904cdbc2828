"""An inspection and a rehearsal, in words for the operator and the data steward."""

import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fedaudit.config.policy import Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.core.registry import STATISTICS
from fedaudit.data.cohort import Cohort
from fedaudit.errors import PolicyError
from fedaudit.privacy.dp.budget import BUDGET_FILE, Account
from fedaudit.privacy.ledger import Entry
from fedaudit.run.check.rehearsal import Rehearsal, at_true_widths

_CLASSES = (
    "pooled: masked, and seen only in a sum over the consortium. site: can be attributed to this site. "
    "counts: numbers of people. Fewest: the smallest group of one site's participants here that it is computed from. "
    "In a pooled sum, that group is hidden among the other sites' people."
)
_PRIVATE = (
    "private: this site's own, unmasked, with noise, and charged to its budget. The guarantee holds for any "
    "number of people, so min_cell does not apply. "
    "This is a rehearsal with generated stand-ins for the other sites, and it spent nothing."
)
_CAVEAT = (
    "This is a rehearsal on this machine, with this site's data and policy, and large generated stand-ins for the "
    "other sites. Their real counts and policies can change it: more may be withheld, a pooled sum may count as "
    "site, and iterations repeat more or less often. Counts for the consortium below include the stand-ins."
)


@dataclass(frozen=True, order=True)
class Kind:
    """Releases that differ only in their rows or their arguments."""

    statistic: str
    release: str
    features: str
    shapes: tuple[tuple[str, tuple[int, ...]], ...]


def kinds_of(ledger: Sequence[Entry], true_widths: Mapping[int, int]) -> dict[Kind, list[int]]:
    """For each kind, the smallest group behind each of its releases."""
    kinds = defaultdict(list)
    for disclosure in (disclosure for entry in ledger for disclosure in entry.disclosures):
        features = ", ".join(dict.fromkeys(view.split(" > ")[0] for view in disclosure.views))
        shapes = tuple((name, tuple(true_widths.get(n, n) for n in own)) for name, own in disclosure.shapes.items())
        kind = Kind(disclosure.statistic, disclosure.release.value, features, shapes)
        kinds[kind].append(min(filter(None, disclosure.people.values()), default=0))
    return dict(sorted(kinds.items()))


def _wrapped(text: str, indent: str = "  ") -> str:
    return textwrap.fill(
        text, 110, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def bullet(text: str) -> str:
    return "  -" + _wrapped(text, "    ")[3:]


def describe_cohorts(study: Study, cohorts: Sequence[Cohort]) -> Iterator[str]:
    """The data as they were read, so that a wrong column or code shows."""
    for cohort in cohorts:
        parts = ", ".join(f"{n} {part}" for part, n in Counter(cohort.parts.tolist()).most_common())
        yield f"  {cohort.site}: {len(cohort.ids)} participants ({parts or 'none'}), and {cohort.left_out} left out"
        for name, values in cohort.variables.items() if cohort.ids else ():
            counts = ", ".join(f"{(values == level).sum()} {level}" for level in study.levels(name))
            yield f"    {name}: {counts or f'{values.min():g} to {values.max():g}'}"
    yield "  Columns: " + ", ".join(f"{name} {len(cohorts[0].features[name].columns):,}" for name in study.features)


def describe_releases(rehearsal: Rehearsal) -> Iterator[str]:
    is_private = bool(rehearsal.results.study.dp)
    counts = "Then head counts: by part of the split, by level of each categorical variable, and of those left out."
    yield _wrapped(
        "First a hello, with the study, this site's policy and each feature set's width and fingerprint. "
        f"{'No head count leaves without noise.' if is_private else counts} Then:"
    )
    kinds, previous = kinds_of(rehearsal.ledger, rehearsal.true_widths), None
    width = max((len(kind.features) for kind in kinds), default=0)
    for kind, groups in kinds.items():
        if kind.statistic != previous:
            yield f"\n  {(previous := kind.statistic)}"
            yield _wrapped(" ".join(STATISTICS[kind.statistic].description.split()), "    ")
        shapes = ", ".join(f"{name} {' × '.join(map(str, shape)) or 1}" for name, shape in kind.shapes)
        fewest = "" if is_private else f"fewest {min(groups):<4} "
        yield f"      {kind.release:6}  {kind.features:{width}}  {fewest}{len(groups):>3} × [{shapes}]"
    values = sum(len(groups) * math.prod(shape) for kind, groups in kinds.items() for _, shape in kind.shapes)
    yield f"\n  In all: {values:,} numbers, in {rehearsal.results.rounds} rounds."
    if any(n in rehearsal.true_widths.values() for kind in kinds for _, shape in kind.shapes for n in shape):
        yield "  Wide feature sets were rehearsed on their first 2,000 or so columns. The shapes are the real ones."
    yield from map(_wrapped, [_PRIVATE] if is_private else [_CLASSES, _CAVEAT])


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
    found += [
        f"Without allow_wide, {name} is analysed only if every part of the split has over {width:,} people in the "
        f"whole consortium. This node has {n} in the part {part}."
        for name in study.features
        if not (policy.allow_wide or study.dp) and (width := len(cohorts[0].features[name].columns)) >= n
    ]
    yield from map(bullet, found or ["Nothing." if study.dp else "Nothing, if the other sites are large enough."])
