"""Views: recipes that turn a feature set into the numbers a statistic sees.

A view is a feature set followed by steps (harmonize, scale, project). It is named by the hash of its recipe,
so each step is sent once, and a node can keep what it has worked out.
"""

import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from fedaudit.protocol.affine import Affine
from fedaudit.protocol.design import Design
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.wire import Array, Model, encode

STEPS: dict[str, type["Step"]] = {}
"""Every step that this installation will run. A message can only name one of these."""


@dataclass(frozen=True)
class FittedRows:
    """What a step may learn from at one site: the moments of the rows that it is fitted on."""

    site: str
    features: Moments
    covariates: Moments


class Step(Model):
    """A change to every row of a site. Subclassing registers it."""

    is_public: ClassVar[bool] = False
    """It is a ``PublicStep``."""
    reweighs: ClassVar[bool] = False
    """It scales the features differently at each site, so its map must say whether the site keeps its weight."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if STEPS.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"There are two steps named {cls.__name__}.")

    def width(self, before: int) -> int:
        return before

    def design(self) -> Design:
        """The covariates that the step mixes into the features."""
        return Design()

    def fitted_on(self) -> Selection | None:
        """The rows from which the step learns something at each site, if it does."""
        return None

    def spares(self, site: str) -> bool:
        """Whether the step leaves that site's features as they are, whatever its numbers."""
        return False

    def shows(self) -> tuple[str, ...]:
        """The covariates whose sum over a group can be solved for from that group's sum after this step."""
        return ()

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        """The step's map of ``width`` columns at one site. It gets ``fitted`` if it is fitted on some rows."""
        raise NotImplementedError


class PublicStep(Step):
    """A step of ``dp`` mode: any function of a row that depends on no other row. Exact mode refuses it."""

    is_public: ClassVar[bool] = True

    def apply(self, x: Array, seed: int) -> Array:
        raise NotImplementedError


class Numbers(Model):
    """A part of a query that is the coordinator's to choose, such as a classifier. Arrays are that too."""


@dataclass(frozen=True)
class Recipe:
    key: str
    features: str = field(compare=False)
    width: int = field(compare=False)
    parent: "Recipe | None" = field(default=None, compare=False, repr=False)
    step: Step | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, features: str, width: int) -> "Recipe":
        """A feature set. With fewer columns than it has, its seeded projection onto that many."""
        return cls(hashlib.sha256(f"{width} {features}".encode()).hexdigest(), features, width)

    def then(self, step: Step) -> "Recipe":
        key = hashlib.sha256(f"{self.key} {type(step).__name__} ".encode() + encode(step)).hexdigest()
        return Recipe(key, self.features, step.width(self.width), self, step)

    def planned(self, kind: type[Step], width: int | None = None, **options: Any) -> "Recipe":
        """For the list of releases: a view with one more step, whose numbers are not known yet."""
        step = kind.model_construct(**options)
        return Recipe(f"{self.key} {terms(step)}", self.features, width or self.width, self, step)

    def lineage(self) -> Iterator["Recipe"]:
        """From the feature set to this view."""
        if self.parent:
            yield from self.parent.lineage()
        yield self

    def steps(self) -> list[Step]:
        return [stage.step for stage in self.lineage() if stage.step]

    def reweighed_stages(self) -> list["Recipe"]:
        """Those on the way to this view whose step scales the features differently at each site."""
        return [stage for stage in self.lineage() if stage.step and stage.step.reweighs]

    @property
    def is_harmonized(self) -> bool:
        """Whether there is any such stage."""
        return bool(self.reweighed_stages())

    @cached_property
    def outline(self) -> Hashable:
        """The recipe without its numbers."""
        return self.features, *map(terms, self.steps())

    @cached_property
    def narrowest(self) -> int:
        """How many numbers about each person survive the recipe."""
        return min(view.width for view in self.lineage())

    def describe(self) -> str:
        return " > ".join([self.features, *(type(step).__name__ for step in self.steps())])


def terms(value: Any) -> Hashable:
    """All of a query or a step that the study fixes: everything but the numbers that the coordinator works out."""
    if isinstance(value, Recipe):
        return value.outline
    if not isinstance(value, Model):
        return value
    fields = {name: inner for name, inner in vars(value).items() if not _is_numbers(inner)}
    return type(value).__name__, *((name, terms(fields[name])) for name in sorted(fields))


def _is_numbers(value: Any) -> bool:
    if isinstance(value, tuple) and value:
        return all(isinstance(inner, Numbers) for inner in value)
    return isinstance(value, np.ndarray | Numbers)


def _resolve(value: Any, info: ValidationInfo) -> Recipe:
    view = value if info.context is None else info.context["views"].get(value)
    if not isinstance(view, Recipe):
        raise ValueError("unknown view")
    return view


View = Annotated[Recipe, PlainValidator(_resolve), PlainSerializer(lambda view: view.key)]
