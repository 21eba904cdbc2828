"""The examples in the protocol's docstrings run, and print what they say."""

import doctest

import pytest

from fedaudit.protocol import affine, moments, registry, selection, views


@pytest.mark.parametrize("module", [affine, moments, registry, selection, views], ids=lambda module: module.__name__)
def test_the_examples_run(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted > 0
    assert outcome.failed == 0
