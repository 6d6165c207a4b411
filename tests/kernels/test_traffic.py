"""What each case asks of a GPU, as the stand-in counts it. docs/performance.md has the counts."""

from collections import Counter

import pytest
from numba import cuda

from tests.conftest import STAND_IN
from tests.stand_in import driver as stand_in
from tests.stand_in.ptx import SECTOR

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not STAND_IN, reason="needs STAND_IN=1")]
SIDE = 256
MOST_SECTORS = 1.1  # times the fewest that the passes need
LAUNCHES = {"quantize nvfp4": 3, "quantize int8, axis=1": 3, "quantize int8": 3}


def counted(work):
    cuda.synchronize()
    with cuda.defer_cleanup():
        stand_in.events.clear()
        stand_in.sectors.clear()
        kept = work.call()  # noqa: F841  (freeing it would wait)
        kinds = Counter(kind for kind, _ in stand_in.events)
        cuda.synchronize()
    return sum(stand_in.sectors) * SECTOR / work.traffic, kinds


def test_sectors_launches_transfers_and_waits():
    """With `-s`, it prints the table."""
    from tensorglass.bench.bandwidth import workloads
    from tensorglass.bench.gpu import GpuBench

    for work in workloads(GpuBench(), SIDE):
        sectors, kinds = counted(work)
        print(f"{work.name:40}{sectors:.3f}  {dict(kinds)}")
        assert 1 <= sectors <= MOST_SECTORS, work.name
        assert kinds["launch"] == LAUNCHES.get(work.name, 1), work.name
        assert kinds["copy"] == 0, work.name
        assert kinds["wait"] == (1 if work.name.startswith("quantize") else 0), work.name
