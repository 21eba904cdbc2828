"""What every output must say about a run, wherever it is copied to."""

from fedaudit.config.study import Study

_CONTROLS = {"untrained": "its weights are random", "noise": "its model saw noise in place of each scan"}


def control_label(study: Study, features: str) -> str | None:
    model = study.embedding.models.get(features)
    if not model or not model.controls:
        return None
    return f"{features} is a control: {', and '.join(_CONTROLS[name] for name in model.controls)}."


def privacy_label(study: Study) -> str | None:
    return None


def stamp(study: Study) -> str:
    """For the corner of a figure."""
    return " ".join(filter(None, ["Synthetic data." * study.synthetic, privacy_label(study)]))
