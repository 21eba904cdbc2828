"""The page that a data steward prints and signs. It names no participant, and does not have the approval code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

from fedaudit import __version__
from fedaudit.analyses.registry import chosen_analyses
from fedaudit.config.policy import Policy
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.dp.calibration import run_strength
from fedaudit.disclosure.dp.promise import promise
from fedaudit.disclosure.history import Difference
from fedaudit.disclosure.history.consortium import may_be_shown_alone
from fedaudit.disclosure.history.record import as_pending
from fedaudit.disclosure.ledger import Amount
from fedaudit.disclosure.plan import MIN_NODES
from fedaudit.disclosure.releases import latest_version
from fedaudit.disclosure.summary import described, summarize
from fedaudit.enrolment.approval import is_approved, page_fingerprint
from fedaudit.errors import InputError, listing
from fedaudit.files import replacing
from fedaudit.inputs.cohort import Cohort
from fedaudit.protocol.registry import EXCEPTIONS, Scoring
from fedaudit.report.templating import TEMPLATES
from fedaudit.site.check import smallest
from fedaudit.site.check.preview import budget_statements
from fedaudit.site.check.rehearsal import Rehearsal
from fedaudit.site.check.upper_bound import answers_to, bits_of_counts, entries_for

_FILE = "approval.html"

_ROOM_FOR_CHANGES = 620
"""The characters that the sheet has for what differs. The rest stands in the appendix."""


class Measured(NamedTuple):
    """AUCs of an attacker who holds a person's scan, on ADHD-200's ALFF. The threat model has how they came about."""

    took_part: float
    diagnosis: float
    diagnosis_of_others: float


MEASURED = {
    "a new site file": Measured(0.65, 0.67, 0.62),
    "no cap": Measured(0.80, 0.86, 0.58),
    "allow_wide": Measured(0.94, 0.95, 0.57),
}
_MEASURED_CAP = 0.05


@dataclass(frozen=True)
class Checked:
    """All that ``fedaudit check`` has found."""

    site: Site
    study: Study
    cohorts: Sequence[Cohort]
    rehearsal: Rehearsal
    changes: Sequence[str]
    """How the study differs from the one that was approved."""
    differences: Sequence[Difference]
    """From other runs, and not yet accepted."""


class _Line(NamedTuple):
    """One statistic in the appendix."""

    statistic: str
    whose: str
    amount: Amount
    description: str


def write_page(checked: Checked) -> Path:
    """Write the page into the site's output folder, and return its path."""
    site = checked.site
    study = checked.study
    differing = [*(difference.text for difference in checked.differences), *checked.changes]
    text = TEMPLATES.get_template("approval.html").render(
        site=site,
        study=study,
        policy=site.policy,
        sites=study.nodes[site.name].sites,
        n_participants=sum(len(cohort.ids) for cohort in checked.cohorts),
        analyses=list(chosen_analyses(study)),
        today=datetime.now(UTC),
        version=__version__,
        fingerprint=page_fingerprint(site, study, as_pending(checked.differences)),
        is_approved=is_approved(site, study),
        is_hidden=study.independent_nodes >= MIN_NODES,
        differing=differing,
        differing_on_sheet=_as_many_as_fit(differing),
        smallest_between_runs=min(filter(None, (each.smallest for each in checked.differences)), default=None),
        settings=[(key, value, Policy.definition(key)) for key, value in _settings(site.policy).items()],
        listing=listing,
        **(_of_private_study(checked) if study.dp else _of_exact_study(checked)),
    )
    path = site.out / _FILE
    try:
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _as_many_as_fit(sentences: Sequence[str]) -> list[str]:
    shown = []
    room = _ROOM_FOR_CHANGES
    for sentence in sentences:
        room -= max(len(sentence), 130)  # a short one takes a whole line too
        if room < 0:
            break
        shown.append(sentence)
    return shown


def _settings(policy: Policy) -> dict[str, str]:
    """Every key of the policy, with its value as a site file has it."""
    written = {}
    for key in Policy.model_fields:
        value = getattr(policy, key)
        if value is None:
            written[key] = "unset"
        elif isinstance(value, tuple):
            written[key] = ", ".join(value) or "none"
        else:
            written[key] = str(value).lower()
    return written


def _of_exact_study(checked: Checked) -> dict[str, Any]:
    """What the page says of a study in exact mode. All amounts come from the list of releases."""
    study = checked.study
    policy = checked.site.policy
    entries = entries_for(study, policy, checked.cohorts)
    kinds = {kind: Amount() for kind in ("pooled", "own", "predictions", "other")}
    by_statistic: dict[tuple[str, str], Amount] = {}
    for entry in entries:
        name = entry.statistic.name
        if isinstance(entry.query, Scoring):
            kind = "predictions"
        elif name in EXCEPTIONS:
            kind = "other"
        else:
            kind = "own" if entry.separately else "pooled"
        whose = "own" if entry.separately else "sum"
        answers = answers_to(entry, checked.cohorts)
        for amount in (kinds[kind], by_statistic.setdefault((name, whose), Amount())):
            amount.times += answers * entry.times
            amount.numbers += answers * entry.numbers
    lines = []
    for (name, whose), amount in sorted(by_statistic.items()):
        source = " It is computed from the rows." if name in EXCEPTIONS else ""
        lines.append(_Line(name, whose, amount, described(name) + source))
    return {
        "list_version": latest_version(),
        "kinds": kinds,
        "lines": lines,
        "bits": bits_of_counts(entries, study, checked.cohorts),
        "is_shown_alone": may_be_shown_alone(study, study.nodes[checked.site.name].sites),
        "min_cell": max(study.min_cell, policy.min_cell),
        "smallest_count": smallest.smallest_count(study, policy, checked.cohorts),
        "smallest_own": smallest.smallest_in_own_sum(study, policy, checked.cohorts),
        "smallest_pooled": smallest.smallest_in_pooled_sum(study, checked.cohorts),
        "measured": MEASURED[_nearest_measured_policy(policy)],
        "is_capped": _nearest_measured_policy(policy) == "a new site file",
    }


def _nearest_measured_policy(policy: Policy) -> str:
    """The strictest of the measured policies that is no stricter than this one."""
    if policy.allow_wide:
        return "allow_wide"
    if policy.column_cap and policy.column_cap <= _MEASURED_CAP:
        return "a new site file"
    return "no cap"


def _of_private_study(checked: Checked) -> dict[str, Any]:
    """What the page says of a study in ``dp`` mode. Its budget, and no list, is the most that can leave."""
    assert checked.study.dp
    summary = summarize(checked.rehearsal.ledger)
    lines = []
    for row in summary.released:
        whose = "sum" if row.masked else "own"
        lines.append(_Line(row.statistic, whose, Amount(times=row.times, numbers=row.numbers), row.description))
    return {
        "promise": promise(checked.study, checked.site.policy),
        "budget": budget_statements(checked.site, checked.study),
        "total": summary.total,
        "lines": lines,
        "highest_auc": NormalDist().cdf(run_strength(checked.study.dp) / math.sqrt(2)),
    }
