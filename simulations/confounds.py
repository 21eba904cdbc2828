"""How often a variable is named as a confound, in synthetic consortia with and without one.

    python simulations/confounds.py [--repeats 50]

The sums are taken from the pooled rows, which is quicker than a run and gives the same numbers. The estimates, the
tests and the thresholds are those of the report.
"""

import argparse
from itertools import product
from typing import NamedTuple

import numpy as np

from fedaudit.analyses.permanova.partition import leverage_squares_of_groups
from fedaudit.analyses.permanova.significance import ALPHA
from fedaudit.analyses.permanova.variance.confounds import confounds
from fedaudit.analyses.permanova.variance.findings import accounts_for_much
from fedaudit.analyses.permanova.variance.models import Models, Sums
from fedaudit.analyses.permanova.variance.tables import Confound
from fedaudit.stats.covariates import Products
from fedaudit.stats.permutation import Spectrum, p_value

VARIABLES = ("age", "diagnosis", "fd", "tr")
SIZES = ((120, 140), (50, 60, 70, 80), (216, 85, 79, 89, 67, 83, 48, 59, 41), (300, *[25] * 16))
WIDTHS = (1, 10, 100)


class Scenario(NamedTuple):
    """Each effect is in standard deviations of the noise, and each difference in motion in those of motion."""

    name: str
    variable: str
    term: str | None
    """What the variable should be named for, if anything."""
    motion_by_site: float = 0
    motion_by_diagnosis: float = 0
    motion: float = 0
    site: float = 0.4
    diagnosis: float = 0.3
    tr: float = 0


SCENARIOS = (
    Scenario("motion is unrelated to everything", "fd", None),
    Scenario("motion differs by site and diagnosis, and does nothing", "fd", None, 1.5, 1),
    Scenario("motion acts, and is alike in all groups", "fd", None, motion=0.7),
    Scenario("the TR differs by site, and does nothing", "tr", None),
    Scenario("motion is all of diagnosis's share", "fd", "diagnosis", 0, 1, 0.7, diagnosis=0),
    Scenario("motion is half or more of diagnosis's share", "fd", "diagnosis", 0, 0.7, 0.7, diagnosis=0.5),
    Scenario("motion is most of site's share", "fd", "site", 1, 0, 0.7, site=0.3),
    Scenario("the TR is most of site's share", "tr", "site", site=0.15, tr=1),
)


class Sample(NamedTuple):
    x: np.ndarray
    z: np.ndarray
    sites: np.ndarray


def draw(rng: np.random.Generator, scenario: Scenario, sizes: tuple[int, ...], width: int) -> Sample:
    """Motion is skewed, the noise has heavy tails, and the sites differ in spread and in their share of patients."""
    sites = np.repeat(np.arange(len(sizes)), sizes)
    n = len(sites)

    def spread_over_sites() -> np.ndarray:
        values = rng.permutation(np.linspace(-1, 1, len(sizes)))
        return (values / values.std())[sites]

    def pattern(rows: int = 1) -> np.ndarray:
        directions = rng.normal(size=(rows, width))
        if rows == 1:
            directions[0, 0] = abs(directions[0, 0])  # so that two effects on a single column do not cancel
        return directions / np.sqrt(np.mean(directions**2))

    is_patient = rng.random(n) < rng.uniform(0.35, 0.65, len(sizes))[sites]
    fd = rng.gamma(4, 0.5, n) + scenario.motion_by_site * spread_over_sites()
    fd += scenario.motion_by_diagnosis * is_patient
    tr = rng.permutation(np.resize([0.0, 1.0, 1.0], len(sizes)))[sites]
    x = rng.standard_t(5, (n, width)) * np.sqrt(0.6) * rng.uniform(0.8, 1.25, len(sizes))[sites, None]
    x += scenario.site * pattern(len(sizes))[sites]
    for values, effect in ((fd, scenario.motion), (is_patient, scenario.diagnosis), (tr, scenario.tr)):
        x += effect * values[:, None] * pattern()
    return Sample(x, np.column_stack([rng.uniform(20, 60, n), is_patient, fd, tr]), sites)


def less_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    means = np.array([values[groups == group].mean(axis=0) for group in np.unique(groups)])
    return values - means[groups]


def sums_around(sample: Sample, groups: np.ndarray) -> Sums:
    x = less_means(sample.x, groups)
    z = less_means(sample.z, groups)
    totals = {"n": len(x), "x": sample.x.sum(axis=0), "z": sample.z.sum(axis=0)}
    products = Products(**totals, xx=np.square(x).sum(axis=0), zz=z.T @ z, zx=z.T @ x)
    return Sums(VARIABLES, [(name, None) for name in VARIABLES], products)


def is_significant(sample: Sample, models: Models, row: Confound) -> bool:
    """PERMANOVA's test of the share that the row is about."""
    given = () if row.adjusted_for == "none" else ("site",)
    x = less_means(sample.x, sample.sites if given else 0 * sample.sites)
    eigenvalues = np.linalg.eigvalsh(x.T @ x)[::-1]
    lengths = np.square(x).sum(axis=1)
    n = models.left_by(given).df + 1
    gram = Spectrum(n, lengths.sum(), eigenvalues @ eigenvalues, lengths @ lengths * len(x) / n, eigenvalues[:20])
    groups = sample.sites if row.term == "site" else sample.z[:, 1].astype(int)
    leverages = leverage_squares_of_groups(np.bincount(groups).tolist(), len(x))
    share = models.share(row.term, given)
    return p_value(gram, share.r2 * models.total, share.df, leverages, seed=0) <= ALPHA


def is_named(sample: Sample, scenario: Scenario) -> bool:
    overall = sums_around(sample, 0 * sample.sites)
    total = overall.products.xx.sum()
    models = Models(np.bincount(sample.sites).tolist(), total, sums_around(sample, sample.sites), overall)
    largest = np.linalg.eigvalsh(np.atleast_2d(np.cov(sample.x.T)))[-1] * (len(sample.x) - 1)
    for row in confounds(models, "x", "diagnosis", largest):
        is_asked = row.variable == scenario.variable and scenario.term in (None, row.term)
        if is_asked and accounts_for_much(row) and is_significant(sample, models, row):
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=50, help="for each number of sites and of columns")
    repeats = parser.parse_args().repeats
    print("Named in, with", ", ".join(str(len(sizes)) for sizes in SIZES), "sites; and overall")
    for number, scenario in enumerate(SCENARIOS):
        rng = np.random.default_rng(number)
        named = [
            is_named(draw(rng, scenario, sizes, width), scenario)
            for sizes, width, _ in product(SIZES, WIDTHS, range(repeats))
        ]
        by_sites = np.reshape(named, (len(SIZES), -1)).mean(axis=1)
        print(f"{scenario.name}: {', '.join(f'{rate:.1%}' for rate in by_sites)}; {np.mean(named):.1%}", flush=True)


if __name__ == "__main__":
    main()
