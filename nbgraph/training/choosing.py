"""Which devices train."""

from nbgraph.cpu.device import Cpu
from nbgraph.devices import gpus
from nbgraph.devices.protocol import Device
from nbgraph.errors import DeviceError
from nbgraph.options.resolve import gpu_numbers
from nbgraph.options.training import Options
from nbgraph.system.console import log
from nbgraph.training.gpu_check import check_against_cpu
from nbgraph.training.objective import Method


def choose_devices(family: Method, options: Options) -> list[Device]:
    """Open a device for each trainer. A GPU that was asked for must work; `auto` passes over one that does not."""
    if numbers := gpu_numbers(options.device):
        return [gpus.open_gpu(number, options.device_memory) for number in numbers]
    if options.device == "auto" and (gpus.has_driver() or options.device_memory):
        try:
            if options.trainers > 1:
                raise DeviceError("Several trainers need their GPUs named, as in --device cuda:0,1.")
            gpu = gpus.open_gpu(0, options.device_memory)
            check_against_cpu(gpus.open_gpu(0), family, options)
            return [gpu]
        except DeviceError as error:
            fall_back(options, error)
    return [Cpu() for _ in range(options.trainers)]


def fall_back(options: Options, error: DeviceError) -> None:
    """Say why the CPU trains after all, or raise if a GPU was asked for."""
    if options.device != "auto" or options.device_memory:
        raise error
    log.warning("Using the CPU, not the GPU. %s", error)
