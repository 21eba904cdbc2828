"""How often the intervals for a continuous target cover the truth, and a shortcut is found, on synthetic data.

    python simulations/continuous_target.py [CONSORTIA]

Each line is one kind of consortium, drawn CONSORTIA times. To be quick, it calls the functions that the sites and the
coordinator compute with, and passes no messages. tests/analyses/test_continuous_target.py shows that a run gives the
same limits.
"""

import argparse
import itertools
from collections import Counter

import numpy as np

from fedaudit.analyses.permanova.shares import sums
from fedaudit.analyses.permanova.shares.compute import Levels, share_of_levels
from fedaudit.analyses.regression.scores import Score, within_site_fit
from fedaudit.protocol.moments import Moments
from fedaudit.stats.covariates import Products
from fedaudit.stats.permutation import Spectrum

SIZES = np.array([15, 25, 40, 70, 150])
SITES = np.repeat(np.arange(len(SIZES)), SIZES)
WEIGHTS = SIZES / SIZES.sum()
WIDTH = 50
TARGETS = ("normal", "skewed")
"""The skewed one is exponential within each site, as a symptom score can be."""
BETWEEN_SITES = (0, 0.6)
"""The share of the target's variance that lies between sites."""
SHARES = (0, 0.02, 0.2)
"""The share of the features' variance that the target causes."""


def site_means(share: float, rng: np.random.Generator, width: int = 1) -> np.ndarray:
    """A row for each site. Over all people they have the mean 0, and variances that add up to ``share``."""
    means = rng.normal(size=(len(SIZES), width))
    means -= WEIGHTS @ means
    return means * np.sqrt(share / (WEIGHTS @ means**2).sum())


def draw_target(kind: str, means: np.ndarray, sites: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a variance of 1 over all sites."""
    noise = rng.normal(size=len(sites)) if kind == "normal" else rng.exponential(size=len(sites)) - 1
    return means[sites] + np.sqrt(1 - WEIGHTS @ means**2) * noise


def share_interval(x: np.ndarray, z: np.ndarray, sites: np.ndarray) -> tuple[float, float]:
    """The limits that a run gives for the target's share of these pooled rows."""
    n = len(x)
    x = x - x.mean(axis=0)
    z = (z - z.mean()) / z.std()
    slopes = z @ x / n
    residuals = x - np.outer(z, slopes)
    total: Counter[str] = Counter()
    for site in np.unique(sites):
        here = sites == site
        total.update(sums.influence(x[here], residuals[here], z[here] ** 2 / n))
    lengths = np.square(x).sum(axis=1)
    gram = Spectrum(n, lengths.sum(), Moments.of(x).scatter_norm(), lengths @ lengths, np.zeros(0))
    line = Levels(np.full(2, n / 2), np.array([-slopes, slopes]))
    r2 = line.between.sum() / gram.trace
    return share_of_levels(line, sums.Influence(**total), gram).interval_around(1 - (1 - r2) * (n - 1) / (n - 2))


def share_coverage(kind: str, between: float, share: float, draws: int, rng: np.random.Generator) -> float:
    """Sites also shift the features, by a tenth of their variance. The truth includes what that adds to the line."""
    means = site_means(between, rng)[:, 0]
    offsets = site_means(0.1, rng, WIDTH)
    effect = rng.normal(size=WIDTH)
    effect *= np.sqrt(share) / np.linalg.norm(effect)
    noise_sds = 1 / np.sqrt(np.arange(1, WIDTH + 1))
    noise_sds *= np.sqrt(0.9 - share) / np.linalg.norm(noise_sds)
    through_sites = (WEIGHTS * means) @ offsets
    truth = np.square(effect + through_sites).sum() / (1 + 2 * effect @ through_sites)
    covered = 0
    for _ in range(draws):
        z = draw_target(kind, means, SITES, rng)
        x = np.outer(z, effect) + offsets[SITES] + noise_sds * rng.normal(size=(len(z), WIDTH))
        low, high = share_interval(x, z, SITES)
        covered += low <= truth <= high
    return covered / draws


def products(x: np.ndarray, z: np.ndarray, groups: np.ndarray) -> Products:
    """Those of a prediction x and the target z, around the means of the groups."""
    counts = np.bincount(groups)
    dx, dz = (values - (np.bincount(groups, values) / counts)[groups] for values in (x, z))
    sums_of = {"x": x.sum(), "z": z.sum(), "xx": dx @ dx, "zz": dz @ dz, "zx": dz @ dx}
    return Products(n=len(x), **{name: np.array([value]) for name, value in sums_of.items()})


def prediction_rates(kind: str, between: float, shortcut: float, draws: int, rng: np.random.Generator) -> list[float]:
    """The coverage of R² and of the correlation within sites, and how often the slopes show a shortcut.

    The prediction is 0.4 times the target, plus ``shortcut`` times its mean at the site, plus noise.
    """
    means = site_means(between, rng)[:, 0]

    def draw(sites: np.ndarray) -> tuple[Score, dict[str, float], float]:
        z = draw_target(kind, means, sites, rng)
        x = 0.4 * z + shortcut * means[sites] + 0.5 * rng.normal(size=len(z))
        overall = products(x, z, np.zeros_like(sites))
        within = within_site_fit(products(x, z, sites), df=len(z) - len(SIZES) - 1)
        return Score.of(overall, intercept=0), within, overall.zx.item() / overall.zz.item()

    true_score, true_within, _ = draw(np.tile(SITES, 3000))
    hits = np.zeros(3)
    for _ in range(draws):
        score, within, slope = draw(SITES)
        low, high = score.r2_interval()
        hits[0] += low <= true_score.r2 <= high
        hits[1] += within["r_within_sites_low"] <= true_within["r_within_sites"] <= within["r_within_sites_high"]
        hits[2] += low > 0 and slope > within["slope_within_sites_high"]
    return list(hits / draws)


def main(draws: int) -> None:
    rng = np.random.default_rng(0)
    print("target", "between sites", "true share", "share covered", sep="\t")
    for kind, between, share in itertools.product(TARGETS, BETWEEN_SITES, SHARES):
        print(kind, between, share, f"{share_coverage(kind, between, share, draws, rng):.3f}", sep="\t")
    print("target", "between sites", "shortcut", "R² covered", "correlation covered", "shortcut found", sep="\t")
    for kind, (between, shortcut) in itertools.product(TARGETS, ((0, 0), (0.6, 0), (0.6, 0.4))):
        rates = prediction_rates(kind, between, shortcut, draws, rng)
        print(kind, between, shortcut, *(f"{rate:.3f}" for rate in rates), sep="\t")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("consortia", type=int, nargs="?", default=1000)
    main(parser.parse_args().consortia)
