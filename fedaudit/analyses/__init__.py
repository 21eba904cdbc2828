"""One method a module, its site half beside its coordinator half.

Importing this package registers every statistic, step and analysis in it.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
