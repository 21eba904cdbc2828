"""What every output must say about a run, wherever it is copied to."""

from fedaudit.analyses.classifiers.training import STAND_INS
from fedaudit.config.policy import Budget
from fedaudit.config.study import Study
from fedaudit.report.results import Results

_CONTROLS = {"untrained": "its weights are random", "noise": "its model saw noise in place of each scan"}


def control_label(study: Study, features: str) -> str | None:
    model = study.embedding.models.get(features)
    if not model or not model.controls:
        return None
    return f"{features} is a control: {', and '.join(_CONTROLS[name] for name in model.controls)}."


def projection_label(results: Results, features: str) -> str | None:
    about = results.provenance.features.get(features)
    if not about or not about.projected_to:
        return None
    return (
        f"{features} was audited in a seeded random projection onto {about.projected_to:,} of its {about.width:,} "
        "dimensions, as a site's policy requires. All its columns can show more."
    )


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


def guarantee(budget: Budget) -> str:
    return f"ε = {budget.epsilon:g}, δ = {budget.delta:g}"


def privacy_label(study: Study) -> str | None:
    if not study.dp:
        return None
    return f"Differentially private at {guarantee(study.dp)}: all figures are noised, counts included."


def stamp(study: Study) -> str:
    """For the corner of a figure."""
    return " ".join(filter(None, ["Synthetic data." * study.synthetic, privacy_label(study)]))
