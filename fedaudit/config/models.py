"""Which encoder a study uses, and where a site keeps it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fedaudit.config.base import LocalPath, Settings


class Model(Settings):
    """An embedding as the study describes it. It names no file and no code, and is the same at all sites."""

    name: Literal["old_13M", "vitmae_111M", "vitmae_650M", "swift", "plugin"] = "old_13M"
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

    @model_validator(mode="after")
    def _every_setting_has_an_effect(self) -> Self:
        if self.token_order != "shuffled" and self.name != "old_13M":
            raise ValueError(f"token_order applies to old_13M only, not to {self.name}; remove it")
        if not self.untrained and (self.size != "published" or self.seed != 0):
            raise ValueError("size and seed describe random weights; remove them, or set untrained = true")
        if self.untrained and self.name == "plugin":
            raise ValueError("a plug-in has no untrained control; remove untrained, or name a built-in model")
        return self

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
    """An entry point of the group ``fedaudit.encoders``, for a study whose model is ``plugin``."""
