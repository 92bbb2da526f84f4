"""Runs a kernel's library over a grid."""

import ctypes
from contextlib import ExitStack
from functools import cache

import numpy as np

from cupy import emulator
from cupy._engine import build, pages
from cupy._engine.footprint import Footprint, Ranges
from cupy._engine.machine import pinned
from cupy._engine.timeline import Work

_Word, _Pointer = ctypes.c_ulonglong, ctypes.c_void_p
_SPARE_STACK = {False: 768, True: 8192}  # For libm, and in the checked build for the tracer's malloc.
_SHARED_GAP = 1024


class _Signature(ctypes.Structure):
    _fields_ = (("most_threads", ctypes.c_int), ("count", ctypes.c_int), ("parameters", ctypes.c_int * 2 * 64))


class _Launch(ctypes.Structure):
    """As in native/launch.h."""

    _fields_ = (
        ("arguments", _Pointer),
        *((name, _Word) for name in ("grid_size", "block_size", "resident_blocks", "turn", "seed", "stuck_seconds")),
        *((name, _Word) for name in ("stacks", "stack_bytes", "shared", "shared_bytes", "shared_stride")),
        *((name, _Word) for name in ("allocations", "allocation_count", "find_races", "fault_code")),
        ("fault", ctypes.c_char * 512),
    )


class Library:
    def __init__(self, code, defines, name, checked):
        self.code = code
        self.path, frames = build.build(code, defines, name, checked)
        # An odd number of cache lines, or the lanes' stacks would all fall in the same sets.
        self.stack_bytes = ((frames + _SPARE_STACK[checked]) // 64 + 1 | 1) * 64
        self.native = ctypes.CDLL(str(self.path))
        self.native.emulator_ranges.restype = self.native.emulator_races.restype = _Pointer
        signature = _Signature.in_dll(self.native, "emulator_signature")
        self.most_threads = signature.most_threads
        self.parameters = [(size, chr(kind)) for size, kind in signature.parameters[: signature.count]]

    def line(self, offset):
        return build.source_line(self.path, offset, self.code)

    def footprint(self):
        tables = (_table(self.native.emulator_ranges, 2, written) for written in (0, 1))
        return Footprint(*(Ranges(*table.T.tolist()) for table in tables))

    def races(self, kernel):
        for shared, scope, *accesses, first, second in _table(self.native.emulator_races, 6).tolist():
            yield emulator.Race(
                kernel,
                ("global", "shared")[shared],
                ("warp", "block", "grid")[scope],
                tuple(("read", "write", "atomic")[access] for access in accesses),
                (self.line(first), self.line(second)),
            )


library_of = cache(Library)


def _table(function, columns, *arguments):
    rows = _Word()
    address = function(*arguments, ctypes.byref(rows))
    return pages.view(address, (rows.value, columns), np.int64).copy() if rows.value else np.empty((0, columns), int)


@cache
def _scratch(purpose, size):
    """Room that every launch uses in turn, with a margin below for the report of a fault."""
    return pages.take(size + (1 << 16)) + (1 << 16)


def _room(purpose, size):
    return _scratch(purpose, 1 << max(size.bit_length(), 26))


class Launch(Work):
    is_kernel = True

    def __init__(self, machine, source, grid_size, block_size, shared_bytes, arguments):
        self.source, self.name = source, source[-1]
        self.settings = machine.settings
        self.grid_size, self.block_size, self.shared_bytes = grid_size, block_size, shared_bytes
        self.arguments = arguments
        # Those of this moment: an array may be freed while the kernel is pending, if its stream orders the reuse.
        self.allocations = machine.pool.live.bounds(), pinned.bounds()
        self.watched = [(buffer, buffer.watch()) for buffer in self._pinned_arguments(machine)]

    def _pinned_arguments(self, machine):
        """Follow every word of the arguments that looks like a pointer into emulated memory."""
        buffers = {}
        for argument in self.arguments:
            for word in memoryview(argument[: len(argument) // 8 * 8]).cast("Q"):
                if word in pages.reserved:
                    for pool in machine.pools:
                        if pool.live.find(word):
                            machine.require_current(pool.device, f"an array, given to {self.name},")
                    if pinned.find(word):
                        buffers[machine.locate(word, word)] = None
        return buffers

    def run(self, has_rivals):
        settings = self.settings
        with ExitStack() as stack:
            changes = [stack.enter_context(buffer.lent_to_kernel(snapshot)) for buffer, snapshot in self.watched]
            changes = [addresses for addresses in changes if len(addresses)]
            suspect = has_rivals or bool(changes)
            self._execute(settings.find_races or (suspect if settings.checked is None else settings.checked))
        self.watched = self.allocations = None
        for addresses in changes if self.footprint else ():
            if self.footprint.conflict(Footprint(written=Ranges.of_rows(addresses, 1))):
                raise emulator.fault(f"the host overwrote pinned memory without waiting for {self}")

    def _execute(self, checked):
        library, settings = library_of(*self.source, checked), self.settings
        resident = min(self.grid_size, max(1, settings.resident_warps * 32 // self.block_size))
        shared_stride = (self.shared_bytes + _SHARED_GAP) // 16 * 16
        values = [(ctypes.c_longdouble * (len(value) // 16 + 1))() for value in self.arguments]  # Aligned to 16.
        for room, value in zip(values, self.arguments, strict=True):
            ctypes.memmove(room, value, len(value))
        pointers = (_Pointer * len(values))(*map(ctypes.addressof, values))
        allocations = np.array(sorted(sum(self.allocations, ())) if checked else (), np.uint64)
        launch = _Launch(
            arguments=ctypes.addressof(pointers),
            grid_size=self.grid_size,
            block_size=self.block_size,
            resident_blocks=resident,
            turn=settings.turn,
            seed=settings.seed,
            stuck_seconds=settings.stuck_seconds,
            stacks=_room("stacks", resident * self.block_size * library.stack_bytes),
            stack_bytes=library.stack_bytes,
            shared=_room("shared", resident * shared_stride),
            shared_bytes=self.shared_bytes,
            shared_stride=shared_stride,
            allocations=allocations.ctypes.data,
            allocation_count=len(allocations),
            find_races=settings.find_races,
        )
        library.native.emulator_launch(ctypes.byref(launch))
        if checked:
            self.footprint = library.footprint()
            emulator.races.update(library.races(self.name))
        if launch.fault:
            line = f"\n{library.line(launch.fault_code)}" if launch.fault_code else ""
            raise emulator.fault(f"{self}, {launch.fault.decode()}{line}")
