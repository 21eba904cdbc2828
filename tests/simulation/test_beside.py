import os

import pytest

from fedaudit.errors import FedauditError, InputError
from fedaudit.simulation.beside import in_a_fork


def refuse():
    raise InputError("No room.")


def test_a_job_is_done_by_another_process():
    with in_a_fork(os.getppid) as result:
        assert result() == os.getpid()


@pytest.mark.parametrize(
    ("job", "kind", "message"), [(refuse, InputError, "No room"), (lambda: os._exit(9), FedauditError, "status 9")]
)
def test_a_failed_job_raises_here(job, kind, message):
    with in_a_fork(job) as result, pytest.raises(kind, match=message):
        result()
