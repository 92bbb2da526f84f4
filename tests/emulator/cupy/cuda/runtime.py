import operator

from cupy import emulator
from cupy._engine import copying, errors, machine
from cupy._engine.errors import CUDARuntimeError
from cupy._engine.footprint import Region
from cupy._engine.pinned import PinnedBuffer
from cupy._engine.properties import properties_of

__all__ = [
    "CUDA_R_32F",
    "CUDARuntimeError",
    "freeHost",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "hostAlloc",
    "hostAllocMapped",
    "hostAllocPortable",
    "memGetInfo",
    "memcpy2DAsync",
    "memcpyAsync",
    "memcpyDefault",
    "memcpyDeviceToDevice",
    "memcpyDeviceToHost",
    "memcpyHostToDevice",
    "memsetAsync",
    "setDevice",
]

memcpyHostToDevice, memcpyDeviceToHost = copying.UP, copying.DOWN
memcpyDeviceToDevice, memcpyDefault = copying.ACROSS, copying.INFERRED
hostAllocPortable, hostAllocMapped = 1, 2
CUDA_R_32F = 0

_WIDEST_PITCH = 2**31 - 1  # The device property memPitch.


def _region(start, width, height, pitch):
    region = Region(*map(operator.index, (start, width, height, pitch)))
    if min(region) < 0:
        raise OverflowError("can't convert negative value to size_t")
    return region


def getDevice():
    with machine.entered() as now:
        return now.check_device(now.thread.device)


def setDevice(device):
    with machine.entered() as now:
        now.set_device(operator.index(device))


def getDeviceCount():
    with machine.entered() as now:
        now.check_device(0)
        return now.settings.devices


def getDeviceProperties(device):
    with machine.entered() as now:
        now.check_device(device)
        return properties_of(now.settings)


def memGetInfo():
    with machine.entered() as now:
        return now.pool.capacity - now.pool.held, now.pool.capacity


def memcpyAsync(dst, src, size, kind, stream):
    with machine.entered() as now:
        copying.copy(now, _region(dst, size, 1, size), _region(src, size, 1, size), kind, operator.index(stream))


def memcpy2DAsync(dst, dpitch, src, spitch, width, height, kind, stream):
    target, source = _region(dst, width, height, dpitch), _region(src, width, height, spitch)
    if width > min(dpitch, spitch) or max(dpitch, spitch) > _WIDEST_PITCH:
        raise CUDARuntimeError(errors.INVALID_PITCH)
    with machine.entered() as now:
        copying.copy(now, target, source, kind, operator.index(stream))


def memsetAsync(ptr, value, size, stream):
    with machine.entered() as now:
        copying.fill(now, _region(ptr, size, 1, size), operator.index(value), operator.index(stream))


def hostAlloc(size, flags):
    size = _region(0, size, 1, size).width
    with machine.entered() as now:
        if not size:
            return 0
        emulator.calls["allocation"] += 1
        buffer = PinnedBuffer(size, bool(flags & hostAllocPortable), now.device)
        machine.pinned.add(buffer)
        return buffer.start


def freeHost(ptr):
    def free(now):
        buffer = machine.pinned.find(ptr)
        if not buffer or buffer.start != ptr:
            raise CUDARuntimeError(errors.INVALID_VALUE)
        # Collecting what an earlier test left behind must not stand in for a wait that this one has dropped.
        if buffer.claims or buffer.snapshots or not buffer.predates_reset:
            now.timeline.finish(device)
        if buffer.claims or buffer.snapshots:
            raise emulator.fault("pinned memory is freed while another device's work on it is pending")
        machine.pinned.remove(buffer)
        buffer.free()

    if ptr:
        with machine.entered() as now:
            device = now.thread.device
        machine.when_undisturbed(free)
