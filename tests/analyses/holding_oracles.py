"""Leaving a site out, and confounding it with diagnosis, on pooled rows with scikit-learn and neuroCombat."""

import numpy as np
from neuroCombat.neuroCombat import aprior, bprior, it_sol
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.oracles import combat_estimates, pooled_combat, training


def pipeline(components=20):
    return make_pipeline(StandardScaler(), PCA(components, svd_solver="full"), LinearDiscriminantAnalysis())


def combat_with_a_new_site(x, frame, is_new):
    """neuroCombat on the other sites, and its empirical Bayes on the new site's residuals from their model."""
    fit = combat_estimates(x[~is_new], frame.loc[~is_new, ["site", "age", "sex"]])
    estimates = fit["estimates"]
    design = np.column_stack([frame.sex == "M", frame.age]).astype(float)
    beta = np.linalg.lstsq(design[~is_new], estimates["mod.mean"].T, rcond=None)[0]
    expected = estimates["stand.mean"][:, 0] + design[is_new] @ beta
    sd = np.sqrt(estimates["var.pooled"][:, 0])
    residuals = (x[is_new] - expected) / sd
    mean, variance = residuals.mean(axis=0), residuals.var(axis=0, ddof=1)
    gamma, delta = it_sol(
        residuals.T, mean, variance, mean.mean(), mean.var(ddof=1), aprior(variance), bprior(variance)
    )
    harmonized = x.copy()
    harmonized[~is_new] = fit["data"].T
    harmonized[is_new] = (residuals - gamma) / np.sqrt(delta) * sd + expected
    return harmonized


def without_site(x, frame, site, harmonization, components=20):
    """The true and the predicted levels of a site's people, and their probabilities, from all other sites' people."""
    is_new = (frame.site == site).to_numpy()
    if harmonization == "combat":
        x = combat_with_a_new_site(x, frame, is_new)
    model = pipeline(components).fit(x[~is_new], frame.diagnosis[~is_new])
    return frame.diagnosis[is_new].to_numpy(), model.predict(x[is_new]), model.predict_proba(x[is_new])


def resampled(x, frame, row, rng, draws, components=20, size=None):
    """The three accuracies of a row of the table ``confounding``, from samples of real rows that are so confounded.

    A sample is the largest that the training rows give without repeating anyone, or else repeats them up to ``size``.
    ComBat, the scaling, the components and LDA are fitted on it. Its rates in the test cells are weighed as the row's.
    """
    sides = dict.fromkeys(row.first_sites, 1) | dict.fromkeys(row.second_sites, -1)
    is_used = frame.site.isin(sides).to_numpy()
    x, frame = x[is_used], frame[is_used].reset_index(drop=True)
    cells = {key: people.index.to_numpy() for key, people in frame.groupby(["split", "site", "diagnosis"])}
    rarer = {site: min(len(cells["train", site, level]) for level in (row.control, row.case)) for site in sides}
    of_side = {side: sum(n for site, n in rarer.items() if sides[site] == side) for side in (1, -1)}

    def shares(tilt):
        return {
            (site, level): rarer[site] / of_side[side] / 2 * (1 + sign * tilt * side) / 2
            for site, side in sides.items()
            for level, sign in ((row.control, -1), (row.case, 1))
        }

    tested = frame.index[frame.split == "test"].to_numpy()
    accuracies = []
    for tilt in [row.confounding, -row.confounding] * draws:
        n = size or min(len(cells["train", *cell]) / share for cell, share in shares(tilt).items())
        drawn = []
        for cell, share in shares(tilt).items():
            drawn.append(np.resize(rng.permutation(cells["train", *cell]), max(1, round(n * share))))
        places = np.concatenate([*drawn, tested])
        sample, seen = frame.loc[places], x[places]
        fitted = training(sample)
        if row.harmonization == "combat":
            seen = pooled_combat(seen, sample, fitted)
        right = pipeline(components).fit(seen[fitted], sample.diagnosis[fitted]).predict(seen) == sample.diagnosis
        rates = right[~fitted].groupby([frame.site[tested], frame.diagnosis[tested]]).mean()
        accuracies.append([sum(share * rates[cell] for cell, share in shares(t).items()) for t in (tilt, 0, -tilt)])
    return np.mean(accuracies, axis=0)
