"""Which encoder a study uses, and where a site keeps it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fedaudit.config.base import LocalPath, Settings, added

ACTION_MODELS = ("action_transformer", "action_gcn")
ACTION_ATLAS = "AAL116"
ACTION_REGIONS = 116
BRAINLM_MODELS = ("old_13M", "vitmae_111M", "vitmae_650M")
INPUT_LAYER = "input"
"""The name of the layer that is a model's own input, before any of its weights."""
METHODS_FACT = "methods sentence"
"""The entry of a fingerprint in which a plug-in describes itself."""


class Model(Settings):
    """An embedding as the study describes it. It names no file and no code, and is the same at all sites."""

    name: Literal["old_13M", "vitmae_111M", "vitmae_650M", "swift", "action_transformer", "action_gcn", "plugin"] = (
        "old_13M"
    )
    token_order: Literal["shuffled", "natural"] = "shuffled"
    """The order in which ``old_13M`` reads its tokens. It was trained on shuffled ones."""
    untrained: bool = False
    """A control: seeded random weights in place of the checkpoint."""
    size: Literal["published", "small"] = "published"
    """The size of an untrained model."""
    seed: int = Field(default=0, ge=0)
    """The seed of an untrained model's weights."""
    noise: bool = False
    """A control: noise of each scan's shape in place of the scan."""
    layer: str | None = added(None, min_length=1)
    """The layer to audit, of a model that has several. By default, its embedding."""
    tr: float | None = added(None, ge=0.1, le=10)
    """Seconds between frames, to which region series are resampled before they are cut to length."""

    @model_validator(mode="after")
    def _every_setting_has_an_effect(self) -> Self:
        if self.token_order != "shuffled" and self.name != "old_13M":
            raise ValueError(f"token_order applies to old_13M only, not to {self.name}; remove it")
        if not self.untrained and (self.size != "published" or self.seed != 0):
            raise ValueError("size and seed describe random weights; remove them, or set untrained = true")
        if self.size != "published" and self.name in (*ACTION_MODELS, "plugin"):
            raise ValueError(f"{self.name} has one size only; remove size")
        if self.layer and self.name in (*BRAINLM_MODELS, "swift"):
            raise ValueError(f"{self.name} gives its embedding only; remove layer")
        if self.layer == INPUT_LAYER and self.untrained:
            raise ValueError("a model's input does not depend on its weights; remove untrained")
        if self.tr and self.name == "swift":
            raise ValueError("only region series are resampled, and swift reads volumes; remove tr")
        return self

    @property
    def reads_correlations(self) -> bool:
        """Whether the model sees only correlations between regions, which no scaling changes."""
        return self.name in ACTION_MODELS

    @property
    def is_pretrained(self) -> bool:
        """Whether its features come from trained weights and real scans."""
        return not self.controls and self.layer != INPUT_LAYER

    @property
    def controls(self) -> tuple[str, ...]:
        """The labels that every output made from this embedding must carry."""
        labels = []
        if self.untrained:
            labels.append("untrained")
        if self.noise:
            labels.append("noise")
        return tuple(labels)


class LocalModel(Settings):
    """What only the site's own file may say about an encoder."""

    weights: LocalPath | None = None
    """A checkpoint file or its folder. By default, the one that ``fedaudit fetch`` stored."""
    plugin: str | None = None
    """For a study whose model is ``plugin``: an entry point of ``fedaudit.encoders``, or ``brainmarks:MODEL``."""
