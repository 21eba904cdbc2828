"""What the rest of fedaudit needs from a harmonization method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View

COMMON_OPTIONS = ("mean_only", "fit_on", "knots")
"""The keys of a study's harmonizer that every method with ComBat's model honours, plug-ins included."""


class Method(ABC):
    """A way to harmonize, which a study chooses with ``method = "NAME"``.

    A method appends one or more stages (see `Adjustment`) to a view of the features. ``fit`` does so at the
    coordinator. ``plan`` says beforehand what ``fit`` will ask of the sites, and they refuse anything else.

    Attributes
    ----------
    title
        What notes call the method's first stage, such as "ComBat".
    description
        It completes the sentence "Features were harmonized by ..." of the methods paragraph.
    references
        The sources that ``description`` and ``details`` cite.
    """

    title: str
    description: str
    references: Sequence[str] = ()
    options: ClassVar[tuple[str, ...]] = COMMON_OPTIONS
    """The keys of a study's harmonizer that the method honours. It is an error to set another."""
    refits_harmonized: ClassVar[bool] = False
    """A later stage is fitted on sums of features that an earlier stage has harmonized."""
    fewest_components: ClassVar[int] = 1
    """The least that its option ``components`` may be."""
    list_version: ClassVar[int] = 1
    """The version of the list of releases from which on fedaudit has had the method."""

    def check(self, study: Study, name: str) -> None:  # noqa: B027
        """Raise ``InputError`` if the harmonizer of this name cannot work with the rest of the study."""

    @abstractmethod
    async def fit(self, federation: Federation, view: View, rows: Selection, name: str) -> View:
        """Fit the pooled part, and return the harmonized view.

        Parameters
        ----------
        federation
            The sites to ask.
        view
            The features as they came.
        rows
            The participants to learn from.
        name
            The harmonizer's name in the study. Its settings are ``federation.study.harmonizers[name]``.
        """

    @abstractmethod
    def plan(self, scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
        """Yield every release that ``fit`` asks for, and return the harmonized view without its numbers."""

    @abstractmethod
    def rounds(self, settings: Harmonizer, pca_rounds: int) -> int:
        """How many rounds ``fit`` takes at most, if a PCA of the features takes ``pca_rounds``."""

    @abstractmethod
    def details(self, settings: Harmonizer) -> list[str]:
        """The settings as phrases for the methods paragraph, such as "location only"."""
