"""A federated audit of site effects in fMRI foundation-model embeddings.

The public interface is the commands, the files they write, the names in ``__all__``, and ``fedaudit.extend`` for
plug-ins. Every other submodule is internal. ``help(fedaudit.audit)`` has an example to start from.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fedaudit.errors import FedauditError, InputError

__version__ = "0.2.0"
__all__ = ["Audit", "FedauditError", "Harmonizer", "InputError", "audit", "load", "predict"]

if TYPE_CHECKING:
    from fedaudit.api import Audit, audit, load, predict
    from fedaudit.estimators.harmonizer import Harmonizer
else:

    def __getattr__(name: str) -> object:
        """Every command imports this package, and must not wait for pandas."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "fedaudit.estimators.harmonizer" if name == "Harmonizer" else "fedaudit.api"
        return getattr(import_module(module), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
