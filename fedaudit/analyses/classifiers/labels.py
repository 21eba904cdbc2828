"""What the outputs must say about how classifiers were trained."""

from fedaudit.results.schema import Results
from fedaudit.stats.classifiers.training import STAND_INS


def used_stand_ins(results: Results) -> bool:
    rows = (row for table in ("classifiers", "leakage") for row in results.tables.get(table, ()))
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
