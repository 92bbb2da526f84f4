"""Finding and opening GPUs. CuPy is imported only when a GPU is asked for, or NVIDIA's driver is installed."""

from typing import TYPE_CHECKING, Any

from nbgraph.errors import DeviceError
from nbgraph.system.budget import parse_size
from nbgraph.system.machine import has_library, size_text

if TYPE_CHECKING:
    from nbgraph.backends.device import Device

_OLDEST = (7, 5)  # compute capability
_INSTALL = "pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows CUDA 12"


def has_driver() -> bool:
    return has_library("libcuda.so.1", "nvcuda.dll")


def check_present(number: int) -> None:
    """Raise an error unless there is a GPU of this number."""
    if number >= (count := _count_gpus()):
        cause = f"There is no GPU {number}: {count} can be seen, numbered from 0."
        raise DeviceError(f"{cause} Check CUDA_VISIBLE_DEVICES.")


def open_gpu(number: int, memory: str | None = None) -> "Device":
    """Open a GPU, and compile and load a kernel on it, or raise an error that says why not."""
    size = parse_size(memory, "--device-memory") if memory else None
    check_present(number)
    from nbgraph.backends.cuda.device import Gpu

    try:
        gpu = Gpu(number, size)
        capability = gpu.properties["major"], gpu.properties["minor"]
        if capability < _OLDEST:
            raise DeviceError(
                f"The {gpu.model} is too old: its compute capability is {capability[0]}.{capability[1]}, and "
                f"{_OLDEST[0]}.{_OLDEST[1]} is needed. Use --device cpu."
            )
        _ = gpu.Steps(), gpu.blas  # so that a missing compiler or cuBLAS shows now
    except Exception as error:  # CuPy raises many kinds, with no common base
        cause = error.__cause__ if isinstance(error, DeviceError) else error
        if cause is None:
            raise
        raise DeviceError(
            f"GPU {number} cannot be used ({cause}). If it is full or taken, free it or name another; "
            f"if a CUDA library is missing, run: {_INSTALL}."
        ) from error
    return gpu


def list_gpus() -> dict[str, str]:
    """Describe each GPU, by its name for --device."""
    count, runtime = _count_gpus(), _runtime()
    found = {f"cuda:{number}": runtime.getDeviceProperties(number) for number in range(count)}
    return {name: f"{each['name'].decode()}, {size_text(each['totalGlobalMem'])}" for name, each in found.items()}


def _runtime() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(f"CUDA needs CuPy ({error}). Run: {_INSTALL}.") from error
    return cupy.cuda.runtime


def _count_gpus() -> int:
    runtime = _runtime()
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        cure = "Install NVIDIA's driver, or use --device cpu"
        if has_driver():
            cure = f"Check nvidia-smi and CUDA_VISIBLE_DEVICES. CuPy must be no newer than the driver: {_INSTALL}"
        raise DeviceError(f"CUDA finds no GPU ({error}). {cure}.") from error
