import os
import signal
from functools import cache

import ml_dtypes  # noqa: F401  (the tests name its types to NumPy)
import pytest
from hypothesis import settings

import toolkit as tk

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@cache
def has_cuda():
    try:
        tk.cat([[1]], device="cuda")
    except tk.ToolkitError:
        return False
    return True


def pytest_runtest_setup(item):
    # A background job ignores interrupts, and nbclient keeps them if its kernel fails to start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if item.get_closest_marker("gpu") and not has_cuda():
        pytest.skip("no GPU, and NUMBA_ENABLE_CUDASIM is not set")
    if (
        item.get_closest_marker("heavy")
        and pytest.importorskip("psutil").virtual_memory().available < 8e9
    ):
        pytest.skip("needs 8 GB of free memory")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def is_slow(device):
    """The simulator is plain Python, and gets smaller inputs."""
    return device == "cuda" and SIMULATED
