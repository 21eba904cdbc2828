"""The Python interface: `audit` and `load`, the `Audit` that both return, and `predict`."""

from fedaudit.api.prediction import predict
from fedaudit.api.result import Audit
from fedaudit.api.running import audit, load

__all__ = ["Audit", "audit", "load", "predict"]
