"""Raw kernels. They check what hardware would let through in silence."""

import operator
from types import SimpleNamespace
from weakref import WeakValueDictionary

import numpy as np

from cupy import emulator
from cupy._array import ndarray
from cupy._engine import build, errors, machine
from cupy._engine.launch import Launch, library_of
from cupy._engine.properties import DEFAULT_SHARED_BYTES, properties_of

_MOST_ARGUMENT_BYTES = 4096
FUNCTIONS = WeakValueDictionary()  # Kernels, by the pointer that the driver takes.


class RawModule:
    def __init__(self, code=None, *, options=()):
        if not isinstance(code, str) or not isinstance(options, tuple):
            raise TypeError("code must be a str and options a tuple")
        self._code, self._options = code, options
        self._shared_limits = {}

    def get_function(self, name):
        with machine.entered() as now:
            now.check_device(now.device)
            if name not in build.kernels_of(self._code, self._defines(now)):
                raise errors.CUDADriverError(errors.NOT_FOUND)
        return RawKernel(self, name)

    def _defines(self, now):
        major, minor = now.settings.capability
        version = map("-D__CUDACC_VER_{}__={}".format, ("MAJOR", "MINOR"), now.settings.nvrtc)
        given = (option for option in self._options if option.startswith("-D"))
        return (f"-D__CUDA_ARCH__={major}{minor}0", *version, *given)


class RawKernel:
    def __init__(self, module, name):
        self._module, self._name = module, name

    @property
    def name(self):
        return self._name

    @property
    def kernel(self):
        FUNCTIONS[id(self)] = self
        return SimpleNamespace(ptr=id(self))

    @property
    def max_dynamic_shared_size_bytes(self):
        """Of the current device only."""
        with machine.entered() as now:
            return self._module._shared_limits.get((self._name, now.device), DEFAULT_SHARED_BYTES)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        with machine.entered() as now:
            if not 0 <= size <= properties_of(now.settings)["sharedMemPerBlockOptin"]:
                raise errors.CUDADriverError(errors.INVALID_VALUE)
            self._module._shared_limits[self._name, now.device] = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid_size, block_size, shared_mem = _length(grid), _length(block), operator.index(shared_mem)
        shared_limit = self.max_dynamic_shared_size_bytes
        with machine.entered() as now:
            source = self._module._code, self._module._defines(now), self._name
            library = library_of(*source, bool(now.settings.checked or now.settings.find_races))
            if not 0 < grid_size < 2**31:
                raise emulator.fault(f"{self._name}: a grid of {grid_size} blocks")
            if block_size % 32 or not 0 < block_size <= min(library.most_threads, 1024):
                raise emulator.fault(f"{self._name}: a block of {block_size}, with bounds of {library.most_threads}")
            if not 0 <= shared_mem <= shared_limit:
                raise emulator.fault(
                    f"{self._name}: {shared_mem} bytes of shared memory, but max_dynamic_shared_size_bytes is "
                    f"{shared_limit} on device {now.device}"
                )
            arguments = self._by_value(args, library.parameters)
            emulator.grids[self._name].append(grid_size)
            now.submit(now.queue, self._name, lambda: Launch(now, source, grid_size, block_size, shared_mem, arguments))

    def _by_value(self, args, parameters):
        if len(args) != len(parameters):
            raise emulator.fault(f"{self._name} takes {len(parameters)} arguments, not {len(args)}")
        values = [np.uint64(value.data.ptr) if isinstance(value, ndarray) else value for value in args]
        for place, (value, (size, kind)) in enumerate(zip(values, parameters, strict=True)):
            if not isinstance(value, np.ndarray | np.number | np.bool_) or value.size != 1:
                raise TypeError(f"{self._name}: argument {place} must be a NumPy scalar or an array of size one")
            if value.nbytes != size or {kind, value.dtype.kind} in ({"f", "i"}, {"f", "u"}):
                raise emulator.fault(
                    f"{self._name}: argument {place} is {value.nbytes} bytes of {value.dtype}, "
                    f"but the parameter is {size} bytes of kind '{kind}'"
                )
        if sum(value.nbytes for value in values) > _MOST_ARGUMENT_BYTES:
            raise emulator.fault(f"{self._name}: its arguments pass {_MOST_ARGUMENT_BYTES} bytes")
        return [value.tobytes() for value in values]


def _length(dimensions):
    if not isinstance(dimensions, tuple) or any(extent != 1 for extent in dimensions[1:]):
        raise TypeError(f"grids and blocks must be tuples, and one-dimensional here, not {dimensions!r}")
    return operator.index(dimensions[0])
