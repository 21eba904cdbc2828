"""How a harmonizer from another package takes part in a run.

A plug-in supplies one function, from a site's means and variances to its shift γ and scale δ. All else is here, so a
plug-in asks for the same release as ComBat and no other. The coordinator chooses the α, β and σ by which those moments
are standardized, and a plug-in was not written with a dishonest choice in mind. So the site checks what it returns.
"""

import logging
from typing import ClassVar

import numpy as np

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.errors import InputError
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import MAX_WEIGHT_RATIO, SiteEstimates
from fedaudit.harmonizers.interface import LocationScaleHarmonizer, SiteMoments
from fedaudit.harmonizers.location_scale import (
    LocationScale,
    fit_pooled_part,
    plan_pooled_part,
    pooled_part_details,
    pooled_part_rounds,
)
from fedaudit.harmonizers.method import Method
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.protocol.affine import Affine
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array

_log = logging.getLogger(__name__)


class PluginError(InputError):
    """A plug-in is not loaded, has failed, or has returned what it may not."""


def loaded_plugin(name: str) -> LocationScaleHarmonizer:
    """The plug-in of this name. It is never imported here, since the name may come from a query or a stored fit."""
    plugin = HARMONIZERS.get(name)
    if not isinstance(plugin, LocationScaleHarmonizer):
        raise PluginError(f"The harmonization method {name} is not built in, and no such plug-in has been loaded.")
    if not plugin.description:
        raise PluginError(f"The harmonizer {name} needs a description, for the methods paragraph.")
    return plugin


class PluginMethod(Method):
    """The method of a plug-in that has been loaded."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._plugin = loaded_plugin(name)
        self.title = f"The plug-in {name}"
        self.description = self._plugin.description
        references = self._plugin.references
        self.references = [references] if isinstance(references, str) else references

    async def fit(self, federation: Federation, view: View, rows: Selection, name: str) -> View:
        mean_only = self._is_mean_only(federation.study.harmonizers[name])
        # A mistake in the plug-in shows here with its cause. At a site it could only be told to that site's operator.
        _estimate(self._name, _made_up_site(view.width), mean_only)
        pooled = await fit_pooled_part(federation, view, rows, name, self.title)
        return view.then(Plugin(rows=rows, model=pooled.model, sd=pooled.sd, method=self._name, mean_only=mean_only))

    def plan(self, scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
        mean_only = self._is_mean_only(scope.study.harmonizers[name])
        model = yield from plan_pooled_part(scope, view, rows, name)
        return view.planned(Plugin, rows=rows, model=model, method=self._name, mean_only=mean_only)

    def rounds(self, settings: Harmonizer, pca_rounds: int) -> int:
        return pooled_part_rounds(settings)

    def details(self, settings: Harmonizer) -> list[str]:
        removed = "location only" if self._is_mean_only(settings) else "location and scale"
        return [f"the plug-in {self._name}", removed, *pooled_part_details(settings)]

    def _is_mean_only(self, settings: Harmonizer) -> bool:
        return settings.mean_only or bool(self._plugin.mean_only)


class Plugin(LocationScale):
    """The stage of every plug-in. The list of releases fixes its ``method`` and ``mean_only``."""

    stored_as: ClassVar[str] = "plugin"
    format_version: ClassVar[int] = 2
    method: str
    mean_only: bool

    def plugin(self) -> str:
        return self.method

    def estimate(self, site: SiteMoments) -> tuple[Array, Array]:
        return _estimate(self.method, site, self.mean_only)

    def shows(self) -> tuple[str, ...]:
        # The plug-in may remove the site's mean exactly, and then the covariates' share is all that is left.
        return self.model.covariates

    def keeps_weight(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        return self.mean_only or super().keeps_weight(fitted, estimates)

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        """Where the plug-in fails, the map is out of range, so that the site declines every question about it.

        Declining for its weight would not do. A site can be excused from that and then adds its share all the same,
        which is safe only if the share is too small.
        """
        try:
            return super().affine(width, fitted)
        except PluginError as error:
            _log.warning("%s This site declines all questions about its features after it.", error)
            return Affine(offset=np.full(width, np.inf))

    def site_map(self, fitted: FittedRows, estimates: SiteEstimates) -> Affine:
        if not self.mean_only and self._outweighs_other_sites(fitted, estimates):
            raise PluginError(
                f"The harmonizer {self.method} leaves a feature at {fitted.site} with more than {MAX_WEIGHT_RATIO} "
                "times the pooled variance. If it is meant to remove no scale, give it mean_only = true."
            )
        return super().site_map(fitted, estimates)

    def _outweighs_other_sites(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        """Whether some feature keeps a variance far above σ².

        Suppose that a plug-in leaves the scale of small sites alone. With a tiny σ, the other sites would shrink their
        features to nothing and find their weights even, and a masked sum would be the small site's own.
        """
        adjusted = self.adjusted_features(fitted)
        weights = self.standardized(fitted, adjusted).variance / estimates["delta"][adjusted] ** 2
        return not (weights <= MAX_WEIGHT_RATIO).all()


def _estimate(name: str, site: SiteMoments, mean_only: bool) -> tuple[Array, Array]:
    """Call a plug-in, and return a finite shift and a positive scale for each feature, or raise ``PluginError``."""
    plugin = loaded_plugin(name)
    shape = site.mean.shape
    try:
        shift, scale = plugin.estimate(site)
        gamma = np.broadcast_to(np.asarray(shift, float), shape)
        delta = np.ones(shape) if mean_only else np.broadcast_to(np.asarray(scale, float), shape)
    except Exception as error:
        raise PluginError(
            f"The harmonizer {name} did not return a shift and a scale for each feature "
            f"({type(error).__name__}: {error})."
        ) from error
    if not (np.isfinite(gamma).all() and np.isfinite(delta).all() and (delta > 0).all()):
        raise PluginError(f"The harmonizer {name} must return finite shifts, and finite scales above 0.")
    return gamma, delta


def _made_up_site(width: int) -> SiteMoments:
    return SiteMoments(n=50, mean=np.linspace(-0.5, 0.5, width), variance=np.linspace(0.5, 2, width))
