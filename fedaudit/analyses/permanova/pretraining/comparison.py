"""Each pretrained model's site effect, beside that of its untrained controls and that of its input."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.significance import ends, is_significant, one_way
from fedaudit.config.models import INPUT_LAYER, Model
from fedaudit.config.study import SITE
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.results.labels import projection_label
from fedaudit.results.schema import Results
from fedaudit.results.words import between, joined, percent

CLEAR_RATIO = 1.25
CLEAR_DIFFERENCE = 0.02
"""A share is clearly larger than another if it is so by both this much and `CLEAR_RATIO`."""


class Role(StrEnum):
    """What a feature set is to a pretrained model."""

    UNTRAINED = "untrained control"
    INPUT = "the model's own input"
    SUMMARY = "a summary of the same scans"


@dataclass(frozen=True)
class Shares:
    """The variance of one feature set that site and the target explain."""

    features: str
    site: Permanova
    target: Permanova | None
    is_projected: bool
    """Whether it was audited in a random projection, which moves its shares by chance."""


@dataclass(frozen=True)
class Comparison:
    """One pretrained model, and the feature sets that it is set against."""

    pretrained: Shares
    baselines: dict[Role, list[Shares]]

    @property
    def is_rough(self) -> bool:
        """Whether a random projection may have made the difference from the untrained controls."""
        return any(shares.is_projected for shares in (self.pretrained, *self.baselines[Role.UNTRAINED]))

    @property
    def adds_site_effect(self) -> bool:
        """Whether the site's share is clearly larger than in every untrained control."""
        controls = self.baselines[Role.UNTRAINED]
        if not controls or self.is_rough or not is_significant(self.pretrained.site):
            return False
        return all(_is_clearly_larger(self.pretrained.site, control.site) for control in controls)

    def added(self, baseline: Shares) -> float:
        return self.pretrained.site.adjusted_r2 - baseline.site.adjusted_r2

    @property
    def statement(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> Iterator[str]:
        yield f"Site explains {percent(self.pretrained.site.adjusted_r2)} of the variance."
        controls = self.baselines[Role.UNTRAINED]
        if controls:
            conclusion = self._what_pretraining_did(controls)
            yield f"With random weights it explains {_site_shares(controls)}, so {conclusion}."
        else:
            yield "The study has no untrained control of this model, so what pretraining added is unknown."
        if inputs := self.baselines[Role.INPUT]:
            yield f"In the model's own input it explains {_site_shares(inputs)}."
        elif summaries := self.baselines[Role.SUMMARY]:
            shares = [f"{percent(summary.site.adjusted_r2)} of {summary.features}" for summary in summaries]
            yield f"The model's own input was not audited. From the same scans, site explains {joined(shares)}."
        else:
            yield "Neither the model's own input nor a summary of it was audited."
        everything = chain([self.pretrained], *self.baselines.values())
        if projected := [shares.features for shares in everything if shares.is_projected]:
            yield f"A share in {joined(projected)} is rough, since it is that of a random projection."

    def _what_pretraining_did(self, controls: list[Shares]) -> str:
        changes = sorted(100 * self.added(control) for control in controls)
        span = " to ".join(dict.fromkeys(f"{change:+.1f}" for change in (changes[0], changes[-1])))
        if self.is_rough:
            return f"the difference is {span} points, which a projection can also make"
        if self.adds_site_effect:
            return f"pretraining added to the site's share ({span} points)"
        if all(_is_clearly_larger(control.site, self.pretrained.site) for control in controls):
            return f"pretraining took from the site's share ({span} points)"
        return f"pretraining made no clear difference ({span} points)"


def _site_shares(alike: list[Shares]) -> str:
    shares = sorted(each.site.adjusted_r2 for each in alike)
    if percent(shares[0]) == percent(shares[-1]):
        return percent(shares[0])
    return between(shares[0], shares[-1])


def _is_clearly_larger(row: Permanova, other: Permanova) -> bool:
    lowest, _ = ends(row)
    _, others_highest = ends(other)
    return lowest >= max(CLEAR_RATIO * others_highest, others_highest + CLEAR_DIFFERENCE)


def comparisons(results: Results) -> list[Comparison]:
    """One for each pretrained model of the study that has a PERMANOVA."""
    found = []
    for name, model in results.study.embedding.models.items():
        pretrained = _shares(results, name)
        if model.is_pretrained and pretrained:
            found.append(_compare(results, pretrained))
    return found


def _compare(results: Results, pretrained: Shares) -> Comparison:
    baselines: dict[Role, list[Shares]] = {role: [] for role in Role}
    for other in results.study.features:
        role = _role(results, pretrained.features, other)
        shares = _shares(results, other)
        if role and shares and shares.site.rows == pretrained.site.rows:
            baselines[role].append(shares)
    return Comparison(pretrained, baselines)


def _shares(results: Results, features: str) -> Shares | None:
    site = one_way(results, features, SITE)
    if site is None:
        return None
    target = results.study.any_target
    is_projected = bool(results.study.dp or projection_label(results, features))
    return Shares(features, site, one_way(results, features, target) if target else None, is_projected)


def _role(results: Results, features: str, other: str) -> Role | None:
    """What ``other`` is to the pretrained model that gives ``features``, if anything."""
    models = results.study.embedding.models
    model = models[features]
    if other not in models:
        # Correlations show nothing of a region's amplitude.
        summaries = (FNC,) if model.reads_correlations else (FNC, ALFF)
        return Role.SUMMARY if other in summaries else None

    candidate = models[other]
    # All plug-ins have one name in a study, and only their fingerprints tell them apart.
    code = [results.provenance.features[name].fingerprint.get("model") for name in (features, other)]
    is_same_model = candidate.name == model.name and code[0] == code[1]
    if is_same_model and _is_untrained_twin(candidate, model):
        return Role.UNTRAINED
    reads_the_same = is_same_model or (model.reads_correlations and candidate.reads_correlations)
    if reads_the_same and candidate.layer == INPUT_LAYER and candidate.tr == model.tr and not candidate.noise:
        return Role.INPUT
    return None


def _is_untrained_twin(candidate: Model, model: Model) -> bool:
    """Whether only the weights differ. A control of another size, layer or TR would confound the comparison."""
    return candidate == model.model_copy(update={"untrained": True, "seed": candidate.seed})
