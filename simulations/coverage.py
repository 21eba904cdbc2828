"""How often the intervals of site's and the target's share cover the truth, in synthetic consortia.

    python simulations/coverage.py [CONSORTIA]

Each line is one kind of consortium, drawn CONSORTIA times. To be quick, it calls the functions that the sites and the
coordinator compute with, and passes no messages. tests/analyses/test_shares.py shows that a run gives the same limits.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.permanova.shares import sums
from fedaudit.analyses.permanova.shares.compute import (
    Levels,
    share_of_clipped_sites,
    share_of_levels,
    share_within_sites,
)
from fedaudit.analyses.permanova.shares.intervals import Share, standardized
from fedaudit.protocol.moments import Moments
from fedaudit.stats.permutation import Spectrum

PATIENTS = 0.3
SIZES = {"equal": (60, 60, 60, 60), "unequal": (15, 25, 40, 70, 150)}
"""Unequal sites also have correlated columns, and the smallest spreads over twice as far as the largest."""
WIDTHS = (3, 300)
TAILS = ("normal", "lognormal", "t5", "t3")
"""Student's t scales a person's whole row."""
EFFECTS = ((0, 0), (0.04, 0.02), (0.4, 0.15))
"""The true shares of site and of the target."""
CLIPPED_POPULATION = 6000
"""The clipped shares have no formula, and are taken from this many people at each site, or more if few columns."""

Limits = dict[tuple[str, str], tuple[float, float]]


@dataclass
class Population:
    """Sites of fixed sizes, at each of which people are drawn together with their diagnosis."""

    sizes: np.ndarray
    tails: str
    column_sds: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray
    diagnosis: np.ndarray

    @classmethod
    def of(
        cls, sites: str, width: int, tails: str, site: float, target: float, rng: np.random.Generator
    ) -> "Population":
        """With a variance of 1 within the sites' groups."""
        sizes = np.array(SIZES[sites])
        weights = sizes / sizes.sum()
        column_sds = np.ones(width) if sites == "equal" else 1 / np.sqrt(np.arange(1, width + 1))
        gains = np.ones(len(sizes)) if sites == "equal" else np.linspace(1.6, 0.7, len(sizes))
        offsets = rng.normal(size=(len(sizes), width))
        offsets -= weights @ offsets
        offsets *= np.sqrt(site / (1 - site - target) / (weights @ offsets**2).sum())
        diagnosis = rng.normal(size=width)
        diagnosis *= np.sqrt(target / (1 - site - target) / (PATIENTS * (1 - PATIENTS) * diagnosis @ diagnosis))
        gains /= np.sqrt(weights @ gains**2)
        return cls(sizes, tails, column_sds / np.linalg.norm(column_sds), gains, offsets, diagnosis)

    def draw(self, site: int, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        noise = rng.normal(size=(n, len(self.column_sds)))
        if self.tails == "lognormal":
            noise = (np.exp(0.8 * noise - 0.32) - 1) / np.sqrt(np.exp(0.64) - 1)
        elif self.tails != "normal":
            df = int(self.tails[1:])
            noise *= np.sqrt((df - 2) / rng.chisquare(df, (n, 1)))
        levels = (rng.random(n) < PATIENTS).astype(int)
        x = noise * self.column_sds * self.gains[site] + self.offsets[site] + np.outer(levels, self.diagnosis)
        return x, levels

    def truth(self, rng: np.random.Generator) -> dict[tuple[str, str], float]:
        weights = self.sizes / self.sizes.sum()
        columns = {"site": weights @ self.offsets**2, "target": PATIENTS * (1 - PATIENTS) * self.diagnosis**2}
        variances = self.column_sds**2 + columns["site"] + columns["target"]
        truth = {}
        for term, between in columns.items():
            truth["raw", term] = between.sum() / variances.sum()
            truth["standardized", term] = np.mean(between / variances)
            truth["clipped", term] = 0.0
        if self.offsets.any():
            truth["clipped", "site"], truth["clipped", "target"] = self._clipped_truth(weights, rng)
        return truth

    def _clipped_truth(self, weights: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
        n = max(CLIPPED_POPULATION, 300_000 // len(self.column_sds))
        means, within, of_target = [], [], []
        for site in range(len(weights)):
            x, levels = self.draw(site, n, rng)
            y = sums.clipped(x)
            means.append(y.mean(axis=0))
            within.append(y.var(axis=0).sum())
            gap = y[levels == 1].mean(axis=0) - y[levels == 0].mean(axis=0)
            of_target.append(PATIENTS * (1 - PATIENTS) * gap @ gap - within[-1] / n)
        between = (weights @ (means - weights @ means) ** 2).sum() - (1 - weights) @ (weights * within) / n
        total = between + weights @ within
        return between / total, weights @ of_target / total


def added(answers: Iterable[dict[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for answer in answers:
        total.update(answer)
    return total


def intervals(x: np.ndarray, sites: np.ndarray, levels: np.ndarray) -> Limits:
    """The limits that a run gives for these pooled rows, by form and term."""
    n = len(x)
    at_sites = [sites == site for site in np.unique(sites)]
    site_df = len(at_sites) - 1
    x = x - x.mean(axis=0)
    limits = {}
    for form, z in (("raw", x), ("standardized", x / x.std(axis=0))):
        squared_lengths = np.square(z).sum(axis=1)
        trace = squared_lengths.sum()
        between_sites = sum(at.sum() * z[at].mean(axis=0) ** 2 for at in at_sites)
        of_sites = sums.SiteInfluence(**added(sums.among_sites(z[at], n) for at in at_sites))
        site = Share(between_sites.sum(), trace, of_sites, of_sites.chance_variance, site_df)

        by_level = Levels(np.bincount(levels), np.array([z[levels == level].mean(axis=0) for level in (0, 1)]))
        leverages = np.array([sums.leverage(size, n) for size in by_level.sizes])[levels]
        residuals = z - by_level.means[levels]
        of_levels = sums.Influence(**added(sums.influence(z[at], residuals[at], leverages[at]) for at in at_sites))
        gram = Spectrum(n, trace, Moments.of(z).scatter_norm(), squared_lengths @ squared_lengths, np.empty(0))
        target = share_of_levels(by_level, of_levels, gram)

        for term, share, between in (("site", site, between_sites), ("target", target, by_level.between)):
            adjusted_r2 = 1 - (1 - share.between / trace) * (n - 1) / (n - 1 - share.df)
            final = standardized(share, between / n, n) if form == "standardized" else share
            limits[form, term] = final.interval_around(adjusted_r2)

    of_sites = sums.ClippedSites(**added(sums.among_clipped_sites(x[at], n) for at in at_sites))
    site = share_of_clipped_sites(of_sites, n, site_df)
    rest = 1 - site.between / site.total
    limits["clipped", "site"] = site.interval_around(1 - rest * (n - 1) / (n - 1 - site_df))
    answers = (sums.among_levels_of_a_site(sums.clipped(x[at]), sums.large_levels(levels[at], 5)) for at in at_sites)
    target = share_within_sites(sums.ClippedLevels(**added(answers)), site)
    unexplained = rest - target.between / target.total
    adjusted_r2 = rest - unexplained * (n - 1 - site_df) / (n - 1 - site_df - target.df)
    limits["clipped", "target"] = target.interval_around(adjusted_r2)
    return limits


def coverage(population: Population, consortia: int, rng: np.random.Generator) -> dict[tuple[str, str], float]:
    truth = population.truth(rng)
    sites = np.repeat(np.arange(len(population.sizes)), population.sizes)
    covered = dict.fromkeys(sorted(truth, key=lambda key: ("raw", "standardized", "clipped").index(key[0])), 0)
    for _ in range(consortia):
        x, levels = zip(*(population.draw(site, n, rng) for site, n in enumerate(population.sizes)), strict=True)
        for key, (low, high) in intervals(np.vstack(x), sites, np.concatenate(levels)).items():
            covered[key] += low <= truth[key] <= high
    return {key: count / consortia for key, count in covered.items()}


def main(consortia: int) -> None:
    rng = np.random.default_rng(2027)
    print(f"{'':42}raw            standardized   clipped")
    print("sites   columns tails     site target   " + "  site  target " * 3)
    lines = []
    for sites, width, tails, (site, target) in itertools.product(SIZES, WIDTHS, TAILS, EFFECTS):
        found = coverage(Population.of(sites, width, tails, site, target, rng), consortia, rng)
        lines.append(list(found.values()))
        print(f"{sites:8}{width:7} {tails:10}{site:4.0%} {target:6.0%} {_percents(lines[-1])}", flush=True)
    for name, summary in (("mean", np.mean), ("lowest", np.min), ("highest", np.max)):
        print(f"{name:38}{_percents(summary(lines, axis=0))}")
    print(f"{'kinds with 90 to 98 %':38}{_percents(np.mean(np.abs(np.array(lines) - 0.94) < 0.0401, axis=0))}")


def _percents(values: Iterable[float]) -> str:
    return "".join(f"{value:8.1%}" for value in values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("consortia", type=int, nargs="?", default=200, metavar="CONSORTIA")
    main(parser.parse_args().consortia)
