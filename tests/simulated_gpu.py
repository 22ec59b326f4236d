"""A pytest plugin that runs the GPU path without a GPU: numba's simulator, and NumPy for CuPy.

The simulator gives each CUDA thread a Python thread, so a warp has only two lanes here.
"""

import contextlib
import os
import sys
import threading
import types

import numpy as np

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
sys.setswitchinterval(1e-5)  # its barrier is a polling loop


def install():
    cupy = types.ModuleType("cupy")
    vars(cupy).update({name: getattr(np, name) for name in np.__all__ if name.islower()})
    cupy.asnumpy = np.array
    cupy.cuda = types.SimpleNamespace(
        Device=lambda number=0: contextlib.nullcontext(types.SimpleNamespace(id=number)),
        runtime=types.SimpleNamespace(getDevice=lambda: 0),
        get_current_stream=lambda: types.SimpleNamespace(synchronize=lambda: None),
    )
    sys.modules["cupy"] = cupy

    from numba import cuda
    from numba.cuda.simulator.kernelapi import FakeCUDAModule, FakeCUDAShared

    lanes = {}

    def shuffle(self, mask, value, distance):
        """Two buffers take turns, so that one barrier is enough."""
        thread = threading.current_thread()
        thread.turn = not getattr(thread, "turn", False)
        lanes[thread.turn, thread.thread_id] = value
        self.syncthreads()
        return lanes[thread.turn, thread.thread_id ^ distance]

    def shared_array(self, shape, dtype):
        """Allocate once per source line. The simulator's method may allocate once per thread."""
        caller = sys._getframe(1)
        line = caller.f_code.co_filename, caller.f_lineno
        return self._allocations.setdefault(line, np.empty(shape, dtype))

    FakeCUDAModule.shfl_xor_sync = shuffle
    FakeCUDAShared.array = shared_array
    jit = cuda.jit
    cuda.jit = lambda *function, device=False, **for_compiler: jit(*function, device=device)

    import spdict._backend.cuda

    for name, module in sys.modules.items():
        if name.startswith(spdict._backend.cuda.__name__) and hasattr(module, "WARP"):
            module.WARP = 2
    spdict._backend.cuda.kernels.CAPACITIES = (2, 8, 16)
    spdict._backend.cuda.kernels.MOST_IN_SHARED_MEMORY = 2
    spdict._backend.cuda.coder.PACKING_THREADS = spdict._backend.cuda.kernels.PACKERS_PER_COLUMN = 2
    spdict._backend.cuda.coder.ENTRIES_AT_ONCE = 64
    spdict._backend.cuda.arrays.BLOCKS_THAT_SPILL = 2
    spdict._backend.cuda.arrays.LEAST_BLOCKS = 1


install()
