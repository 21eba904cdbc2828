"""What the health check of the features means for a verdict."""

from typing import NamedTuple

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.health import findings as health_findings
from fedaudit.analyses.permanova.health.tables import Form, Health, PermanovaOfForm
from fedaudit.analyses.permanova.significance import in_form, is_significant, lies_above, one_way
from fedaudit.config.study import SITE
from fedaudit.results.findings import Finding
from fedaudit.results.schema import Results, first_row
from fedaudit.verdicts.details import share_in_words


class Doubt(NamedTuple):
    """Why the PERMANOVA of the raw features does not settle the question, and what to do."""

    headline: str
    advice: str


_DROP_THEM = "A model can learn which sites lack them. Drop what is missing at every site, and run the audit again."
_CAUSED_BY_MISSING = Doubt("Missing regions or columns cause the difference that was found between sites.", _DROP_THEM)
_MISSING = Doubt("No verdict: the answer may depend on regions or columns that some sites lack.", _DROP_THEM)
_UNITS = Doubt(
    "No verdict: the answer depends on the scale of the columns.",
    "This does not clear them. Keep site in your models, and audit measures with different units as separate sets.",
)
_HIDDEN_BY_UNITS = Doubt(
    "The sites differ once the columns are standardized, though not in the raw features.", _UNITS.advice
)
_FEW_PEOPLE = Doubt(
    "No verdict: a few people hold most of the variance, and could hide a site effect.",
    "This does not clear them. Correct or exclude those people's scans, and run the audit again.",
)
_READ_THE_CLIPPED_FORM = (
    "Keep site in your models. Each site's report names its extreme people: correct or exclude their scans, and run "
    "the audit again."
)
_HIDDEN_BY_PEOPLE = Doubt(
    "The sites differ once a few extreme people are clipped, though not in the raw features.", _READ_THE_CLIPPED_FORM
)
_CAUSED_BY_PEOPLE = Doubt(
    "No verdict: the difference between the sites is gone once a few extreme people are clipped.",
    _READ_THE_CLIPPED_FORM,
)
_DECIDED_BY_PEOPLE = Doubt("No verdict: the answer depends on a few extreme people.", _READ_THE_CLIPPED_FORM)

_NOTICEABLE_CLIPPING = 0.05
"""If clipping takes away less of the variance, the clipped form can differ from the raw one only by its method."""
_GONE = 0.05
"""A p-value of the clipped form. It is well over the raw form's threshold, so that two close calls do not conflict."""


class _Answer(NamedTuple):
    """What one form of the features says."""

    sites_differ: bool
    target_outweighs_site: bool


def health_of(results: Results, features: str) -> Health | None:
    return first_row(results, Health, features=features)


def doubt_about(results: Results, features: str, *, is_all_clear: bool) -> Doubt | None:
    """Why the outcome of the raw features cannot stand, if the health check contradicts it or leaves it no ground."""
    health = health_of(results, features)
    site = one_way(results, features, SITE)
    if health is None or site is None:
        return None
    raw = _answer(site, one_way(results, features, results.study.any_target))
    shared = _answer_of_form(results, features, is_standardized=False)
    standardized = _answer_of_form(results, features, is_standardized=True)

    if health.missing_columns and shared != raw:
        is_gone = all(answer and not answer.sites_differ for answer in (shared, standardized))
        return _CAUSED_BY_MISSING if is_gone and not health.unlisted_columns else _MISSING
    if standardized and standardized.sites_differ and not raw.sites_differ:
        return _HIDDEN_BY_UNITS
    if health.dominant_columns and standardized and standardized != raw:
        return _UNITS
    if health.dominant_columns and standardized is None and not raw.sites_differ:
        return _UNITS
    if doubt := _doubt_from_clipping(results, health, raw):
        return doubt
    if health.rests_on_few_people and is_all_clear:
        return _FEW_PEOPLE
    return None


def _doubt_from_clipping(results: Results, health: Health, raw: _Answer) -> Doubt | None:
    if health.clipped_share is None or health.clipped_share < _NOTICEABLE_CLIPPING:
        return None
    site = in_form(results, health.features, Form.CLIPPED, SITE)
    if site is None:
        return _DECIDED_BY_PEOPLE  # they lie too far out for clipping to give an answer
    if not raw.sites_differ:
        return _HIDDEN_BY_PEOPLE if is_significant(site) else None
    if site.p_value > _GONE:
        return _CAUSED_BY_PEOPLE
    if not health.rests_on_few_people:
        return None
    if not is_significant(site):
        return _DECIDED_BY_PEOPLE
    target = in_form(results, health.features, Form.CLIPPED, results.study.any_target)
    if target is None:
        return None
    is_reversed = lies_above(site, target) if raw.target_outweighs_site else lies_above(target, site)
    return _DECIDED_BY_PEOPLE if is_reversed else None


def caveat(results: Results, features: str, findings: list[Finding], doubt: Doubt | None) -> str | None:
    """What the health check found, what the other forms then say, and what it could not check."""
    if one_way(results, features, SITE) is None:
        return None
    if results.study.dp:
        return "In dp mode, the features are not checked for mixed units or missing columns."
    health = health_of(results, features)
    if health is None:
        return "The features were not checked for mixed units, missing columns or extreme people."

    rules = [rule.name for rule in health_findings.RULES]
    sentences = [finding.statement for finding in findings if finding.rule in rules]
    for site in results.rows(PermanovaOfForm, features=features, term=SITE):
        if _is_worth_telling(site.form, health, doubt):
            sentences.append(_in_words(site, in_form(results, features, site.form, results.study.any_target)))
    if health.not_checked:
        sentences.append(health.not_checked)
    return " ".join(sentences) or None


def _is_worth_telling(form: Form, health: Health, doubt: Doubt | None) -> bool:
    """A form is told where it answers what the check found."""
    is_about_people = doubt in (_HIDDEN_BY_PEOPLE, _CAUSED_BY_PEOPLE, _DECIDED_BY_PEOPLE, _FEW_PEOPLE)
    if form is Form.RAW:
        return False
    if form is Form.CLIPPED:
        return is_about_people or health.rests_on_few_people
    if form.is_standardized:
        return bool(health.dominant_columns) or (doubt is not None and not is_about_people)
    return True


def _answer(site: Permanova | PermanovaOfForm, target: Permanova | PermanovaOfForm | None) -> _Answer:
    if not is_significant(site):
        return _Answer(sites_differ=False, target_outweighs_site=False)
    return _Answer(True, target is not None and target.adjusted_r2 >= site.adjusted_r2)


def _answer_of_form(results: Results, features: str, *, is_standardized: bool) -> _Answer | None:
    """Of the form with other weights on the columns. A run has at most one standardized and one other."""
    for site in results.rows(PermanovaOfForm, features=features, term=SITE):
        if site.form not in (Form.RAW, Form.CLIPPED) and site.form.is_standardized == is_standardized:
            return _answer(site, in_form(results, features, site.form, results.study.any_target))
    return None


def _in_words(site: PermanovaOfForm, target: PermanovaOfForm | None) -> str:
    sentence = f"{site.form.words}, site explains {share_in_words(site)}"
    if target:
        term = f"{target.term} within sites" if target.adjusted_for == SITE else target.term
        sentence += f", and {term} {share_in_words(target)}"
    return f"{sentence}."
