"""What every output must say about a run, wherever it is copied to."""

import math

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


def rounded_up(epsilon: float) -> str:
    """A bound on ε as text, which never claims more than the bound does."""
    return f"{math.ceil(100 * epsilon) / 100:g}"


def guarantee_of_run(results: Results) -> str:
    """The ε and δ of a private run. With shared noise, that is ε under its assumption and under none."""
    assert results.study.dp
    shared = results.provenance.shared_noise
    if shared is None:
        return guarantee(results.study.dp)
    return (
        f"{guarantee(results.study.dp)} if {shared.honest_nodes} of the {len(results.provenance.nodes)} nodes are "
        f"honest, and ε = {rounded_up(shared.epsilon_without_trust)} if only a site's own is"
    )


def privacy_label(results: Results) -> str | None:
    if not results.study.dp:
        return None
    return f"Differentially private at {guarantee_of_run(results)}: all figures are noised, counts included."


def stamp(results: Results) -> str:
    """For the corner of a figure."""
    labels = []
    if results.study.synthetic:
        labels.append("Synthetic data.")
    if privacy := privacy_label(results):
        labels.append(privacy)
    return " ".join(labels)
