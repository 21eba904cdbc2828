"""What every output must say about a run, wherever it is copied to."""

from fedaudit.config.policy import Budget
from fedaudit.config.study import Study
from fedaudit.results.schema import Results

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


def guarantee(budget: Budget) -> str:
    return f"ε = {budget.epsilon:g}, δ = {budget.delta:g}"


def privacy_label(study: Study) -> str | None:
    if not study.dp:
        return None
    return f"Differentially private at {guarantee(study.dp)}: all figures are noised, counts included."


def stamp(study: Study) -> str:
    """For the corner of a figure."""
    labels = []
    if study.synthetic:
        labels.append("Synthetic data.")
    if privacy := privacy_label(study):
        labels.append(privacy)
    return " ".join(labels)
