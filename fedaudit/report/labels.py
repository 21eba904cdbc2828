"""What every output must say about a run, wherever it is copied to."""

from fedaudit.config.policy import Budget
from fedaudit.config.study import Study

_CONTROLS = {"untrained": "its weights are random", "noise": "its model saw noise in place of each scan"}


def control_label(study: Study, features: str) -> str | None:
    model = study.embedding.models.get(features)
    if not model or not model.controls:
        return None
    return f"{features} is a control: {', and '.join(_CONTROLS[name] for name in model.controls)}."


def guarantee(budget: Budget) -> str:
    return f"ε = {budget.epsilon:g}, δ = {budget.delta:g}"


def privacy_label(study: Study) -> str | None:
    if not study.dp:
        return None
    return f"Differentially private at {guarantee(study.dp)}: all figures are noised, counts included."


def stamp(study: Study) -> str:
    """For the corner of a figure."""
    return " ".join(filter(None, ["Synthetic data." * study.synthetic, privacy_label(study)]))
