"""dp mode's accounting and its space, worked out without fedaudit or Opacus."""

import numpy as np
import pandas as pd
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.preprocessing import normalize


def delta(epsilon, mu):
    """By the definition: the mean of (1 − exp(ε − L))⁺, where the privacy loss L is N(μ²/2, μ²)."""
    start = epsilon / mu - mu / 2
    return quad(lambda z: -np.expm1(-mu * z) * np.exp(-((start + z) ** 2) / 2), 0, 40, epsabs=0)[0] * norm.pdf(0)


def epsilon(mu, at):
    return brentq(lambda own: delta(own, mu) - at, 0, mu**2 / 2 + 8 * mu)


def strength(of, at):
    return brentq(lambda mu: delta(of, mu) - at, of / 20, of / 20 + 10)


def clipped(x, centre, radius):
    deviations = x - centre
    is_far = np.linalg.norm(deviations, axis=1, keepdims=True) > radius
    return np.where(is_far, normalize(deviations), deviations / radius)


def adjusted_r2(x, labels):
    x = pd.DataFrame(x)
    labels = np.asarray(labels)
    within = (x - x.groupby(labels).transform("mean")).pow(2).to_numpy().sum() / (len(x) - len(set(labels)))
    return 1 - within / x.var().sum()
