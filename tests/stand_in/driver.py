"""The driver's calls, in Python. Two devices, whose memory is the host's.

Queued work runs as late as CUDA allows: only when something waits for its stream. So a missing wait
gives wrong bits. A misaligned or stray access, or the use of a destroyed stream, goes in `faults`.
"""

import ctypes
import subprocess
import tempfile
import threading
from collections import defaultdict, deque
from itertools import count
from pathlib import Path
from typing import ClassVar

import numpy as np

from tests.stand_in.ptx import TYPES, Kernel, Launch

# cuda-bindings asks this one function for the address of every other.
LIBRARY = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **function) { *function = find(name); return 0; }
"""
GAP, CONTEXT, INVALID_CONTEXT = 256, 100, 201
PINNED = 255  # in `Memory.owner`: the host's, which every device can reach
faults, events, kernels, _compiled = [], [], {}, {}
sectors = []  # of each kernel that has run
queues = defaultdict(deque, {0: deque()})
_destroyed, _handles, _callbacks, _thread = set(), count(1000), {}, threading.local()


class Memory:
    """Nothing is handed out twice, so a freed byte stays nobody's."""

    bytes = owner = base = used = None
    sizes: ClassVar = {}

    def __init__(self, device):
        self.device = device

    def places(self, addresses, size):
        assert not (addresses % size).any(), "a misaligned access"
        places = (addresses - self.base)[:, None] + np.arange(size)
        owners = self.owner[places[:, [0, -1]]]  # allocations lie further apart than one access
        is_inside = (places >= 0).all() and ((owners == self.device + 1) | (owners == PINNED)).all()
        assert is_inside, "an access outside this device's allocations"
        return places


def _put(address, value, kind=ctypes.c_int):
    kind.from_address(address).value = value


def _contexts():
    return vars(_thread).setdefault("contexts", [])


def _queue(stream):
    assert stream not in _destroyed, "a destroyed stream was used"
    return queues[0 if stream == 1 else stream]


def _drain(*streams):
    for queue in [_queue(stream) for stream in streams] or list(queues.values()):
        while queue:
            queue.popleft()()


def _copy_later(to, source, size, stream):
    events.append(("copy", stream))
    _queue(stream).append(lambda: ctypes.memmove(to, source, size))


def _upload_later(to, source, size, stream):
    """The driver takes its own copy of pageable memory at once, but reads pinned memory in turn."""
    offset = source - Memory.base
    is_pinned = 0 <= offset < Memory.used and Memory.owner[offset] == PINNED
    _copy_later(to, source if is_pinned else ctypes.string_at(source, size), size, stream)


def _copy_now(to, source, size, stream=0):
    _copy_later(to, source, size, stream)
    _drain(stream)


def _fill_later(to, byte, size, stream):
    events.append(("fill", stream))
    _queue(stream).append(lambda: ctypes.memset(to, byte % 256, size))


def _wait(*streams):
    events.append(("wait", streams[0] if streams else None))
    _drain(*streams)


def _allocate(result, size, owner=None):
    start, Memory.used = Memory.used, Memory.used + (size // GAP + 2) * GAP
    Memory.bytes[start : start + size], Memory.sizes[start] = 0xA5, size
    Memory.owner[start : start + size] = owner or _contexts()[-1] - CONTEXT + 1
    _put(result, Memory.base + start, ctypes.c_uint64)


def _free(address):
    _drain()
    Memory.owner[address - Memory.base :][: Memory.sizes[address - Memory.base]] = 0


def _launch(config, function, pointers, _):
    blocks, _, _, block = (ctypes.c_uint * 4).from_address(config)
    stream, kernel = ctypes.c_uint64.from_address(config + 32).value, kernels[function]
    addresses = (ctypes.c_uint64 * len(kernel.parameters)).from_address(pointers)
    arguments = {
        name: ctypes.string_at(address, TYPES[kind].itemsize)
        for (kind, name), address in zip(kernel.parameters, addresses, strict=True)
    }
    events.append(("launch", stream))
    launch = Launch(kernel, arguments, blocks, block, Memory(_contexts()[-1] - CONTEXT))
    _queue(stream).append(lambda: launch.run() or sectors.append(launch.sectors))


def _get_kernel(result, _, name):
    kernels[handle := next(_handles)] = Kernel(_compiled[ctypes.string_at(name).decode()])
    _put(result, handle, ctypes.c_uint64)


def _set_context(context):
    _contexts()[-1:] = [context] if context else []


def _handle(value):
    return lambda result, *arguments: _put(result, value(*arguments), ctypes.c_uint64)


def _number(value):
    return lambda result, *arguments: _put(result, value(*[n % 2**32 for n in arguments]))


# Each call's number of arguments, and what it does. Any other succeeds and does nothing.
CALLS = {
    "cuDriverGetVersion": (1, _number(lambda: 12090)),
    "cuDeviceGetCount": (1, _number(lambda: 2)),
    "cuDeviceGet": (2, _number(lambda ordinal: ordinal)),
    "cuDeviceGetName": (1, lambda result: ctypes.memmove(result, b"Stand-in\0", 9)),
    "cuDeviceGetAttribute": (2, _number(lambda which: {1: 1024, 75: 9, 76: 0}.get(which, 1))),
    "cuDevicePrimaryCtxRetain": (2, _handle(lambda device: CONTEXT + device % 2**32)),
    "cuCtxGetCurrent": (1, _handle(lambda: [0, *_contexts()][-1])),
    "cuCtxGetDevice": (1, _number(lambda: _contexts()[-1] - CONTEXT)),
    "cuCtxSetCurrent": (1, _set_context),
    "cuCtxPushCurrent": (1, lambda context: _contexts().append(context)),
    "cuCtxPopCurrent": (1, _handle(lambda: _contexts().pop())),
    "cuCtxSynchronize": (0, _wait),
    "cuStreamCreate": (1, _handle(lambda: next(_handles))),
    "cuStreamDestroy": (1, lambda stream: _destroyed.add(stream)),
    "cuStreamSynchronize": (1, _wait),
    "cuMemGetInfo": (2, lambda *results: [_put(r, 1 << 34, ctypes.c_uint64) for r in results]),
    "cuMemAlloc": (2, _allocate),
    "cuMemFree": (1, _free),
    "cuPointerGetAttribute": (
        3,
        lambda result, _, at: _put(result, int(Memory.owner[at - Memory.base]) - 1),
    ),
    **{f"cuMemcpy{way}": (3, _copy_now) for way in ("HtoD", "DtoH", "DtoD")},
    "cuMemHostAlloc": (2, lambda result, size: _allocate(result, size, PINNED)),
    "cuMemHostGetDevicePointer": (2, _handle(lambda address: address)),
    "cuMemsetD8Async": (4, _fill_later),
    "cuMemcpyHtoDAsync": (4, _upload_later),
    "cuMemcpyDtoDAsync": (4, _copy_later),
    "cuMemcpyDtoHAsync": (4, _copy_now),  # as it is for pageable memory
    "cuLibraryLoadData": (1, _handle(lambda: next(_handles))),
    "cuLibraryGetKernel": (3, _get_kernel),
    "cuKernelGetFunction": (2, _handle(lambda kernel: kernel)),
    "cuKernelGetAttribute": (1, _number(lambda: 0)),
    "cuLaunchKernelEx": (4, _launch),
}


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _find(name):
    arity, function = CALLS.get(name.decode(), (0, lambda: None))

    def call(*arguments):
        if name == b"cuCtxGetDevice" and not _contexts():
            return INVALID_CONTEXT
        try:
            function(*arguments)
        except Exception as error:  # it cannot pass through C
            faults.append(f"{name.decode()}: {error!r}")
        return 0

    made = _callbacks.setdefault(
        name, ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * arity)(call)
    )
    return ctypes.cast(made, ctypes.c_void_p).value


def install():
    """Before numba-cuda looks for a driver."""
    Memory.bytes, Memory.owner = np.zeros((2, 1 << 28), np.uint8)
    Memory.base = Memory.bytes.ctypes.data
    Memory.used = -Memory.base % GAP + GAP
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "libcuda.so.1"))
        build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(build, input=LIBRARY, text=True, check=True)
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    ctypes.c_void_p.in_dll(library, "find").value = ctypes.cast(_find, ctypes.c_void_p).value

    # The driver is handed machine code, so take the PTX that it was assembled from.
    from numba.cuda.codegen import CUDACodeLibrary

    get_function = CUDACodeLibrary.get_cufunc

    def keep_ptx(code):
        if code._entry_name not in _compiled:
            _compiled[code._entry_name] = code.get_asm_str()
        return get_function(code)

    CUDACodeLibrary.get_cufunc = keep_ptx
