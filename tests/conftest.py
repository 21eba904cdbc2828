import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from fedaudit.processes import collecting_seldom

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# The arrays are small, and two workers share the cores.
os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"))
threadpool_limits(1)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No test cuts the power, so none needs to wait for the disk.
os.fsync = lambda descriptor: None


@pytest.fixture(scope="session", autouse=True)
def quick_searches_for_garbage():
    """Searches for garbage, which nilearn starts for each image, pass over all that the tests have imported."""
    gc.collect()
    gc.freeze()
    with collecting_seldom():
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and fixtures that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared is absent")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)
