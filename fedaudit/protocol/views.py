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
    """What a step may learn from at one site: the moments of the rows that it is fitted on.

    Attributes
    ----------
    site : str
        The site's name.
    features : Moments
        Those of the view before the step.
    covariates : Moments
        Those of the step's ``design()``, for the same people.
    reserve : FittedRows or None
        The same of those among them who are in the site's reserve, for a step that weighs it.
    """

    site: str
    features: Moments
    covariates: Moments
    reserve: "FittedRows | None" = None


class Step(Model):
    """A change to the features of everyone at a site, such as scaling, projecting or harmonizing.

    Subclassing registers the step under its class name, which must be unique. Its fields are what the coordinator
    sends: arrays are the coordinator's to choose, and all else must be as in the study's list of releases.

    A subclass implements ``affine``, which returns a map as data. That map never sees anyone's row. The other methods
    tell the rules of release what the step does. The rules trust them, so each must be overridden where its default is
    not true.

    Examples
    --------
    A step that multiplies each column by a number of the coordinator's::

        class Stretch(Step):
            factor: Vector

            def affine(self, width: int, fitted: FittedRows | None) -> Affine:
                require_shape(self.factor, width)
                return Affine(scale=self.factor)

        stretched = view.then(Stretch(factor=np.full(view.width, 2.0)))
    """

    is_public: ClassVar[bool] = False
    """It is a ``PublicStep``."""
    reweighs: ClassVar[bool] = False
    """It scales the features differently at each site, so its map must say whether the site keeps its weight."""
    weighs_reserve: ClassVar[bool] = False
    """It is fitted on all rows, and is also handed the moments of the site's reserve."""
    needs_site_means: ClassVar[bool] = False
    """Its numbers are made from every site's mean in all columns."""
    has_last_change: ClassVar[bool] = False
    """It overrides ``finished``."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if STEPS.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"There are two steps named {cls.__name__}.")

    def width(self, before: int) -> int:
        """The number of columns after the step, given the number before it."""
        return before

    def design(self) -> Design:
        """The covariates that the step mixes into the features."""
        return Design()

    def fitted_on(self) -> Selection | None:
        """The rows from which the step learns something at each site, if it does."""
        return None

    def spares(self, site: str) -> bool:
        """Whether the step leaves that site's features as they are, whatever its numbers.

        That holds for a harmonizer's reference site. Covariates cannot reach the features there, so the step is handed
        the real ones even where they are held constant at other sites. It needs them to check the pooled fit.
        """
        return False

    def shows(self) -> tuple[str, ...]:
        """The covariates whose sum over a group can be solved for from that group's sum after this step.

        For example, the mean of x − β · age, beside the mean of x, gives the mean age.
        """
        return ()

    def aligns_reserve(self) -> bool:
        """Whether the step's map depends on how the reserve's columns vary together, and not just on each by itself."""
        return False

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        """The step's map at one site.

        Parameters
        ----------
        width
            The number of columns before the step.
        fitted
            The site's moments over the rows that ``fitted_on`` names, or None if it names none.

        Returns
        -------
        Affine
            The map, which the node applies to everyone at the site.

        Raises
        ------
        Malformed
            If the step's arrays do not have the shapes that ``width`` calls for. ``require_shape`` checks that.
        """
        raise NotImplementedError

    def finished(self, rows: Array, design: Array) -> Array:
        """People's rows after the map, with any last change that is not affine. Each depends on that person alone.

        No moments are ever taken of these. They serve only to score classifiers, and for the site's own files.
        """
        return rows


class PublicStep(Step):
    """A step of ``dp`` mode: any function of a row that depends on no other row. Exact mode refuses it."""

    is_public: ClassVar[bool] = True

    def apply(self, x: Array, seed: int) -> Array:
        """The new row of each person in ``x``. Anything random must come from the study's ``seed``."""
        raise NotImplementedError


class Numbers(Model):
    """A part of a query that is the coordinator's to choose, such as a classifier. Arrays are that too."""


@dataclass(frozen=True)
class Recipe:
    """A view: a feature set, and the steps that follow it. It holds no data, and each site works it out for itself.

    An analysis starts from ``federation.view(name)`` and adds steps with ``then``. Each view on the way is a *stage*.
    In annotations the type is written ``View``, which lets a field of a query travel as the view's key.

    Attributes
    ----------
    key : str
        A hash of the feature set, its width, and every step with its numbers. Views with the same key are equal.
    features : str
        The name of the feature set.
    width : int
        The number of columns after the last step.
    parent : Recipe or None
        The view before the last step.
    step : Step or None
        The last step.

    Examples
    --------
    >>> from fedaudit.stats.moments import Linear
    >>> view = Recipe.of("alff", 116).then(Linear(most=20, weights=np.ones((116, 2))))
    >>> view.describe(), view.width
    ('alff > Linear', 2)
    """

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
        """This view with one more step."""
        key = hashlib.sha256(f"{self.key} {type(step).__name__} ".encode() + encode(step)).hexdigest()
        return Recipe(key, self.features, step.width(self.width), self, step)

    def planned(self, kind: type[Step], width: int | None = None, **options: Any) -> "Recipe":
        """For the list of releases: a view with one more step, whose numbers are not known yet.

        Parameters
        ----------
        kind
            The class of the step.
        width
            The most columns that the step may leave. By default it keeps this view's.
        **options
            The step's fields, without its arrays.
        """
        step = kind.model_construct(**options)
        return Recipe(f"{self.key} {terms(step)}", self.features, width or self.width, self, step)

    def lineage(self) -> Iterator["Recipe"]:
        """The stages, from the feature set to this view."""
        return iter((*self._earlier_stages, self))

    @cached_property
    def _earlier_stages(self) -> tuple["Recipe", ...]:
        return tuple(self.parent.lineage()) if self.parent else ()

    def steps(self) -> list[Step]:
        """The steps, in the order in which they are applied."""
        return [stage.step for stage in self.lineage() if stage.step]

    def reweighed_stages(self) -> list["Recipe"]:
        """The stages whose step scales the features differently at each site, as a harmonizer's does."""
        return [stage for stage in self.lineage() if stage.step and stage.step.reweighs]

    @cached_property
    def is_harmonized(self) -> bool:
        """Whether there is any such stage."""
        return bool(self.reweighed_stages())

    @cached_property
    def outline(self) -> Hashable:
        """The recipe without its numbers. It is by this that the list of releases knows a view."""
        return self.features, *map(terms, self.steps())

    @cached_property
    def narrowest(self) -> int:
        """How many numbers about each person survive the recipe."""
        return min(view.width for view in self.lineage())

    def describe(self) -> str:
        """The view as the ledger shows it, such as "alff > Combat > Scale"."""
        step_names = [type(step).__name__ for step in self.steps()]
        return " > ".join([self.features, *step_names])


def terms(value: Any) -> Hashable:
    """All of a query or a step that the study fixes: everything but the numbers that the coordinator works out."""
    if isinstance(value, Recipe):
        return value.outline
    if not isinstance(value, Model):
        return value
    fields = {name: inner for name, inner in vars(value).items() if not _is_numbers(inner)}
    fixed = [(name, terms(fields[name])) for name in sorted(fields)]
    return type(value).__name__, *fixed


def _is_numbers(value: Any) -> bool:
    if isinstance(value, tuple) and value:
        return all(isinstance(inner, Numbers) for inner in value)
    return isinstance(value, np.ndarray | Numbers)


def _resolve(value: Any, info: ValidationInfo) -> Recipe:
    """In a message a view is just its key, which must be that of a view that the node has been sent."""
    view = value if info.context is None else info.context["views"].get(value)
    if not isinstance(view, Recipe):
        raise ValueError("unknown view")
    return view


View = Annotated[Recipe, PlainValidator(_resolve), PlainSerializer(lambda view: view.key)]
"""The type of a view in annotations. ``Recipe`` describes its attributes and methods."""
