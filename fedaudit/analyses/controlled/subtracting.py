"""The approximate way to leave a site out: take its moments away from the pooled ones, in the consortium's components.

The site is then out of the class means, and out of the covariance if it has released its own. Its unlabelled training
rows keep their share in the harmonizer's pooled part, the scaling and the components.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from fedaudit.analyses.controlled.cells import ELSEWHERE, Cell
from fedaudit.analyses.controlled.refitting import Trained
from fedaudit.analyses.controlled.space import Space
from fedaudit.config.harmonizers import NONE
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.classes import Classes
from fedaudit.stats.classifiers.discriminants import linear_discriminant


class Subtraction:
    """LDA on the training rows of all sites but one.

    The sites that release no means by level are known only together. So they leave the training rows together, when
    one of them is to be scored.

    Parameters
    ----------
    space
        The components, and the cells' means in them.
    scatters
        Σxxᵀ over the training rows of each site that has released it.
    """

    def __init__(self, space: Space, scatters: Mapping[str, Array]) -> None:
        self._space = space
        moments = space.moments
        self._cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in moments.sums:
            self._cells[cell.site].append(cell)
        self._own = {site: scatter for site, scatter in scatters.items() if site in self._cells}

        # The other sites share what the pooled scatter within cells leaves for them, in proportion to their people.
        self._sharing = [site for site in self._cells if site not in self._own]
        left = moments.levels.scatter - sum(self._own.values())
        people = 0.0
        for site in self._sharing:
            left = left - moments.scatter_of_means(self._cells[site])
            people += self._people(site)
        self._shared_covariance = left / max(people, 1)

    def without(self, site: str, target: str) -> Trained:
        """Raises ``Degenerate`` unless the sites that stay have two levels of the ``target``."""
        moments = self._space.moments
        leaving = site if site in self._cells else ELSEWHERE
        sizes = moments.levels.n.astype(float)
        totals = moments.levels.means * sizes[:, None]
        for cell in self._cells[leaving]:
            place = moments.levels.names.index(cell.level)
            sizes[place] -= moments.sums[cell].n
            totals[place] -= moments.sums[cell].total
        stays = sizes > 0
        if stays.sum() < 2:
            raise Degenerate(f"the other sites have, or may release the means of, only one {target}")

        names = tuple(np.array(moments.levels.names)[stays].tolist())
        scatter = moments.levels.scatter - self._scatter(leaving)
        classes = Classes(names, sizes[stays], totals[stays] / sizes[stays, None], scatter)
        return Trained(self._space.view, linear_discriminant(classes), round(sizes.sum()), self._still_in(leaving))

    def _people(self, site: str) -> float:
        return sum(self._space.moments.sums[cell].n for cell in self._cells[site])

    def _scatter(self, site: str) -> Array:
        if site in self._own:
            return self._own[site]
        return self._space.moments.scatter_of_means(self._cells[site]) + self._people(site) * self._shared_covariance

    def _still_in(self, site: str) -> tuple[str, ...]:
        shares = ["scaling", "components"]
        if self._space.harmonization != NONE:
            shares.insert(0, "harmonizer")
        if site in self._sharing and len(self._sharing) > 1:
            shares.append("covariance")
        return tuple(shares)
