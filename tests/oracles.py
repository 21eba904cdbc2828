"""Pooled answers from other libraries."""

import contextlib
import io

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat
from scipy.spatial.distance import pdist
from skbio import DistanceMatrix
from skbio.stats.distance import permanova
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def pooled_permanova(x, groups, permutations=0):
    result = permanova(DistanceMatrix(pdist(x)), list(groups), permutations=permutations, seed=0)
    return result["test statistic"], result["p-value"]


def combat_estimates(x, covariates, **options):
    continuous = list(covariates.columns.drop(["site", "sex"]))
    with contextlib.redirect_stdout(io.StringIO()):
        return neuroCombat(x.T, covariates, "site", ["sex"], continuous, **options)


def pooled_combat(x, frame, fitted, with_model=False, **options):
    """neuroCombat fitted on some rows, and its estimates applied to all with their own age and sex."""
    fit = combat_estimates(x[fitted], frame.loc[fitted, ["site", "age", "sex"]], **options)
    estimates = fit["estimates"]
    design = np.column_stack([frame.sex == "M", frame.age]).astype(float)
    beta = np.linalg.lstsq(design[fitted], estimates["mod.mean"].T, rcond=None)[0]
    expected, sd = estimates["stand.mean"][:, 0] + design @ beta, np.sqrt(estimates["var.pooled"][:, 0])
    site = pd.Categorical(frame.site, sorted(frame.site.unique())).codes
    gamma, delta = estimates["gamma.star"][site], np.sqrt(estimates["delta.star"][site])
    applied = ((x - expected) / sd - gamma) / delta * sd + expected
    applied[fitted] = fit["data"].T
    return (applied, expected) if with_model else applied


def pooled_scores(x, fitted, components=20):
    return make_pipeline(StandardScaler(), PCA(components, svd_solver="full")).fit(x[fitted]).transform(x)


def training(frame):
    return (frame.split == "train").to_numpy()
