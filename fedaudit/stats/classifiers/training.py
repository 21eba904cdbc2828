"""The four classifiers, fitted at the coordinator from released moments."""

import warnings
from asyncio import gather

import numpy as np

from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation
from fedaudit.stats.classifiers.classes import Classes, Problem, class_covariances, class_moments
from fedaudit.stats.classifiers.discriminants import linear_discriminant, quadratic_discriminant
from fedaudit.stats.classifiers.models import Classifier, LinearScores, SupportVectors, gaussian_kernel
from fedaudit.stats.classifiers.standins import DRAWS, StandIns, stand_ins
from fedaudit.stats.site_pairs import MOST_SITES

MOMENTS = "moments"
STAND_INS = "stand-ins"
TRAINED_ON = {"lda": MOMENTS, "logistic": STAND_INS, "rbf": STAND_INS, "qda": MOMENTS}
"""The classifiers, in the order of every table. All are scored on real test rows."""


async def trained(federation: Federation, problem: Problem, *, equal_priors: bool = False) -> dict[str, Classifier]:
    """Fit the classifiers, in the order of ``TRAINED_ON``. With ``equal_priors`` they aim at balanced accuracy.

    ``rbf`` has a machine for each pair of classes, so it is left out where those are more than ``MOST_SITES`` sites.
    """
    classes, covariances, synthetic = await gather(
        class_moments(federation, problem), class_covariances(federation, problem), stand_ins(federation, problem)
    )
    models: dict[str, Classifier] = {}
    models["lda"] = linear_discriminant(classes, equal_priors=equal_priors)
    models["logistic"] = logistic(synthetic, equal_priors)
    if problem.target == SITE and len(federation.sites) > MOST_SITES:
        federation.note(
            "site_classifiers_limited",
            f"With more than {MOST_SITES} sites, the site is told by lda, logistic and qda, and not by rbf, which has "
            "a machine for each pair of sites. Their confusion matrices are not kept.",
        )
    else:
        models["rbf"] = support_vector_machine(synthetic, _gamma(classes), equal_priors)
    models["qda"] = quadratic_discriminant(classes, covariances, equal_priors=equal_priors)
    return models


def logistic(synthetic: StandIns, equal_priors: bool) -> LinearScores:
    """Logistic regression, with the stand-ins weighted so that the penalty is that of C = 1 on the real rows."""
    from sklearn.exceptions import ConvergenceWarning  # here, so that nodes start without scikit-learn
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = LogisticRegression(solver="newton-cg", tol=1e-6).fit(synthetic.x, synthetic.labels, synthetic.weights)
    weights = fit.coef_.T
    offset = fit.intercept_
    if len(synthetic.classes) == 2:
        # scikit-learn scores only the second of two classes. The first then scores 0.
        weights = np.column_stack([0 * weights, weights])
        offset = np.append(0, offset)
    if equal_priors:
        class_sizes = np.bincount(synthetic.labels, synthetic.weights)
        offset = offset - np.log(class_sizes)
    return LinearScores(classes=synthetic.classes, components=len(weights), weights=weights, offset=offset)


def support_vector_machine(synthetic: StandIns, gamma: float, equal_priors: bool) -> SupportVectors:
    """A machine with a Gaussian kernel, in which the stand-ins of one participant share C = ``DRAWS``."""
    from sklearn.svm import SVC

    # libsvm would work the kernel out one entry at a time. Once it is known, shrinking only costs time.
    machine = SVC(kernel="precomputed", shrinking=False, class_weight="balanced" if equal_priors else None)
    machine.fit(gaussian_kernel(synthetic.x, synthetic.x, gamma), synthetic.labels, DRAWS * synthetic.weights)
    # With two classes, scikit-learn turns libsvm's signs round.
    sign = -1 if len(synthetic.classes) == 2 else 1
    return SupportVectors(
        classes=synthetic.classes,
        components=synthetic.x.shape[1],
        gamma=gamma,
        counts=machine.n_support_.tolist(),
        vectors=synthetic.x[machine.support_],
        coefficients=sign * machine.dual_coef_,
        intercepts=sign * machine.intercept_,
    )


def _gamma(classes: Classes) -> float:
    """scikit-learn's ``gamma="scale"`` on the real rows: 1 / (columns × the variance of all their entries)."""
    width = len(classes.scatter)
    entries = classes.n.sum() * width
    mean = (classes.n @ classes.means).sum() / entries
    variance = np.trace(classes.scatter) / entries - mean**2
    return float(1 / (width * variance))
