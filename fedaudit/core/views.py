"""Views: recipes that turn a feature set into the numbers a statistic sees.

A view is a feature set followed by steps (harmonize, scale, project). It is named by the hash of its recipe,
so each step is sent once, and a node can keep what it has worked out.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from fedaudit.config.study import Study, Variable
from fedaudit.core.selection import Selection
from fedaudit.core.wire import Array, Model, encode
from fedaudit.data.cohort import Cohort

STEPS: dict[str, type["Step"]] = {}
"""Every step that this installation will run. A message can only name one of these."""


class Step(Model):
    """A change to every row of a site. Subclassing registers it."""

    is_public: ClassVar[bool] = False
    """A row's result depends on no other row, so ``dp`` mode may use the step."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if STEPS.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"There are two steps named {cls.__name__}.")

    def width(self, before: int) -> int:
        return before

    def fitted_on(self) -> Selection | None:
        """The rows from which the step learns something at each site, if it does."""
        return None

    def shows(self) -> tuple[str, ...]:
        """The covariates whose sum over a group can be solved for from that group's sum after this step."""
        return ()

    def apply(self, x: Array, site: "SiteData") -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Recipe:
    key: str
    features: str = field(compare=False)
    width: int = field(compare=False)
    parent: "Recipe | None" = field(default=None, compare=False, repr=False)
    step: Step | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, features: str, width: int) -> "Recipe":
        return cls(hashlib.sha256(features.encode()).hexdigest(), features, width)

    def then(self, step: Step) -> "Recipe":
        key = hashlib.sha256(f"{self.key} {type(step).__name__} ".encode() + encode(step)).hexdigest()
        return Recipe(key, self.features, step.width(self.width), self, step)

    def lineage(self) -> Iterator["Recipe"]:
        """From the feature set to this view."""
        if self.parent:
            yield from self.parent.lineage()
        yield self

    @cached_property
    def outline(self) -> Hashable:
        """All that the rules of release look at. They do not look at a step's numbers."""
        own = (self.step.fitted_on(), self.step.shows(), type(self.step)) if self.step else self.features
        return self.parent and self.parent.outline, own, self.width

    @cached_property
    def narrowest(self) -> int:
        """How many numbers about each person survive the recipe."""
        return min(view.width for view in self.lineage())

    def describe(self) -> str:
        return " > ".join(type(view.step).__name__ if view.step else self.features for view in self.lineage())


def _resolve(value: Any, info: ValidationInfo) -> Recipe:
    view = value if info.context is None else info.context["views"].get(value)
    if not isinstance(view, Recipe):
        raise ValueError("unknown view")
    return view


View = Annotated[Recipe, PlainValidator(_resolve), PlainSerializer(lambda view: view.key)]


def block_key(view: View, directions: Array) -> str:
    """Blocks of one view differ in every row, so the first few tell them apart."""
    return hashlib.sha256(view.key.encode() + directions[:256].tobytes()).hexdigest()[:32]


_ROOM, _SMALL_ROOM = 350_000_000, 64_000_000
"""Bytes for a site's large views, less twice its data; and for the small ones, which large ones never push out."""


class _Recent(OrderedDict[str, Array]):
    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def make_room(self, size: int) -> None:
        held = sum(x.nbytes for x in self.values())
        while self and held + size > self._room:
            held -= self.popitem(last=False)[1].nbytes


class SiteData:
    """One site's cohort, with the views that have been worked out for it."""

    def __init__(self, cohort: Cohort, study: Study) -> None:
        self.cohort = cohort
        self.study = study
        room = max(_ROOM - 2 * sum(own.values.nbytes for own in cohort.features.values()), 0)
        self._large, self._small = _Recent(room), _Recent(_SMALL_ROOM)
        self.captured: dict[str, Array] = {}
        """By ``block_key``, each person's squared length along each block of directions that the site was sent."""

    def evaluate(self, view: View) -> Array:
        size = 8 * view.width * len(self.cohort.ids)
        kept = self._large if size > _SMALL_ROOM / 8 else self._small
        if view.key not in kept:
            features = self.cohort.features[view.features]
            before = self.evaluate(view.parent) if view.parent else features.values
            kept.make_room(size)
            x = view.step.apply(before, self) if view.step else before.take(features.order, axis=1)
            x.flags.writeable = False
            kept[view.key] = x
        kept.move_to_end(view.key)
        return kept[view.key]

    def mask(self, rows: Selection) -> Any:
        return rows.mask(self.cohort, self.study)

    def design(self, covariates: Sequence[str]) -> Array:
        columns = design_columns(self.study.variables, covariates)
        return design_matrix(columns, self.cohort.variables, len(self.cohort.ids))


Column = tuple[str, str | None]
"""A continuous covariate and None, or a categorical one and the level that the column indicates."""


def design_columns(variables: Mapping[str, Variable], covariates: Sequence[str]) -> list[Column]:
    """One for each continuous covariate, and one for each level of a categorical one but its first."""
    levels = {name: variables[name].levels for name in covariates}
    return [(name, level) for name, own in levels.items() for level in (own[1:] if own else [None])]


def design_matrix(columns: Sequence[Column], values: Mapping[str, Any], n: int) -> Array:
    matrix = [values[name] if level is None else values[name] == level for name, level in columns]
    return np.array(matrix, dtype=float).reshape(len(columns), n).T
