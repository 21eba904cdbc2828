"""How many rounds a run should take, so that progress can say "round 4 of 9"."""

from collections.abc import Mapping

from fedaudit.config.embedding import SERIES
from fedaudit.config.harmonizers import Harmonizer
from fedaudit.config.study import Study
from fedaudit.stats.krylov import NARROW
from fedaudit.stats.pca import MOST_ROUNDS

_HANDSHAKE, _SCALING, _RESULTS = 2, 3, 1
_AFTER_THE_COMPONENTS = 2
"""The classes' moments, and then the scoring."""


def expected_rounds(study: Study, widths: Mapping[str, int]) -> int | None:
    """Those of the longest chain of questions, if every analysis is run. A run may end sooner. None in ``dp`` mode."""
    if study.dp:
        return None
    is_wide = max(widths[name] for name in study.features) > NARROW
    pca = 2 + (MOST_ROUNDS if is_wide else 1)
    fit = max((_fitting(harmonizer, pca) for harmonizer in study.harmonizers.values()), default=1)
    scaling = _SCALING if SERIES in widths else 0
    return _HANDSHAKE + scaling + fit + pca + _AFTER_THE_COMPONENTS + _RESULTS


def _fitting(harmonizer: Harmonizer, pca: int) -> int:
    if harmonizer.method != "combat":
        return 1 + pca + 1
    return 3 if harmonizer.reference else 1
