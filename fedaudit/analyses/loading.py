"""Who may import a plug-in analysis or harmonizer.

A coordinator or a simulation loads what its own study names. A site loads only what its own site file lists: the
study comes from the coordinator, so it can ask for a plug-in and cannot make a site import one.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from fedaudit.analyses.base import Analysis
from fedaudit.analyses.registry import ANALYSES, chosen_analyses
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import declare_plugin
from fedaudit.errors import InputError, PolicyError, listing
from fedaudit.harmonizers.registry import HARMONIZERS, check_harmonizers, plugin_methods
from fedaudit.plugins import Registry
from fedaudit.results.schema import CONCLUSIONS, PluginSummary


def plugins_of(study: Study) -> list[PluginSummary]:
    """The plug-ins that a study needs, with the installed packages that offer them. Nothing is imported.

    Raises
    ------
    InputError
        If the study names an analysis or a harmonizer that is neither built in nor installed.
    """
    analyses = [name for name in chosen_analyses(study) if name not in ANALYSES.built_in]
    check_harmonizers(study)
    return [*_summaries(ANALYSES, analyses), *_summaries(HARMONIZERS, plugin_methods(study))]


def load_study_plugins(study: Study) -> None:
    """Check a study's analyses and harmonizers, and import its plug-ins. This is for whoever wrote the study."""
    for plugin in plugins_of(study):
        if plugin.kind == ANALYSES.kind:
            _load_analysis(plugin.name)
        else:
            HARMONIZERS.load(plugin.name)


def load_site_plugins(study: Study, listed: Collection[str]) -> None:
    """Import the plug-ins that a study needs at a site, if its site file lists every one of them.

    Raises
    ------
    PolicyError
        If one is not listed. Then none is imported.
    """
    unlisted = [plugin for plugin in plugins_of(study) if plugin.name not in listed]
    if unlisted:
        wanted = [*listed, *(plugin.name for plugin in unlisted)]
        names = ", ".join(f'"{name}"' for name in dict.fromkeys(wanted))
        raise PolicyError(
            f"The study needs {listing(map(str, unlisted))}, which this site's file does not list. A plug-in is code "
            f"that runs here with access to the data. If you trust it, put plugins = [{names}] at the top of the file."
        )
    load_study_plugins(study)


def load_named_plugins(names: Iterable[str]) -> None:
    """Import the analyses and harmonizers of these names, as a user asks in order to make a report again."""
    for name in names:
        analyses = ANALYSES.installed()
        harmonizers = HARMONIZERS.installed()
        if name not in analyses and name not in harmonizers:
            installed = listing([*analyses, *harmonizers], 20) or "none"
            raise InputError(f"There is no plug-in {name}. Installed: {installed}.")
        if name in analyses:
            _load_analysis(name)
        if name in harmonizers:
            HARMONIZERS.load(name)


def _summaries(registry: Registry[Any], names: Iterable[str]) -> list[PluginSummary]:
    return [PluginSummary(kind=registry.kind, name=name, package=registry.package_of(name)) for name in names]


def _load_analysis(name: str) -> None:
    ANALYSES.load(name, admit=partial(_admit, name))


def _admit(name: str, plugin: Analysis) -> None:
    """Refuse a plug-in whose results could be taken for another analysis's, and otherwise declare its releases."""
    if not getattr(plugin, "title", None) or not getattr(plugin, "tables", None):
        raise InputError(f"The analysis {name} must have a title, and at least one class of rows in tables.")
    taken = {f"the table {table}" for table in CONCLUSIONS}
    for other in ANALYSES.values():
        taken |= _names_in(other)
    if shared := sorted(taken & _names_in(plugin)):
        raise InputError(f"The analysis {name} has {listing(shared)}, and another analysis has that name too.")
    declare_plugin(name, plugin.releases)


def _names_in(analysis: Analysis) -> set[str]:
    tables = {f"the table {kind.table}" for kind in analysis.tables}
    rules = {f"the rule {rule.name}" for rule in analysis.rules}
    return tables | rules
