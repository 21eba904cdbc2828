"""The Python interface: `audit` and `load`, and the `Audit` that both return."""

from fedaudit.api.result import Audit
from fedaudit.api.running import audit, load

__all__ = ["Audit", "audit", "load"]
