import os

import pytest

from fedaudit.errors import FedauditError, InputError
from fedaudit.simulation.beside import in_a_fork, shared_with_forks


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


def test_an_item_that_a_fork_has_taken_is_not_given_again():
    items = shared_with_forks("abcde")
    assert next(items) == "a"
    with in_a_fork(lambda: [next(items), next(items)]) as result:
        assert result() == ["b", "c"]
    assert list(items) == ["d", "e"]


def test_two_processes_take_each_item_once_between_them():
    items = shared_with_forks(range(5000))
    with in_a_fork(lambda: list(items)) as result:
        assert sorted([*items, *result()]) == list(range(5000))
