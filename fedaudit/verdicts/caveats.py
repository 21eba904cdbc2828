"""What the health check of the features means for a verdict."""

from typing import NamedTuple

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.health import findings as health_findings
from fedaudit.analyses.permanova.health.tables import Form, Health, PermanovaOfForm
from fedaudit.analyses.permanova.significance import is_significant, one_way
from fedaudit.config.study import SITE
from fedaudit.results.findings import Finding
from fedaudit.results.schema import Results
from fedaudit.results.words import p_text, percent


class Doubt(NamedTuple):
    """Why the PERMANOVA of the raw features does not settle the question, and what to do."""

    headline: str
    advice: str


_DROP_THEM = "Do not pool these features as they are. Drop what is missing at every site, and run the audit again."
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


class _Answer(NamedTuple):
    """What one form of the features says."""

    sites_differ: bool
    target_outweighs_site: bool


def health_of(results: Results, features: str) -> Health | None:
    return next(iter(results.rows(Health, features=features)), None)


def doubt_about(results: Results, features: str, *, is_all_clear: bool) -> Doubt | None:
    """Why the outcome of the raw features cannot stand, if the health check contradicts it or leaves it no ground."""
    health = health_of(results, features)
    site = one_way(results, features, SITE)
    if health is None or site is None:
        return None
    raw = _answer(site, one_way(results, features, results.study.target))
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
    if health.rests_on_few_people and is_all_clear:
        return _FEW_PEOPLE
    return None


def caveats(results: Results, features: str, findings: list[Finding], *, is_in_doubt: bool) -> list[str]:
    """What the health check found, what the other forms then say, and what it could not check."""
    if one_way(results, features, SITE) is None:
        return []
    if results.study.dp:
        return ["In dp mode, the features are not checked for mixed units or missing columns."]
    health = health_of(results, features)
    if health is None:
        return ["The features were not checked for mixed units, missing columns or extreme people."]

    rules = [rule.name for rule in health_findings.RULES]
    sentences = [finding.statement for finding in findings if finding.rule in rules]
    for site in results.rows(PermanovaOfForm, features=features, term=SITE):
        if is_in_doubt or health.dominant_columns or not site.form.is_standardized:
            sentences.append(_in_words(site, _target_in(results, features, site.form)))
    if health.not_checked:
        sentences.append(health.not_checked)
    return sentences


def _answer(site: Permanova | PermanovaOfForm, target: Permanova | PermanovaOfForm | None) -> _Answer:
    if not is_significant(site):
        return _Answer(sites_differ=False, target_outweighs_site=False)
    return _Answer(True, target is not None and target.adjusted_r2 >= site.adjusted_r2)


def _answer_of_form(results: Results, features: str, *, is_standardized: bool) -> _Answer | None:
    for site in results.rows(PermanovaOfForm, features=features, term=SITE):
        if site.form.is_standardized == is_standardized:
            return _answer(site, _target_in(results, features, site.form))
    return None


def _target_in(results: Results, features: str, form: Form) -> PermanovaOfForm | None:
    return next(iter(results.rows(PermanovaOfForm, features=features, form=form, term=results.study.target)), None)


def _in_words(site: PermanovaOfForm, target: PermanovaOfForm | None) -> str:
    sentence = f"{site.form.words}, site explains {percent(site.adjusted_r2)} ({p_text(site.p_value)})"
    if target:
        sentence += f", and {target.term} {percent(target.adjusted_r2)} ({p_text(target.p_value)})"
    return f"{sentence}."
