import operator

from cupy._engine import machine


class Device:
    def __init__(self, device=None):
        if device is None:
            with machine.entered() as now:
                device = now.check_device(now.thread.device)
        self._id = operator.index(device)

    @property
    def id(self):
        return self._id

    def __enter__(self):
        with machine.entered() as now:
            former = now.thread.device
            now.set_device(self._id)
            now.thread.former_devices.append(former)
        return self

    def __exit__(self, *exception):
        with machine.entered() as now:
            now.set_device(now.thread.former_devices.pop())

    def __eq__(self, other):
        return isinstance(other, Device) and self._id == other._id
