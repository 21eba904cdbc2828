"""One folder for each analysis: its computation, its private form, its findings, figures and section.

Importing this package registers every built-in statistic, step and analysis.
"""

import importlib
import pkgutil

from fedaudit import harmonizers, stats

_DRAWING = ("figures", "maps")
"""Modules with these endings import matplotlib, which neither a node's start nor a round should wait for."""

for _package, _path in [
    (stats.__name__, stats.__path__),
    (harmonizers.__name__, harmonizers.__path__),
    (__name__, __path__),
]:
    for _module in pkgutil.walk_packages(_path, f"{_package}."):
        if not _module.name.endswith(_DRAWING):
            importlib.import_module(_module.name)
