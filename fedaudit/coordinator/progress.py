"""How many rounds a run should take, so that progress can say "round 4 of up to 9"."""

from collections.abc import Mapping

from fedaudit.config.embedding import SERIES
from fedaudit.config.study import Study
from fedaudit.coordinator.rounds import HANDSHAKE_ROUNDS
from fedaudit.harmonizers.study import method_of
from fedaudit.stats.krylov import NARROW
from fedaudit.stats.pca import MOST_ROUNDS

_SCALING = 3
"""For the pooled scale of the region series that encoders read."""
_STANDARDIZING = 2
"""The means, and then the variances."""
_AFTER_THE_COMPONENTS = 3
"""The classes' moments, the sums that the leakage analysis takes with their help, and then the scoring."""
_RESULTS = 1


def expected_rounds(study: Study, widths: Mapping[str, int]) -> int | None:
    """The length of the longest chain of questions, if every analysis is run, or None in ``dp`` mode.

    A run may end sooner.
    """
    if study.dp:
        return None
    is_wide = max(widths[name] for name in study.features) > NARROW
    pca = _STANDARDIZING + (MOST_ROUNDS if is_wide else 1)
    fits = [method_of(study, name).rounds(settings, pca) for name, settings in study.harmonizers.items()]
    scaling = _SCALING if SERIES in widths else 0
    return HANDSHAKE_ROUNDS + scaling + max(fits, default=1) + pca + _AFTER_THE_COMPONENTS + _RESULTS
