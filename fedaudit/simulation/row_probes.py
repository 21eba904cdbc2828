"""The probes that need the rows themselves, and so have no federated form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.wire import Array

PROTOCOL = "cross-validated"
FOLDS = 5
PROBES = ("svm", "knn", "boosting")
_NEIGHBOURS = 25
_COMPONENTS = 50
_WIDEST_FOR_TREES = 256
_MOST_IN_A_KERNEL_MATRIX = 8000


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
        The confusion matrix, with the true sites as rows.
    """
    from sklearn.model_selection import StratifiedKFold

    n_sites = site.max() + 1
    counts = np.zeros((n_sites, n_sites))
    for train, test in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(x, site):
        model = _pipeline(probe, len(train), x.shape[1], seed).fit(x[train], site[train])
        if probe == "knn":
            # Neighbours have no class weights, so each vote counts for less the larger its site is.
            predicted = (model.predict_proba(x[test]) / np.bincount(site[train])).argmax(axis=1)
        else:
            predicted = model.predict(x[test])
        np.add.at(counts, (site[test], predicted), 1)
    return counts


def _pipeline(probe: str, n: int, width: int, seed: int) -> Any:
    """An unfitted scikit-learn pipeline for ``n`` training rows of ``width`` columns."""
    from sklearn.decomposition import PCA
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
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
