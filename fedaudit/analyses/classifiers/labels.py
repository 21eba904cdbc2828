"""What the outputs must say about how classifiers were trained."""

from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.training import STAND_INS

STAND_IN_METHODS = (
    "Logistic regression and the RBF-kernel SVM were fitted with scikit-learn on synthetic stand-ins, drawn "
    "from the released means and covariances of the training participants, and scored on real participants."
)
PRIVATE_METHODS = (
    "Classifiers were linear discriminant analysis (LDA) from noisy moments and logistic regression by "
    "federated DP-SGD, scored on test participants with 95 % intervals that cover sampling and noise. LDA was "
    "repeated after subtracting each site's noisy mean, as estimated from half of the training participants."
)


def used_stand_ins(results: Results) -> bool:
    rows = [*results.tables.get("classifiers", ()), *results.tables.get("leakage", ())]
    return any(row.get("trained_on") == STAND_INS for row in rows)


def training_label(results: Results) -> str:
    """How the classifiers that moments do not determine were trained."""
    if used_stand_ins(results):
        return (
            "logistic and rbf (an SVM) were trained on synthetic stand-ins, drawn from the training rows' means and "
            "covariances, and scored on real test rows."
        )
    has_rbf = any(row["classifier"] == "rbf" for row in results.tables.get("classifiers", ()))
    return "rbf is a least-squares approximation of a kernel SVM." if has_rbf else ""
