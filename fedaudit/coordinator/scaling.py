"""The coordinator's part in embedding: the consortium's scaling, and what readers must be told."""

from fedaudit.config.embedding import A424, SERIES
from fedaudit.config.models import ACTION_ATLAS, ACTION_MODELS, BRAINLM_MODELS, Model
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.refusals import Withheld
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import PolicyError
from fedaudit.federation.federation import Federation
from fedaudit.stats.quartiles import pooled_quartiles

_CONTROLS = {
    "untrained": "its weights are random, so it shows what the architecture and the input give without pretraining",
    "noise": "its model saw noise in place of each scan, so it shows what the scan's shape alone gives away",
}


def pool_scaling(rounds: Rounds, federation: Federation) -> Scaling | None:
    """Pool the median and interquartile range of each region's series, by which the nodes then scale them.

    Returns None if the nodes have their embeddings already, and so need no scaling.
    """
    any_hello = next(iter(rounds.hellos.values()))  # the handshake has checked that all describe the same features
    series = any_hello.features.get(SERIES)
    if series is None:
        return None
    try:
        lower, median, upper = federation.run(pooled_quartiles(federation, federation.view(SERIES))).T
    except Withheld as reason:
        raise PolicyError(
            f'The consortium\'s scaling cannot be pooled: {reason}. Change that, or set scaling = "scan" under '
            "[embedding] in the study, for which nothing leaves a site."
        ) from None
    scaling = Scaling(made_from=series.fingerprint, median=median.tolist(), iqr=(upper - lower).tolist())
    federation.note(
        "pooled_scaling",
        "Region series were scaled by the consortium's median and interquartile range, pooled in this run from "
        f"training and test participants alike (sha256:{scaling.sha256[:16]}).",
    )
    return scaling


def _other_atlas(model: Model, atlas: str) -> str | None:
    """The atlas that a built-in model was trained on, if the study's is another."""
    if model.name in BRAINLM_MODELS and atlas != A424:
        return A424
    if model.name in ACTION_MODELS and not atlas.upper().startswith("AAL"):
        return ACTION_ATLAS
    return None


def note_embedding(federation: Federation) -> None:
    """Tell the reader which feature sets are controls, and what the encoders were given."""
    settings = federation.study.embedding
    for name, model in settings.models.items():
        if model.controls:
            reasons = "; and ".join(_CONTROLS[label] for label in model.controls)
            federation.note("control", f"{name} is a control: {reasons}.")
        trained_on = _other_atlas(model, settings.atlas)
        if trained_on and not model.untrained:
            federation.note(
                "other_atlas", f"{name} was trained on the atlas {trained_on}, and is given {settings.atlas} here."
            )
        if model.tr:
            federation.note(
                "resampled",
                f"{name} got its series resampled to a TR of {model.tr:g} s, before they were cut to length. Scans "
                "that were recorded at a longer TR still lack the higher frequencies, which can give their site away.",
            )
    if settings.length:
        federation.note(
            "fixed_length",
            f"Encoders got the first {settings.length} frames of each run. "
            "Participants without so long a run count among those left out.",
        )
    elif settings.models:
        federation.note(
            "native_length",
            "Encoders got each scan at its native length. Length alone can give the site away, so a site effect "
            "in an embedding need not come from the signal.",
        )
