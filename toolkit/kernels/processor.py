"""What the CPU that we compile for can do, and what it is good at."""

import os

from llvmlite import binding
from numba import config

NAME: str = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)
HAS_FLOAT16 = "+f16c" in FEATURES and bool(config.ENABLE_AVX)
HAS_WIDE_VECTORS = "+avx512bw" in FEATURES

# On these, one core streams more slowly than it stores. Off x86, streaming is unmeasured.
_SKYLAKE_SERVERS = ("skylake-avx512", "cascadelake", "cooperlake")
_STREAMS_WELL = "+avx2" in FEATURES and NAME not in _SKYLAKE_SERVERS
STREAMS = {"0": False, "1": True}.get(os.environ.get("TENSORGLASS_STREAMING", ""), _STREAMS_WELL)
