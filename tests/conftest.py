import gc
import importlib
import os
import signal
from functools import cache

import ml_dtypes  # noqa: F401  (the tests name its types to NumPy)
import pytest
from hypothesis import settings

import toolkit as tk
from tests.stand_in import driver as stand_in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
STAND_IN = os.environ.get("STAND_IN") == "1"
ON_A_GPU = not (SIMULATED or STAND_IN)  # if the device tests run at all


def pytest_configure():
    if STAND_IN:
        stand_in.install()
        assert has_cuda(), stand_in.faults


@pytest.hookimpl(tryfirst=True)  # before -m chooses among them
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.get_closest_marker(name) for name in ("browser", "heavy", "notebooks")):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # the libraries are loaded by now, and need not be searched for garbage again


@pytest.fixture(autouse=STAND_IN)
def no_driver_faults():
    stand_in.faults.clear()
    yield
    importlib.import_module("numba.cuda").synchronize()
    assert stand_in.faults == []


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
        pytest.skip("no GPU, and neither NUMBA_ENABLE_CUDASIM nor STAND_IN is set")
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
    """The simulator and the stand-in are plain Python, and get smaller inputs."""
    return device == "cuda" and not ON_A_GPU


@pytest.fixture
def timed_once(monkeypatch):
    """For a test of what a GPU benchmark reports, and not of its figures."""
    from tensorglass.bench.clock import seconds

    monkeypatch.setattr(
        "tensorglass.bench.gpu.GpuBench.time", lambda _, call, repeats: seconds(call)
    )
    monkeypatch.setattr("tensorglass.bench.clock.ROUNDS", 1)
