"""Harmonizers: a pooled part that the coordinator fits, and a local part that never leaves its site.

Each built-in method is one file here, such as ``combat.py``. Importing this package registers all of them.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
