"""How often the tests between two feature sets err, and what the ranking makes of noise. All data are synthetic.

PYTHONPATH=. python simulations/paired.py tests     # the tests alone, where the truth is known exactly
PYTHONPATH=. python simulations/paired.py audits    # whole audits, through the nodes and their gates
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from fedaudit.analyses.leakage import gaps
from fedaudit.protocol.wire import Array
from fedaudit.verdicts.comparison import Evidence
from fedaudit.verdicts.ranking import ranking
from tests.consortium import consortium, embeddings, people

Generator = np.random.Generator
ADHD_200 = (8, 12, 15, 22, 25, 27, 28, 32, 63)
"""Test rows at nine sites, about as uneven as ADHD-200's."""


def _alike(rng: Generator, columns: int, n: int, correlation: float) -> Array:
    """Columns by people, standard normal, with this correlation between any two columns."""
    return np.sqrt(correlation) * rng.normal(size=n) + np.sqrt(1 - correlation) * rng.normal(size=(columns, n))


def site_gap(
    rng: Generator,
    accuracies: Sequence[float],
    other_accuracies: Sequence[float],
    sizes: Sequence[int] = ADHD_200,
    correlation: float = 0.7,
    is_paired: bool = True,
) -> gaps.Gap:
    """The test of two spaces whose probes have these true accuracies, and tend to be right about the same people."""
    n = np.array(sizes, float)
    thresholds = ndtri([*accuracies, *other_accuracies])
    is_right = _alike(rng, len(thresholds), sum(sizes), correlation) < thresholds[:, None]
    first, second = np.split(is_right, [len(accuracies)])
    at_site = np.repeat(np.eye(len(n)), sizes, axis=0)
    if is_paired:
        weighted = (first[:, None] != second) @ (at_site @ n**-2)
    else:
        weighted = gaps.most_disagreements(first @ at_site, second @ at_site, n)
    scores = [(hits @ at_site / n).mean(axis=1) for hits in (first, second)]
    return gaps.gap_of_strongest(*scores, gaps.sds_of_balanced_accuracies(weighted, n))


def biology_gap(
    rng: Generator,
    slopes: Sequence[float],
    other_slopes: Sequence[float],
    n: int = 232,
    share: float | None = None,
    tails: float | None = None,
) -> gaps.Gap:
    """The test of two spaces whose probes predict slope × truth + noise.

    The truth is Gaussian, or a level that this ``share`` of people have. With ``tails``, each person's noise is scaled
    so that it follows Student's t with so many degrees of freedom. As in an audit, other people show how heavy
    the tails are.
    """
    truth = rng.normal(size=n) if share is None else (rng.random(n) < share) / np.sqrt(share * (1 - share))
    noise = _alike(rng, len(slopes) + len(other_slopes), n, 0.7)
    kurtosis = 1.0
    if tails:
        squared_factors, of_training_rows = (tails - 2) / rng.chisquare(tails, (2, n))
        noise *= np.sqrt(squared_factors)
        kurtosis = np.mean(of_training_rows**2) / np.mean(of_training_rows) ** 2
    r = np.corrcoef(truth, np.outer([*slopes, *other_slopes], truth) + noise)
    first, second = np.split(r[0, 1:], [len(slopes)])
    between = r[1 : 1 + len(slopes), 1 + len(slopes) :]
    correlation = gaps.correlation_of_correlations(
        xa=first[:, None], ya=first[:, None], yb=second, xb=second, xy=np.ones(1), ab=between
    )
    from_tails = gaps.variance_from_tails(xa=first[:, None], yb=second, ab=between, kurtosis=kurtosis)
    sds = gaps.sds_of_fisher_z(correlation, n - 3, from_tails)
    return gaps.gap_of_strongest(np.arctanh(first), np.arctanh(second), sds)


Trial = Callable[[Generator], gaps.Gap]


def _site(first: Sequence[float], second: Sequence[float], **options: object) -> Trial:
    return partial(site_gap, accuracies=first, other_accuracies=second, **options)


def _biology(first: Sequence[float], second: Sequence[float], **options: object) -> Trial:
    return partial(biology_gap, slopes=first, other_slopes=second, **options)


ONE_GOOD = [0.7] + [0.1] * 15
NULLS = {
    "site, one probe each": _site([0.7], [0.7]),
    "site, one probe each, 2 sites of 10": _site([0.7], [0.7], sizes=(10, 10)),
    "site, one probe each, 17 sites of 100": _site([0.4], [0.4], sizes=(100,) * 17),
    "site, 16 equal probes against 1 good one of 16": _site([0.7] * 16, ONE_GOOD),
    "site, 16 equal probes each": _site([0.7] * 16, [0.7] * 16),
    "site, one probe each, unpaired": _site([0.7], [0.7], is_paired=False),
    "biology, one probe each": _biology([0.6], [0.6]),
    "biology, one probe each, 30 people": _biology([0.6], [0.6], n=30),
    "biology, one probe each, a level of 15 %": _biology([0.6], [0.6], share=0.15),
    "biology, one probe each, t with 4 df": _biology([0.6], [0.6], tails=4),
    "biology, one probe each, t with 4 df, strong": _biology([1.5], [1.5], tails=4),
    "biology, 8 probes each, 4 of them equal against 1 good one": _biology([0.6] * 4 + [-0.6] * 4, [0.6] + [0] * 7),
    "biology, the same, t with 4 df": _biology([0.6] * 4 + [-0.6] * 4, [0.6] + [0] * 7, tails=4),
    "biology, the same, t with 4 df, strong": _biology([1.5] * 4 + [-1.5] * 4, [1.5] + [0] * 7, tails=4),
}
EFFECTS = {
    "site, 85 % against 70 %, paired": _site([0.85] * 4 + [0.1] * 12, [0.7] * 4 + [0.1] * 12),
    "site, the same, unpaired": _site([0.85] * 4 + [0.1] * 12, [0.7] * 4 + [0.1] * 12, is_paired=False),
}


def rejections(trial: Trial, repeats: int, seed: int = 0) -> float:
    rng = np.random.default_rng(seed)
    return float(np.mean([trial(rng).p_value <= 0.05 for _ in range(repeats)]))


def audit_once(seed: int) -> dict[str, bool]:
    """Two noisy copies of one feature set, which are equally good by construction, and pure noise."""
    rng = np.random.default_rng(seed)
    frame = people(rng, (60, 90, 120, 150))
    x = embeddings(rng, frame, 12, site=0.4, diagnosis=0.3)
    features = {name: x + 0.7 * rng.normal(size=x.shape) for name in ("a", "b")}
    features["noise"] = rng.normal(size=x.shape)
    with tempfile.TemporaryDirectory() as folder:
        results = consortium(Path(folder), frame, features, analyses=["leakage"], harmonizers={}, components=4).run()
    ranks = {place.features: place.rank or 0 for place in ranking(results)}
    copies = [row for row in Evidence(results).differences if row.other_features == "b"]
    outcomes = {f"the copies differ in {row.measure}, p ≤ 0.05": row.p_value <= 0.05 for row in copies}
    outcomes["the copies get different ranks"] = ranks["a"] != ranks["b"]
    outcomes["noise is not last alone"] = ranks["noise"] <= max(ranks["a"], ranks["b"])
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["tests", "audits"])
    parser.add_argument("--repeats", type=int, help="by default 5,000 tests of each kind, or 100 audits")
    arguments = parser.parse_args()
    if arguments.what == "tests":
        for name, trial in (NULLS | EFFECTS).items():
            print(f"{100 * rejections(trial, arguments.repeats or 5000):5.1f} %  {name}")
        return
    repeats = arguments.repeats or 100
    counts: Counter[str] = Counter()
    for seed in range(repeats):
        counts.update({name: int(happened) for name, happened in audit_once(seed).items()})
    for name, count in counts.items():
        print(f"{count:4d} of {repeats}  {name}")


if __name__ == "__main__":
    main()
