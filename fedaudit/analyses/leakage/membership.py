"""The audit of the audit: how well what was fitted to the training rows tells them from the held-out rows.

The attacker holds a candidate's raw features and one release. People are compared within their own site, so a site
effect does not pass for membership. Releases over all rows are not measured: they have no non-members, and expose
everyone as these expose the training rows.
"""

from asyncio import gather
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from fedaudit.analyses.base import Degenerate, Finding
from fedaudit.analyses.classifiers.scoring import Z
from fedaudit.analyses.krylov import NARROW
from fedaudit.analyses.moments import Linear, OfView, standardized, sums
from fedaudit.analyses.pca import pca, pooled_scatter
from fedaudit.core.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation


class Membership(Finding):
    """An AUC of 0.5 is guessing and 1 is certainty. A better attack can only raise it."""

    table = "membership"
    features: str
    release: str
    """``means`` with variances; ``scatter`` for narrow features; every ``directions`` of the PCA of wide ones."""
    auc: float
    auc_low: float
    auc_high: float
    members: int
    others: int


class Suspicion(Step):
    """Each person's rank within the site, by how much they look like one of those who fitted the release."""

    release: Literal["means", "scatter", "directions"]
    blocks: tuple[str, ...] = ()
    """The keys of the directions."""

    def width(self, before: int) -> int:
        return 1

    def fitted_on(self) -> Selection:
        return ALL_ROWS

    def apply(self, x: Array, site: SiteData) -> Array:
        length = np.square(x).sum(axis=1)
        captured = sum(site.captured[block] for block in self.blocks)
        score = captured / np.maximum(length, 1e-300) if self.release == "directions" else -length
        ordered = np.sort(score)
        return (ordered.searchsorted(score, "left") + ordered.searchsorted(score, "right") + 1)[:, None] / 2


async def membership(federation: Federation, features: str) -> list[Membership]:
    view = federation.view(features)
    data = await standardized(federation, view, TRAINING_ROWS)
    if data.view.width <= NARROW:
        values, vectors = np.linalg.eigh(await pooled_scatter(federation, data))
        # Where the rows span less than the space, anything outside their span gives a non-member away.
        whitening = vectors / np.sqrt(np.maximum(values, 1e-9 * values[-1]))
        second = data.view.then(Linear(weights=whitening, offset=np.zeros(len(values))))
        second = second.then(Suspicion(release="scatter"))
    else:
        blocks = (await pca(federation, view, TRAINING_ROWS)).blocks
        second = data.view.then(Suspicion(release="directions", blocks=blocks))
    attacks = data.view.then(Suspicion(release="means")), second
    ranks = await gather(*(federation.sum(sums, OfView(view=attack, rows=TRAINING_ROWS)) for attack in attacks))
    train, test = federation.sizes(TRAINING_ROWS), federation.sizes(TEST_ROWS)
    sizes = np.array([(n, test.get(site, 0)) for site, n in train.items()])
    return [_finding(attack, own.total[0], sizes) for attack, own in zip(attacks, ranks, strict=True)]


def own_membership(sites: Sequence[SiteData], views: Mapping[str, View]) -> list[Membership]:
    """The same measure for one node's participants, for its operator. Nothing of it leaves."""
    members = [data.mask(TRAINING_ROWS) for data in sites]
    sizes = np.array([(own.sum(), (~own).sum()) for own in members]).reshape(-1, 2)
    attacks: Iterable[View] = (view for view in views.values() if isinstance(view.step, Suspicion))
    return [
        _finding(view, sum(data.evaluate(view)[own].sum() for data, own in zip(sites, members, strict=True)), sizes)
        for view in attacks
        if sizes[:, 1].any()
    ]


def _finding(attack: View, rank_sum: float, sizes: Array) -> Membership:
    """Mann and Whitney's U, added up over sites. The interval takes U's variance under guessing."""
    assert isinstance(attack.step, Suspicion)
    members, others = sizes.T
    if not (pairs := members @ others):
        raise Degenerate("there are no test rows")
    auc = (rank_sum - members @ (members + 1) / 2) / pairs
    margin = Z * np.sqrt(members * others @ (members + others + 1) / 12) / pairs
    return Membership(
        features=attack.features,
        release=attack.step.release,
        auc=auc,
        auc_low=max(auc - margin, 0),
        auc_high=min(auc + margin, 1),
        members=members.sum(),
        others=others.sum(),
    )
