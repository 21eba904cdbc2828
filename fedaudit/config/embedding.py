"""How a study turns scans into embeddings, and what a site needs for that."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedaudit.config.base import LocalPath, Settings
from fedaudit.config.models import ACTION_ATLAS, ACTION_MODELS, LocalModel, Model
from fedaudit.config.scans import Preprocessing
from fedaudit.errors import listing

A424 = "A424"
REVISION = "1"
"""The version of the computation from scan to features. It rises only when their values change, to keep caches."""
SERIES = "region series"
"""What a node holds in place of BrainLM's embeddings until the consortium has its scaling."""


class Embedding(Settings):
    """The same at every site. It travels in the handshake, so it holds no path."""

    models: dict[str, Model] = Field(default_factory=dict)
    """By the name of the feature set that each one gives."""
    frames: Annotated[int, Field(ge=20)] | Literal["native"] = 200
    """What every encoder gets of each run. Native lengths can give the site away."""
    scaling: Literal["consortium", "scan", "none"] = "consortium"
    scaling_file: str | None = None
    """The consortium's scaling from an earlier run, beside the study file."""
    atlas: str = A424
    """Any other name stands for an image that each site's file points to, if its scans or its models need one."""
    preprocessing: Preprocessing = Preprocessing()

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_action(cls, data: Any) -> Any:
        """The defaults above are BrainLM's. A study of ACTION's models alone gets what those were trained on."""
        models = data.get("models") if isinstance(data, dict) else None
        if not isinstance(models, dict) or not models:
            return data
        for model in models.values():
            name = model.get("name") if isinstance(model, dict) else getattr(model, "name", None)
            if name not in ACTION_MODELS:
                return data
        return {"frames": "native", "scaling": "none", "atlas": ACTION_ATLAS, **data}

    @field_validator("scaling_file")
    @classmethod
    def _is_a_bare_name(cls, name: str | None) -> str | None:
        if name is not None and ("/" in name or not name.endswith(".json")):
            raise ValueError("put the file beside the study file, and give its name alone, as in 'scaling.json'")
        return name

    @model_validator(mode="after")
    def _scaling_and_names_fit(self) -> Self:
        if self.scaling_file and self.scaling != "consortium":
            raise ValueError(f"scaling_file holds a consortium's scaling; remove it, or scaling = {self.scaling!r}")
        for name, model in self.models.items():
            absent = [label for label in model.controls if label not in name.casefold()]
            if absent:
                raise ValueError(
                    f"the model {name!r} is a control, and every output must say so: "
                    f"name it {'_'.join([name, *absent])!r}, for example"
                )
            if model.name in ACTION_MODELS and self.atlas == A424:
                raise ValueError(f'{model.name} cannot read the atlas {A424}; set atlas = "{ACTION_ATLAS}"')
        return self

    def problems(self, features: Collection[str]) -> list[str]:
        """Where this table and the study's feature sets do not fit."""
        problems = []
        unlisted = [name for name in self.models if name not in features]
        if unlisted:
            problems.append(f"add {listing(unlisted)} to features, or remove it from embedding.models")
        if SERIES in features:
            problems.append(f"no feature set can be named {SERIES!r}")
        return problems

    @property
    def length(self) -> int | None:
        """The frames that a run needs, and is cut to. None if any length will do."""
        return self.frames if self.models and self.frames != "native" else None

    @property
    def resamples(self) -> bool:
        """Whether some model gets its series at a TR of its own."""
        return any(model.tr for model in self.models.values())

    @property
    def may_pool(self) -> bool:
        """Whether a run may have to find the consortium's scaling. Only a site knows what a plug-in reads."""
        return bool(self.models) and self.scaling == "consortium" and not self.scaling_file


class LocalEmbedding(Settings):
    """What only the site's own file may say."""

    fetched: LocalPath | None = None
    """The folder that ``fedaudit fetch --to`` filled, if not the default one."""
    cache: LocalPath | None = None
    """By default, ``cache`` in the site's output folder."""
    device: str = "auto"
    atlas: LocalPath | None = None
    """The label image, for a study whose atlas is not A424."""
    coordinates: LocalPath | None = None
    """Rows of label, X, Y, Z for that image. By default, its regions' centroids."""
    models: dict[str, LocalModel] = Field(default_factory=dict)
