from tests.enrolment.conftest import here, joined

__all__ = ["here", "joined"]
