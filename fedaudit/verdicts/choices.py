"""Which harmonizer to use for modelling, and which for sharing rows."""

from typing import Literal, NamedTuple

from fedaudit.analyses.leakage.twins import TwinTest
from fedaudit.analyses.permanova.health.tables import PermanovaOfForm
from fedaudit.analyses.permanova.significance import is_significant, one_way, unequal_spread
from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import SITE, Study
from fedaudit.harmonizers.registry import meant_for_sharing
from fedaudit.results.labels import projection_label
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results
from fedaudit.results.words import joined, percent
from fedaudit.verdicts.comparison import Candidate, Evidence, candidates
from fedaudit.verdicts.order import Order

_MOST_LEFT = 1 / 2
"""A harmonizer removes most of something if it leaves at most this share of it."""
_ADD_BLEND = 'Add [harmonizers.blend] with method = "blend" to the study, and run the audit again.'


class Choice(TableRow):
    table = "choices"
    features: str
    purpose: Literal["modelling", "sharing"]
    harmonization: str | None
    """What to use, where "none" means the raw features. None if nothing in this run can be recommended."""
    reason: str

    @property
    def purpose_in_words(self) -> str:
        return "sharing rows" if self.purpose == "sharing" else self.purpose

    @property
    def name(self) -> str:
        """What to use, in words."""
        if self.harmonization is None:
            return "no recommendation" if self.purpose == "modelling" else "nothing in this run"
        return "the raw features" if self.harmonization == NONE else self.harmonization


class _Pick(NamedTuple):
    harmonization: str | None
    reason: str


_NOT_PROBED = _Pick(None, "The harmonizers cannot be compared, because the leakage analysis has not probed them.")


def choices(results: Results) -> list[Choice]:
    """Two for each feature set, if the run has harmonizers. ``dp`` mode has none whose rows could be used."""
    if results.study.dp or not results.study.harmonizers:
        return []
    order = Order(Evidence(results))
    rows = []
    for features in results.study.features:
        modelling, sharing = _picks(results, features, order)
        rows.append(Choice(features=features, purpose="modelling", **modelling._asdict()))
        rows.append(Choice(features=features, purpose="sharing", **sharing._asdict()))
    return rows


def sharing_warning(study: Study) -> str | None:
    """It holds whatever the probes found, because they do not score the people whom a harmonizer was fitted on."""
    others = [name for name in study.harmonizers if name not in meant_for_sharing(study)]
    if study.dp or not others:
        return None
    return (
        f"Do not share the output of {joined(others)} as if it hid the site. Rows that were harmonized together can "
        "give their site away better than the raw ones."
    )


def _picks(results: Results, features: str, order: Order) -> tuple[_Pick, _Pick]:
    """The pick for modelling always has the feature set's best rank, so that it cannot contradict the ranking."""
    harmonized = candidates(results, features, order.evidence)
    raw = harmonized.pop(NONE, None)
    if raw is None or not harmonized:
        return _NOT_PROBED, _NOT_PROBED
    for_sharing = meant_for_sharing(results.study)
    has_site_effect = raw.site.succeeds or _has_site_effect(results, features)
    if has_site_effect or raw.space not in order.best_of(features):
        modelling = _for_modelling(raw, list(harmonized.values()), for_sharing, order)
    else:
        modelling = _Pick(NONE, "No site effect was detected, and a harmonizer's own error would mark each site.")
    if has_site_effect:
        sharing = _for_sharing(raw, [harmonized[name] for name in for_sharing if name in harmonized], for_sharing)
    else:
        sharing = _Pick(NONE, f"No probe told the site: the best reached {raw.site}. A stronger one might.")
    if sharing.harmonization and projection_label(results, features):
        sharing = _Pick(None, "The probes saw only a projection, so they cannot show that full rows hide the site.")
    return modelling, sharing


def _has_site_effect(results: Results, features: str) -> bool:
    """By the PERMANOVA of any form of the raw features, by their spread, or by the twin test."""
    if results.rows(TwinTest, features=features, outcome="remains"):
        return True
    tests = [one_way(results, features, SITE), *results.rows(PermanovaOfForm, features=features, term=SITE)]
    return any(map(is_significant, tests)) or unequal_spread(results, features) is not None


def _for_modelling(raw: Candidate, harmonized: list[Candidate], for_sharing: list[str], order: Order) -> _Pick:
    """Of the best-ranked, the one that leaves the least of the site. Beside the raw features, it must also help."""
    best_ranked = order.best_of(raw.space.features)
    useful = [one for one in harmonized if one.space in best_ranked]
    if raw.space in best_ranked:
        useful = [one for one in useful if _removes_share(one, raw)]
    if not useful:
        faults = [f"{one.harmonization} {_fault(one, raw, order)}" for one in harmonized]
        return _Pick(NONE, f"Keep site in your models and splits, since {joined(faults)}.")

    # Rows for sharing lack the reserve and their own units, so they must be clearly better to be worth it.
    best = min(useful, key=lambda one: (one.harmonization in for_sharing, one.excess))
    sentences = [_site_before_and_after(best, raw), _biology(best)]
    if others := [one.harmonization for one in useful if one is not best]:
        sentences.append(f"This run cannot tell it from {joined(others)}.")
    if raw.space in best_ranked:
        sentences.append("It shares its rank with the raw features, since the probes do not tell the two apart.")
    sentences.append("Keep site in your models and splits.")
    return _Pick(best.harmonization, " ".join(sentences))


def _removes_share(one: Candidate, raw: Candidate) -> bool:
    if one.site_share is None or raw.site_share is None:
        return False
    return raw.site_share > 0 and one.site_share <= _MOST_LEFT * raw.site_share


def _fault(one: Candidate, raw: Candidate, order: Order) -> str:
    if one.losses:
        return f"loses some of {joined(one.losses)}"
    if raw.hides_more_than(one):
        return f"makes the site easier to find ({percent(one.site.accuracy)} against {percent(raw.site.accuracy)})"
    if order.ranks[one.space] > order.ranks[raw.space]:
        return "ranks behind the raw features"
    return "does not clearly reduce the site effect"


def _for_sharing(raw: Candidate, probed: list[Candidate], for_sharing: list[str]) -> _Pick:
    """Only a harmonizer that is made for it, and only if the probes show that it works on these features."""
    if not for_sharing:
        return _Pick(None, f"No harmonizer of this run is made to hide the site in shared rows. {_ADD_BLEND}")
    if not probed:
        return _Pick(None, f"The leakage analysis has not probed {joined(for_sharing)}. The notes say why.")
    hiding = [one for one in probed if not one.site.succeeds or one.excess <= _MOST_LEFT * raw.excess]
    if not hiding:
        best = min(probed, key=lambda one: one.excess)
        return _Pick(None, f"Even after {best.harmonization}, a probe tells the site with {best.site}.")

    best = min(hiding, key=lambda one: (bool(one.losses), one.excess))
    if best.site.succeeds:
        found = f"It hides most of the site, and not all: a probe still reaches {best.site}."
    else:
        found = f"No probe told the site: the best reached {best.site}. A stronger one might."
    return _Pick(best.harmonization, f"{found} {_biology(best)}")


def _site_before_and_after(one: Candidate, raw: Candidate) -> str:
    accuracy = f"the strongest probe from {percent(raw.site.accuracy)} to {percent(one.site.accuracy)}"
    if one.site_share is None or raw.site_share is None:
        return f"It takes {accuracy}."
    share = f"site's share of the test rows from {percent(raw.site_share)} to {percent(one.site_share)}"
    return f"It takes {share}, and {accuracy}."


def _biology(one: Candidate) -> str:
    if one.losses:
        return f"It loses some of {joined(one.losses)}."
    at_stake = one.evidence.at_stake(one.space)
    if not at_stake:
        return "Whether it keeps biology is open, since no probe found any within sites before it."
    if fair := [kept.variable for kept in at_stake if not kept.is_given]:
        return f"No loss was detected for {joined(fair)}."
    given = joined(kept.variable for kept in at_stake)
    return f"No loss was detected for {given}, which shows little: the harmonizer was given each person's values."
