from tests.report.conftest import audit, private

__all__ = ["audit", "private"]
