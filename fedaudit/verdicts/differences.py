"""Each two spaces set against each other, on the site and on each biological variable."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import NormalDist

import numpy as np

from fedaudit.analyses.leakage.gaps import Gap
from fedaudit.analyses.leakage.pairs import PairedTest, paired_test
from fedaudit.analyses.leakage.space import Space
from fedaudit.config.study import SITE
from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.scoring import simultaneous_z
from fedaudit.verdicts.scores import Score

LEVEL = 0.05
NEGLIGIBLE = 0.05
"""A smaller difference in biology is set aside. With many people, pairing makes even a trifling one clear."""


class Difference(PairedTest):
    """A test between two spaces, judged together with all the others of the run."""

    table = "comparisons"
    p_holm: float
    """Adjusted for all rows of the table."""
    is_clear: bool
    """Where no two spaces truly differ, at most 5 % of runs have any such row."""

    @property
    def is_large(self) -> bool:
        """Whether it is enough to rank on."""
        return self.measure == SITE or abs(self.difference) >= NEGLIGIBLE

    @property
    def higher_first(self) -> tuple[Space, Space]:
        first, second = self.spaces
        return (first, second) if self.difference > 0 else (second, first)


def differences(results: Results, scores: Mapping[Space, Mapping[str, Score]]) -> list[Difference]:
    """By the leakage analysis's tests where the run has them, and otherwise from each space's own interval."""
    stored = {(*row.spaces, row.measure): row for row in results.rows(PairedTest)}
    tests = []
    for first, second in combinations(scores, 2):
        for measure, score in scores[first].items():
            other = scores[second].get(measure)
            if other is None or other.metric != score.metric:
                continue
            test = stored.get((first, second, measure))
            tests.append(test or paired_test(first, second, measure, score.metric, _gap(score, other), is_paired=False))
    adjusted = holm([test.p_value for test in tests])
    return [
        Difference(**test.model_dump(), p_holm=p, is_clear=p <= LEVEL) for test, p in zip(tests, adjusted, strict=True)
    ]


def _gap(score: Score, other: Score) -> Gap:
    """From two intervals alone. Their margins are added, which holds however the two scores go together.

    A score below chance counts as chance: a classifier that is reliably wrong has not lost the site.
    """
    difference = max(score.value, score.chance) - max(other.value, other.chance)
    if difference < 0:
        mirrored = _gap(other, score)
        return Gap(difference, -mirrored.high, -mirrored.low, mirrored.p_value)
    below = score.value - score.low
    above = other.high - other.value
    sd = below / simultaneous_z(score.probes) + above / simultaneous_z(other.probes)
    z = difference / sd if sd > 0 else 0
    p_value = min(1, 2 * max(score.probes, other.probes) * NormalDist().cdf(-z))
    high = difference + (score.high - score.value) + (other.value - other.low)
    return Gap(difference, difference - below - above, high, p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which hold however the tests depend on each other.

    Examples
    --------
    >>> holm([0.04, 0.01, 0.5])
    [0.08, 0.03, 0.5]
    """
    order = np.argsort(p_values)
    tests_left = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * tests_left).clip(max=1)
    return adjusted.tolist()
