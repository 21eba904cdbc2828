"""The harmonization methods that a study can name: the built-in ones, and plug-ins that have been loaded."""

from collections.abc import Callable
from typing import TypeVar

from fedaudit.config.harmonizers import BLEND
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import declare_method
from fedaudit.errors import InputError, listing
from fedaudit.harmonizers.interface import LocationScaleHarmonizer
from fedaudit.harmonizers.method import Method
from fedaudit.plugins import Registry

M = TypeVar("M", bound=Method)

HARMONIZERS: Registry[Method | LocationScaleHarmonizer] = Registry(
    "harmonizer", "fedaudit.harmonizers", LocationScaleHarmonizer
)
"""Only a built-in method can be a ``Method``, which declares releases. A package offers the narrower interface."""


def built_in(name: str) -> Callable[[type[M]], type[M]]:
    """Register a class as the method that a study chooses with ``method = name``."""

    def register(method: type[M]) -> type[M]:
        HARMONIZERS.add_built_in(name, method())
        declare_method(name, method.list_version)
        return method

    return register


def plugin_methods(study: Study) -> list[str]:
    """The methods that the study names and that are not built in. Nothing is imported."""
    named = {settings.method for settings in study.harmonizers.values()}
    return sorted(named - set(HARMONIZERS.built_in))


def check_harmonizers(study: Study) -> None:
    """Find mistakes in a study's harmonizers early, without importing any plug-in.

    Raises
    ------
    InputError
        If a method is neither built in nor installed, or has an option that it would ignore.
    """
    for name, settings in study.harmonizers.items():
        if settings.method not in HARMONIZERS and settings.method not in HARMONIZERS.installed():
            choices = listing(HARMONIZERS.choices(), 20)
            raise InputError(
                f"The study's harmonizer {name} has the method {settings.method}, which is neither built in nor "
                f"installed. The choices are {choices}."
            )
        check_options(study, name)


def check_options(study: Study, name: str) -> None:
    """Raise ``InputError`` if the harmonizer of this name has an option that its method would ignore or cannot use."""
    settings = study.harmonizers[name]
    method = HARMONIZERS.get(settings.method)
    options = method.options if isinstance(method, Method) else Method.options
    for key in settings.model_dump(exclude_defaults=True, exclude={"method"}):
        if key not in options:
            raise InputError(
                f"The study's harmonizer {name} sets {key}, which does not apply to the method {settings.method}. "
                f"Its options are {listing(options)}."
            )
    if not isinstance(method, Method):
        return
    if settings.components is not None and settings.components < method.fewest_components:
        raise InputError(f"The study's harmonizer {name} needs components of {method.fewest_components} or more.")
    method.check(study, name)


def meant_for_sharing(study: Study) -> list[str]:
    """The names of the study's harmonizers whose rows are made to hide their site. No plug-in is imported."""
    return [name for name, settings in study.harmonizers.items() if settings.method == BLEND]
