"""The area under the ROC curve: across sites from a few counts, and within one site as a single number.

With two classes it is the chance that someone of the second class scores higher than someone of the first. With more,
it is the mean over the classes, each against the rest, as from scikit-learn's ``multi_class="ovr"``.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Allowed, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Layout, Matrices
from fedaudit.stats.classifiers.models import Classifier, ranked_classes
from fedaudit.stats.classifiers.predictions import Predicting
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.moments import Values

BINS = 10
_PURPOSE = "AUC"
_ROWS_FOR_EDGES = 500


class Binning(Predicting):
    edges: Matrices
    """Models by ranked classes by the edges between bins."""


@statistic(Release.COUNTS)
def score_bins(rows: Rows, query: Binning) -> Values:
    """For each classifier, how many people in and outside a class score in each of ten bins. Discloses those counts."""
    x = rows.features(query.view)
    truth = rows.values(str(query.by))
    histograms = []
    for place, model in enumerate(query.models):
        classes = ranked_classes(model.classes)
        require_shape(query.edges, len(query.models), len(classes), BINS - 1)
        bins = (model.margins(x)[..., None] > query.edges[place]).sum(axis=2)
        of_model = []
        for name, of_class in zip(classes, bins.T, strict=True):
            is_member = truth == name
            of_model.append([np.bincount(of_class[group], minlength=BINS) for group in (~is_member, is_member)])
        histograms.append(of_model)
    return Values(values=np.array(histograms))


def exact_auc(model: Classifier, x: Array, truth: NDArray[np.str_]) -> float | None:
    """A classifier's AUC among some rows. None if only one class occurs."""
    areas = []
    for name, margins in zip(ranked_classes(model.classes), model.margins(x).T, strict=True):
        is_member = truth == name
        if is_member.any() and not is_member.all():
            areas.append(_area(_count_by_value(margins, is_member)))
    return float(np.mean(areas)) if areas else None


def _count_by_value(margins: Array, is_member: NDArray[np.bool_]) -> Array:
    """The histograms of the others and of the members, with a bin for each value that occurs."""
    values, bins = np.unique(margins, return_inverse=True)
    return np.array([np.bincount(bins[group], minlength=len(values)) for group in (~is_member, is_member)])


def _area(histograms: Array) -> float:
    """The share of pairs in which the member is in a higher bin than the other. A pair in one bin counts half."""
    others, members = histograms
    beaten = np.cumsum(others) - others / 2
    return float(members @ beaten / (members.sum() * others.sum()))


@dataclass(frozen=True)
class Auc:
    """An AUC, with the numbers of people that its interval rests on."""

    value: float
    members: Array
    others: Array
    """For each ranked class that occurs, the people in it and those outside it."""

    @classmethod
    def of_histograms(cls, histograms: Array) -> "Auc | None":
        """From one classifier's counts of ``score_bins``. None unless two classes occur."""
        usable = histograms[histograms.sum(axis=2).all(axis=1)]
        if not len(usable):
            return None
        others, members = usable.sum(axis=2).T
        return cls(float(np.mean([_area(of_class) for of_class in usable])), members, others)

    @classmethod
    def of_site(cls, value: float, sizes: dict[str, float]) -> "Auc | None":
        """From an ``exact_auc``, and the people at each level."""
        everyone = sum(sizes.values())
        members = np.array([sizes[name] for name in ranked_classes(list(sizes)) if 0 < sizes[name] < everyone])
        return cls(value, members, everyone - members) if len(members) else None

    @property
    def weight(self) -> float:
        """Its weight in a mean. As in van Elteren's test, it is about the inverse of its variance by chance."""
        return float(np.mean(self.members * self.others / (self.members + self.others)))

    def sd(self, true_value: float) -> float:
        """Its sampling error, were this the true AUC. The errors of several classes are taken to move together."""
        shape = (1 - true_value) / (2 - true_value) + true_value / (1 + true_value)
        mean_size = (self.members + self.others) / 2
        variances = true_value * (1 - true_value) * (1 + (mean_size - 1) * shape) / (self.members * self.others)
        return float(np.sqrt(variances).mean())


def auc_columns(parts: Sequence[Auc | None], z: float = Z) -> dict[str, float | None]:
    """The columns ``auc``, ``auc_low`` and ``auc_high``, for the weighted mean of the AUCs of separate people.

    The interval holds the true values that a score test does not reject at the normal quantile ``z``.

    References
    ----------
    Newcombe (2006). Confidence intervals for an effect size measure based on the Mann-Whitney statistic. Part 2.
    Statistics in Medicine 25, 559–573.
    """
    from scipy.optimize import brentq  # here, so that nodes start without SciPy

    known = [part for part in parts if part]
    if not known:
        return dict.fromkeys(("auc", "auc_low", "auc_high"))
    weights = np.array([part.weight for part in known])
    weights /= weights.sum()
    value = float(np.clip(weights @ [part.value for part in known], 0, 1))

    def excess(true_value: float) -> float:
        sd = np.linalg.norm(weights * [part.sd(true_value) for part in known])
        return float(abs(true_value - value) - z * sd)

    inside = float(np.clip(value, 1e-9, 1 - 1e-9))  # at 0 and 1 there is no sampling error, and so no change of sign
    low = brentq(excess, 0, inside) if value >= inside else 0.0
    high = brentq(excess, inside, 1) if value <= inside else 1.0
    return {"auc": value, "auc_low": round(low, 10), "auc_high": round(high, 10)}


def allow_score_bins(study: Study, view: View, rows: Selection, models: int) -> Allowed:
    """What ``binned_aucs`` asks for, with so many ``models``."""
    classes = len(ranked_classes(study.levels(study.target)))
    shapes: Layout = {"values": (models, classes, 2, BINS)}
    return allow(score_bins, shapes, view=view, rows=rows, purpose=_PURPOSE, by=study.target)


async def binned_aucs(
    federation: Federation, view: View, rows: Selection, models: Sequence[Classifier], synthetic: Array
) -> list[Auc | None]:
    """Each classifier's AUC for the target among the rows of all sites, from its scores in ``BINS`` bins.

    The bins are fixed before any real row is scored. They hold equal shares of the ``synthetic`` rows.
    """
    sample = synthetic[np.random.default_rng(federation.study.seed).permutation(len(synthetic))[:_ROWS_FOR_EDGES]]
    shares = np.arange(1, BINS) / BINS
    edges = np.array([np.quantile(model.margins(sample), shares, axis=0).T for model in models])
    query = Binning(view=view, rows=rows, purpose=_PURPOSE, by=federation.study.target, models=models, edges=edges)
    counts = await federation.sum(score_bins, query, bound=sum(federation.sizes(rows).values()))
    return [Auc.of_histograms(histograms) for histograms in counts.values]
