"""The probes that need the rows themselves, and so have no federated form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.wire import Array

PROTOCOL = "cross-validated"
FOLDS = 5
PROBES = ("svm", "knn", "boosting", "ridge", "quadratic")
_NEIGHBOURS = 25
_COMPONENTS = 50
_WIDEST_FOR_TREES = 256
_MOST_IN_A_KERNEL_MATRIX = 8000
_MOST_LANDMARKS = 2000
"""With more training rows than this, ``quadratic`` approximates its kernel from so many of them."""


def cross_validated(probe: str, x: Array, site: NDArray[np.intp], seed: int) -> Array:
    """Predict each row's site by a pipeline that saw nothing of the row's fold.

    Parameters
    ----------
    probe
        One of ``PROBES``.
    x
        A row for each participant.
    site
        Each row's site, numbered from 0.
    seed
        For the folds, the PCA and the trees.

    Returns
    -------
    Array
        Two confusion matrices, with the true sites as rows: of the likeliest site, and of the least likely one.
    """
    from sklearn.model_selection import StratifiedKFold

    n_sites = site.max() + 1
    counts = np.zeros((2, n_sites, n_sites))
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(x, site):
        model = _pipeline(probe, len(train), x.shape[1], seed).fit(x[train], site[train])
        scores = _scores(probe, model, x[test], np.bincount(site[train]))
        np.add.at(counts[0], (site[test], scores.argmax(axis=1)), 1)
        np.add.at(counts[1], (site[test], scores.argmin(axis=1)), 1)
    return counts


def _scores(probe: str, model: Any, x: Array, site_sizes: NDArray[np.intp]) -> Array:
    """A score for each row and site. The higher it is, the likelier the fitted ``model`` finds the site."""
    from sklearn.preprocessing import scale

    if probe == "knn":
        # Neighbours have no class weights, so each vote counts for less the larger its site is.
        return model.predict_proba(x) / site_sizes
    scores = model.decision_function(x)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])  # of two classes, scikit-learn scores only the second
    if probe in ("ridge", "quadratic"):
        # With many columns, a site's scores are higher the fewer rows it has. Evening that out takes no labels.
        return scale(scores)
    return scores


def _pipeline(probe: str, n: int, width: int, seed: int) -> Any:
    """An unfitted scikit-learn pipeline for ``n`` training rows of ``width`` columns."""
    from sklearn.decomposition import PCA
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeClassifier
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler
    from sklearn.svm import SVC

    steps = [StandardScaler()]
    pca = PCA(min(_COMPONENTS, n), random_state=seed)
    if probe == "svm":
        # The same kernel either way. As a matrix it comes from BLAS, which is far quicker for wide rows.
        kernel = rbf_kernel if n <= _MOST_IN_A_KERNEL_MATRIX else "rbf"
        steps.append(SVC(kernel=kernel, gamma="auto", class_weight="balanced"))
    elif probe == "knn":
        if width > _COMPONENTS:
            steps.append(pca)
        steps.append(KNeighborsClassifier(min(_NEIGHBOURS, max(n // 4, 1))))
    elif probe == "ridge":
        steps.append(RidgeClassifier(alpha=width, class_weight="balanced"))
    elif probe == "quadratic":
        # Squared cosines compare how the columns covary, whatever a row's length.
        kernel = Nystroem("poly", degree=2, gamma=1, coef0=0, n_components=min(n, _MOST_LANDMARKS), random_state=seed)
        steps += [Normalizer(), kernel, RidgeClassifier(alpha=0.3, class_weight="balanced")]
    else:
        if width > _WIDEST_FOR_TREES:
            steps.append(pca)
        trees = HistGradientBoostingClassifier(
            max_iter=50,
            learning_rate=0.2,
            max_depth=4,
            max_bins=32,
            min_samples_leaf=10,
            l2_regularization=1,
            early_stopping=False,
            class_weight="balanced",
            random_state=seed,
        )
        steps.append(trees)
    return make_pipeline(*steps)
