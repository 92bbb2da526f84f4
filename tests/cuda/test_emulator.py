"""The emulated GPU catches planted bugs and passes their correct twins, and offers nothing that CuPy lacks."""

import ctypes
import gc
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from helpers.environment import EMULATOR, need

if os.environ.get("NBGRAPH_GPU") == "hardware":
    pytest.skip("tests the stand-in, which is not in use", allow_module_level=True)

import cupy
from cupy import emulator
from cupy.cuda import Device, Event, Stream, cublas, driver, runtime
from emulator import real_cupy
from emulator.probes.surface import describe

pytestmark = pytest.mark.cuda

MODULE = cupy.RawModule(code=(EMULATOR / "planted.cu").read_text(), options=("--std=c++17",))
SPAN = np.dtype([("data", "u8"), ("first", "i8"), ("last", "i8")])
planted = pytest.mark.parametrize("bug", [False, True], ids=["correct", "planted"])


@pytest.fixture(autouse=True)
def _fresh_machine():
    emulator.reset()
    yield
    emulator.reset()


@pytest.fixture
def pinned():
    """Makes NumPy arrays in pinned memory."""
    pointers = []

    def make(values):
        values = np.asarray(values, np.float32)
        pointers.append(runtime.hostAlloc(values.nbytes, runtime.hostAllocPortable | runtime.hostAllocMapped))
        array = np.ctypeslib.as_array(ctypes.cast(pointers[-1], ctypes.POINTER(ctypes.c_float)), values.shape)
        array[...] = values
        return array

    yield make
    emulator.reset()
    for pointer in pointers:
        runtime.freeHost(pointer)


def caught(bug, match):
    return pytest.raises(emulator.OrderingFault, match=match) if bug else nullcontext()


def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def copy(target, source, stream=None):
    runtime.memcpyAsync(
        address(target), address(source), source.nbytes, runtime.memcpyDefault, stream.ptr if stream else 0
    )
    return target


def upload(values, dtype=np.float32):
    values = np.ascontiguousarray(values, dtype)
    array = copy(cupy.empty(values.shape, dtype), values)
    emulator.finish()
    return array


def download(array, stream=None):
    return copy(np.empty(array.shape, array.dtype), array, stream)


def launch(name, *arguments, grid=1, block=32, shared=0):
    values = [np.int32(value) if isinstance(value, int) else value for value in arguments]
    MODULE.get_function(name)((grid,), (block,), tuple(values), shared_mem=shared)


def span(array, first=0, last=None):
    return np.array((address(array), first, array.size if last is None else last), SPAN)


def double(source, target, stream=None):
    with stream or nullcontext():
        launch("double_into", source, target, grid=2)


def streams(count):
    return [Stream(non_blocking=True) for _ in range(count)]


class TestKernels:
    @pytest.mark.parametrize("checked", [False, True])
    def test_warp_functions(self, checked):
        emulator.reset(checked=checked)
        out = cupy.empty((64, 7), np.float64)
        launch("warp_functions", out, block=64)
        thread = np.arange(64)
        lane = thread % 32
        expected = [
            thread - lane + 5,
            (thread ^ 3) + 0.5,
            np.where(lane < 2, thread, thread - 2) << 40,
            (thread ^ 16) / 3,
            np.full(64, 0x49249249),
            thread >= 32,
            np.full(64, 2**32 - 2),
        ]
        np.testing.assert_array_equal(download(out).T, expected)

    @pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
    def test_atomics_and_architecture(self, capability):
        emulator.reset(capability=capability, resident_warps=4)
        whole, real = upload([0, 999, 0, 0, 0], np.int32), upload(np.zeros(4))
        launch("atomics", whole, real, grid=7, block=64)
        assert download(whole).tolist() == [448, 0, 447, 1, capability[0] * 100 + capability[1] * 10]
        assert download(real).tolist() == [448, 896, 1344, 1792]

    @planted
    @pytest.mark.parametrize(("block", "scope"), [(128, "block"), (32, "warp")])
    def test_missing_barrier(self, bug, block, scope):
        def result():
            out = cupy.empty((3, block), np.float32)
            launch("reverse", out, bug, grid=3, block=block, shared=4 * block)
            return download(out)

        assert (result() == np.arange(block)[::-1]).all() != bug
        emulator.reset(find_races=True)
        result()
        found = {(race.kernel, race.memory, race.scope) for race in emulator.races}
        assert found == ({("reverse", "shared", scope)} if bug else set())

    @planted
    def test_plain_update_between_blocks(self, bug):
        emulator.reset(find_races=True)
        launch("count", upload([0]), bug, grid=2)
        emulator.finish()
        lost = [race for race in emulator.races if race.accesses == ("write", "write")]
        assert [(race.scope, "*total += 1" in race.lines[0]) for race in lost] == [("grid", True)] * bug
        assert bool(emulator.races) == bug

    @pytest.mark.parametrize(
        ("flaw", "message"),
        [
            (0, None),
            (1, "warp diverged.*a shuffle.*a shuffle"),
            (2, "warp diverged.*the kernel's end"),
            (3, "block diverged"),
            (4, "full mask"),
            (5, "out of bounds or misaligned"),
            (6, "stuck"),
        ],
    )
    def test_flawed_control_flow(self, flaw, message):
        emulator.reset(stuck_seconds=1, checked=False)
        launch("control_flow", upload(np.zeros(64), np.int32), flaw, block=64)
        with caught(flaw, message):
            emulator.finish()
        assert len(emulator.faults) == bool(flaw)

    @planted
    @pytest.mark.parametrize(
        ("access", "good", "bad", "message"),
        [
            (0, 9, 10, r"reads 4 bytes at byte 40 of an allocation of 40\nline \d+: .*values\[index\]"),
            (1, 0, -1, "out of bounds: writes"),
            (2, 9, 10, "out of bounds: updates"),
            (3, 3, 4, "byte 16 of 16 bytes of shared memory"),
            (4, 4, 2, "misaligned"),
            (5, 2, 3, "fixed-size array"),
            (6, 2**15, 2**16, "signed overflow"),
        ],
    )
    def test_bad_access(self, bug, access, good, bad, message):
        emulator.reset(checked=True)
        values = upload(np.zeros(10))
        launch("touch", values, access, bad if bug else good, shared=16)
        with caught(bug, message):
            emulator.finish()

    @planted
    def test_pageable_memory_in_a_kernel(self, bug, pinned):
        emulator.reset(checked=True)
        values = np.ones(8, np.float32) if bug else pinned(np.ones(8))
        double(span(values), span(values))
        with caught(bug, "neither a live array of this device nor pinned"):
            emulator.finish()
        assert values.tolist() == [1 if bug else 2] * 8

    @planted
    def test_array_freed_before_the_launch(self, bug):
        emulator.reset(checked=True)
        values = upload(np.ones(8))
        argument = span(values)
        if bug:
            del values
        double(argument, argument)
        values = None
        with caught(bug, "out of bounds"):
            emulator.finish()

    def test_blocks_interleave_as_far_as_they_are_resident(self):
        def staleness(**settings):
            emulator.reset(**settings)
            figures = upload([0, 0], np.int32)
            launch("staleness", figures, 400, grid=64)
            updates, missed = download(figures)
            return missed / updates

        # A read is open for one of the two sync points of a round, so it misses half of the other warps.
        assert staleness(resident_warps=1) == 0
        assert staleness(resident_warps=16) == pytest.approx(15 / 2, rel=0.15)
        assert staleness() == pytest.approx(63 / 2, rel=0.15)
        assert staleness() == staleness(checked=True) != staleness(seed=1)

    def test_indices_past_31_bits_are_cheap(self):
        emulator.reset(checked=True)
        huge = cupy.empty(2**31 + 8, np.float32)
        copy(huge[-8:], np.ones(8, np.float32))
        double(span(huge, 2**31), span(huge, 2**31))
        assert download(huge[-8:]).tolist() == [2] * 8

    @pytest.mark.parametrize(
        ("arguments", "options", "message"),
        [
            ((np.int64(0),), {}, "argument 1 is 8 bytes"),
            ((np.float32(0),), {}, "argument 1 is 4 bytes of float32"),
            ((np.zeros(1, SPAN),), {}, "argument 1 is 24 bytes"),
            ((), {}, "takes 2 arguments"),
            ((0,), {"grid": 0}, "a grid of 0"),
            ((0,), {"block": 48}, "a block of 48"),
            ((0,), {"block": 256}, "bounds of 128"),
            ((0,), {"shared": 49153}, "max_dynamic_shared_size_bytes"),
        ],
    )
    def test_bad_launch(self, arguments, options, message):
        with caught(True, message):
            launch("reverse", cupy.empty(256, np.float32), *arguments, **options)

    def test_large_shared_memory_is_granted_by_device(self):
        emulator.reset(devices=2, capability=(7, 5))
        kernel = cupy.RawModule(code='extern "C" __global__ void idle() {}').get_function("idle")
        with pytest.raises(cupy.cuda.driver.CUDADriverError):
            kernel.max_dynamic_shared_size_bytes = 65537
        kernel.max_dynamic_shared_size_bytes = 65536
        kernel((1,), (32,), (), shared_mem=65536)
        emulator.finish()
        with Device(1), caught(True, "on device 1"):
            kernel((1,), (32,), (), shared_mem=65536)

    @planted
    def test_shared_memory_assumed_to_be_global(self, bug):
        code = """extern "C" __global__ void assume(float* given, bool bug) {
            extern __shared__ float shared[];
            __builtin_assume(__isGlobal(bug ? shared : given));
        }"""
        cupy.RawModule(code=code).get_function("assume")((1,), (32,), (upload([0]), np.bool_(bug)))
        with caught(bug, "is assumed, and false"):
            emulator.finish()

    def test_bad_text_or_name(self):
        with pytest.raises(cupy.cuda.compiler.CompileException, match=r"module.cu:2:.*undeclared"):
            cupy.RawModule(code='\nextern "C" __global__ void broken() { undeclared(); }').get_function("broken")
        with pytest.raises(cupy.cuda.driver.CUDADriverError, match="NOT_FOUND"):
            MODULE.get_function("absent")


class Swapper:
    """Doubles partitions twice over, through two slots of one table. Each wait has a method, so it can be dropped."""

    WAITS = ("await_upload", "await_kernel", "await_free_slot", "await_written_back", "await_end")

    def __init__(self, partitions):
        self.partitions, self.slots = partitions, cupy.empty((2, partitions.shape[1]), np.float32)
        self.up, self.compute, self.down = streams(3)

    def await_upload(self):
        self.compute.wait_event(self.up.record())

    def await_kernel(self):
        self.down.wait_event(self.compute.record())

    def await_free_slot(self, event):
        self.up.wait_event(event)

    def await_written_back(self, event):
        self.up.wait_event(event)

    def await_end(self):
        self.down.synchronize()

    def run(self):
        by_slot, by_partition, width = {}, {}, self.slots.shape[1]
        for step, partition in enumerate([0, 1, 2, 2, 1, 0]):
            slot = step % 2
            self.await_free_slot(by_slot.get(slot, Event()))
            self.await_written_back(by_partition.get(partition, Event()))
            copy(self.slots[slot], self.partitions[partition], self.up)
            self.await_upload()
            rows = span(self.slots, slot * width, (slot + 1) * width)
            double(rows, rows, self.compute)
            self.await_kernel()
            copy(self.partitions[partition], self.slots[slot], self.down)
            by_slot[slot] = by_partition[partition] = self.down.record()
        self.await_end()


class TestOrdering:
    def test_swapping_overlaps_and_is_right(self, pinned):
        values = np.arange(15).reshape(3, 5)
        partitions = pinned(values)
        Swapper(partitions).run()
        np.testing.assert_array_equal(partitions, 4 * values)
        assert emulator.waits == {f"test_emulator.py:{name}" for name in Swapper.WAITS}
        assert emulator.launched == {"double_into": 6}
        first, second = [record for record in emulator.copies if record.direction == "up"][:2]
        assert (first.overlapped, second.overlapped) == (set(), {"double_into"})
        assert (second.bytes, second.pinned) == (20, True)

    @pytest.mark.parametrize("wait", Swapper.WAITS[:-1])
    def test_dropped_event_wait(self, pinned, wait):
        emulator.dropped_waits.add(f"test_emulator.py:{wait}")
        with caught(True, "unordered"):
            Swapper(pinned(np.ones((3, 5)))).run()

    def test_download_read_early_is_poison(self, pinned):
        partitions = pinned(np.ones((3, 5)))
        Swapper(partitions).run()
        (line,) = [site for site in emulator.wait_lines if ":await_end:" in site]
        emulator.dropped_waits.add(line)
        Swapper(partitions).run()
        assert np.isnan(partitions).all()

    def test_emptied_kernel(self, pinned):
        emulator.emptied.add("double_into")
        partitions = pinned(np.ones((3, 5)))
        Swapper(partitions).run()
        assert (partitions == 1).all()

    @planted
    @pytest.mark.parametrize("waited_first", [0, 1])
    def test_kernel_strays_into_the_slot_in_flight(self, bug, waited_first):
        table, both = upload(np.ones(100)), streams(2)
        copy(table[50:], np.zeros(50, np.float32), both[0])
        double(span(table, 0, 50 + bug), span(table), both[1])
        with caught(bug, "unordered.*double_into"):
            both[waited_first].synchronize()
            emulator.finish()

    @planted
    def test_two_kernels_may_only_share_what_they_read(self, bug):
        source, first, second = (upload(np.ones(8)) for _ in range(3))
        one, other = streams(2)
        double(span(source), span(first), one)
        double(span(first if bug else source), span(second), other)
        one.synchronize()
        with caught(bug, "unordered"):
            other.synchronize()

    def test_a_host_wait_orders_later_work_on_every_stream(self):
        values, (one, other, idle) = upload(np.ones(8)), streams(3)
        spare = cupy.empty(8, np.float32)
        runtime.memsetAsync(spare.data.ptr, 0, 32, idle.ptr)
        double(span(values), span(values), one)
        event = one.record()
        assert [event.done, event.done] == [False, True]
        double(span(values), span(values), other)
        assert download(values, other).tolist() == [4] * 8
        assert emulator.pending() == ["memset"]

    @planted
    def test_default_stream_orders_only_blocking_streams(self, bug):
        values, stream = upload(np.ones(8)), Stream(non_blocking=bug)
        runtime.memsetAsync(values.data.ptr, 0, 32, 0)
        with caught(bug, "unordered"):
            assert not download(values, stream).any()

    @planted
    def test_pool_reuse_across_streams(self, bug):
        out, (owner, borrower) = upload(np.ones(8)), streams(2)
        with owner:
            lent = cupy.empty(8, np.float32)
            double(span(lent), span(out), borrower)
            if not bug:
                borrower.synchronize()
            former = lent.data.ptr
            del lent
            reused = cupy.empty(8, np.float32)
        assert reused.data.ptr == former
        runtime.memsetAsync(former, 0, 32, owner.ptr)
        with caught(bug, "unordered"):
            emulator.finish()

    def test_pool_reuse_on_one_stream_keeps_pending_input(self):
        out, source = upload(np.zeros(8)), upload(np.ones(8))
        double(span(source), span(out))
        del source
        cupy.empty(8, np.float32)
        assert download(out).tolist() == [2] * 8

    @planted
    @pytest.mark.parametrize("reader", ["copy", "kernel"])
    def test_staging_overwritten(self, bug, reader, pinned):
        staging, out, stream = pinned(np.zeros((2, 4))), cupy.empty((4, 4), np.float32), Stream(non_blocking=True)
        events = [Event(), Event()]
        with caught(bug, "the host overwrote pinned memory"):
            for step in range(4):
                if not bug:
                    events[step % 2].synchronize()
                staging[step % 2] = step
                if reader == "copy":
                    copy(out[step], staging[step % 2], stream)
                else:
                    double(span(staging[step % 2]), span(out[step]), stream)
                stream.record(events[step % 2])
            assert download(out, stream)[:, 0].tolist() == [step * (1 + (reader == "kernel")) for step in range(4)]

    def test_host_writes_under_a_pending_download(self, pinned):
        staging = copy(pinned(np.zeros(4)), upload(np.ones(4)))
        staging[2] = 5
        with caught(True, "the host overwrote pinned memory"):
            emulator.finish()

    def test_kernels_and_copies_take_turns_on_pinned_memory(self, pinned):
        host, device, seen = pinned(np.zeros(4)), upload(np.ones(4)), upload(np.zeros(4))
        for _ in range(2):
            copy(host, device)
            double(span(host), span(host))
            double(span(host), span(seen))
            copy(device, host)
        assert (download(device)[0], download(seen)[0], host[0]) == (4, 8, 4)

    def test_pageable_source_is_consumed_at_once_and_may_make_the_host_wait(self, pinned):
        source = np.ones(4, np.float32)
        array = copy(cupy.empty(4, np.float32), pinned(source))
        assert emulator.calls["wait"] == 0
        copy(array, source)
        assert (emulator.calls["wait"], emulator.pending()) == (1, ["copy up"] * 2)
        source[:] = 7
        assert download(array).tolist() == [1] * 4

    @planted
    def test_pitched_copies_touch_only_their_columns(self, bug, pinned):
        host, table, both = pinned(np.arange(12).reshape(3, 4)), upload(np.zeros((3, 4))), streams(2)
        for stream, offset, width in zip(both, (0, 8), (8 + 4 * bug, 8), strict=True):
            target, source = table.data.ptr + offset, address(host) + offset
            runtime.memcpy2DAsync(target, 16, source, 16, width, 3, runtime.memcpyHostToDevice, stream.ptr)
        with caught(bug, "unordered"):
            emulator.finish()
            np.testing.assert_array_equal(download(table), host)

    def test_freeing_pinned_memory_waits_for_the_device(self):
        gc.collect()
        before, out = emulator.pinned_bytes(), cupy.empty(4, np.float32)
        pointer = runtime.hostAlloc(16, runtime.hostAllocPortable)
        runtime.memcpyAsync(out.data.ptr, pointer, 16, runtime.memcpyHostToDevice, 0)
        assert emulator.pinned_bytes() == before + 16
        runtime.freeHost(pointer)
        assert (emulator.pending(), emulator.pinned_bytes()) == ([], before)
        with caught(True, "no live array or pinned buffer"):
            runtime.memcpyAsync(out.data.ptr, pointer, 16, runtime.memcpyHostToDevice, 0)


class TestDevices:
    @planted
    @pytest.mark.parametrize("misuse", ["stream", "copy", "argument", "event"])
    def test_wrong_device(self, bug, misuse):
        emulator.reset(devices=2)
        with Device(1):
            values, stream, event = upload(np.ones(4)), Stream(non_blocking=True), Event()
        with Device(0 if bug else 1), caught(bug, "wrong device"):
            {
                "stream": lambda: stream.wait_event(event),
                "copy": lambda: download(values),
                "argument": lambda: double(span(values), span(values)),
                "event": event.record,
            }[misuse]()

    @planted
    def test_an_event_orders_two_devices(self, bug, pinned):
        emulator.reset(devices=2)
        host, first = pinned(np.zeros(4)), Stream(non_blocking=True)
        copy(host, upload(np.ones(4)), first)
        handed_over = first.record()
        with Device(1), caught(bug, "unordered"):
            second = Stream(non_blocking=True)
            if not bug:
                second.wait_event(handed_over)
            assert download(copy(cupy.empty(4, np.float32), host, second), second).tolist() == [1] * 4

    def test_threads_keep_their_own_device_and_stream(self, pinned):
        emulator.reset(devices=2)

        def work(number, partitions):
            with Device(number % 2):
                for _ in range(5):
                    swapper = Swapper(partitions)
                    swapper.run()
                return swapper.slots.device.id, partitions.min(), partitions.max()

        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(work, range(4), [pinned(np.full((3, 500), number)) for number in range(4)]))
        assert results == [(number % 2, number * 4**5, number * 4**5) for number in range(4)]

    def test_leaving_a_device_opens_a_context_on_the_former_one(self):
        emulator.reset(devices=2)
        assert (runtime.getDevice(), driver.ctxGetCurrent(), emulator.contexts) == (0, 0, set())
        with Device(1):
            assert emulator.contexts == {1}
        assert emulator.contexts == {0, 1}

    def test_a_device_that_fails_stays_so(self):
        values = upload(np.ones(4))
        emulator.failing["double_into"] = 2
        double(span(values), span(values))
        with pytest.raises(driver.CUDADriverError, match="ILLEGAL_ADDRESS"):
            double(span(values), span(values))
        with pytest.raises(runtime.CUDARuntimeError, match="IllegalAddress"):
            download(values)

    @pytest.mark.parametrize(
        ("capability", "registers", "shared", "blocks"),
        [
            ((9, 0), 96, 0, 20),
            ((9, 0), 110, 0, 16),
            ((8, 6), 96, 0, 16),
            ((7, 5), 32, 16384, 4),
            ((9, 0), 32, 50000, 0),
        ],
    )
    def test_resident_blocks(self, capability, registers, shared, blocks):
        emulator.reset(capability=capability, registers=registers)
        function = MODULE.get_function("double_into")
        assert driver.occupancyMaxActiveBlocksPerMultiprocessor(function.kernel.ptr, 32, shared) == blocks

    def test_a_graph_runs_at_each_launch_and_not_at_its_capture(self):
        values, (stream,) = upload(np.ones(4)), streams(1)
        stream.begin_capture()
        for _ in range(2):
            double(span(values), span(values), stream)
        with caught(True, "is captured"):
            stream.synchronize()
        square = values.reshape(1, 2, 2)
        with stream, pytest.raises(NotImplementedError):
            multiply(square, square, cupy.empty((1, 2, 2), np.float32))
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
        assert (download(values, stream).tolist(), emulator.calls["launch"]) == ([64] * 4, 3)

    def test_device_count(self):
        probe = [sys.executable, "-c", "import cupy; print(cupy.cuda.runtime.getDeviceCount())"]
        environment = {**os.environ, "PYTHONPATH": str(Path(cupy.__file__).parents[1]), "NBGRAPH_EMULATED_GPUS": "3"}
        assert subprocess.check_output(probe, env=environment, text=True) == "3\n"
        emulator.reset(devices=0)
        with pytest.raises(runtime.CUDARuntimeError, match="cudaErrorNoDevice"):
            runtime.getDeviceCount()

    def test_memory_is_counted_and_runs_out(self):
        emulator.reset(memory=4096)
        pool = cupy.get_default_memory_pool()
        view = cupy.empty(3000, np.uint8)[10:]
        assert runtime.memGetInfo() == (1024, 4096)
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(1025, np.uint8)
        del view
        part = cupy.empty(1, np.uint8)
        pool.free_all_blocks()
        assert (pool.free_bytes(), runtime.memGetInfo()[0]) == (2560, 1024)
        del part
        assert cupy.empty(4096, np.uint8).size == emulator.peak_bytes[0]

    def test_arrays_are_opaque_views_of_garbage(self):
        array = cupy.empty((4, 6), np.float32)
        assert np.isnan(download(array)).all()
        assert (array[1, 2].data.ptr - array.data.ptr, array[1, 2].shape) == (32, ())
        assert (array[:, :3].flags.c_contiguous, array.reshape(-1, 2)[1:].strides) == (False, (8, 4))
        assert cupy.empty((0, 3), np.float32).data.ptr == 0
        for read in (np.asarray, float, bool, lambda array: array[[0]]):
            with pytest.raises(TypeError):
                read(array[0, :1])

    def test_bad_copies(self):
        array, host = cupy.empty(4, np.float32), np.zeros(5, np.float32)
        with caught(True, "bytes 0 to 20 of an allocation of 16"):
            copy(array, host)
        with caught(True, "pointers that go up"):
            runtime.memcpyAsync(array.data.ptr, address(host), 16, runtime.memcpyDeviceToHost, 0)
        with caught(True, "overlap"):
            copy(array[1:], array[:3])
        destroyed = Stream(non_blocking=True).ptr
        with caught(True, "destroyed"):
            runtime.memsetAsync(array.data.ptr, 0, 16, destroyed)


def multiply(left, right, out, *, transposed=(False, False), beta=0, compute=cublas.CUBLAS_COMPUTE_32F, lda=None):
    """out = 2 * left @ right + beta * out, for arrays indexed by batch, column and row."""
    scalars = np.array([2, beta], np.float32)
    batch, n, m = out.shape
    described = [
        (array.data.ptr, runtime.CUDA_R_32F, leading or array.strides[1] // 4, array.strides[0] // 4)
        for array, leading in ((left, lda), (right, None), (out, None))
    ]
    cublas.gemmStridedBatchedEx(
        cublas.create(),
        *(cublas.CUBLAS_OP_T if flag else cublas.CUBLAS_OP_N for flag in transposed),
        *(m, n, left.shape[2 if transposed[0] else 1], address(scalars), *described[0], *described[1]),
        *(address(scalars[1:]), *described[2], batch, compute, cublas.CUBLAS_GEMM_DEFAULT),
    )
    scalars[:] = np.nan


class TestProducts:
    @pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
    def test_column_major_product(self, transposed):
        left, right = np.arange(24).reshape(2, 3, 4), np.arange(40).reshape(2, 4, 5) % 7
        stored = [upload(side if flag else side.mT) for side, flag in zip((left, right), transposed, strict=True)]
        padded = cupy.empty((2, 5, 4), np.float32)
        multiply(*stored, padded[:, :, :3], transposed=transposed)
        multiply(*stored, padded[:, :, :3], transposed=transposed, beta=3)
        np.testing.assert_array_equal(download(padded)[:, :, :3].mT, 8 * left @ right)
        assert np.isnan(download(padded)[:, :, 3]).all()

    def test_tf32_keeps_ten_bits(self):
        left, right, out = upload([[[1 + 2**-10 + 2**-12]]]), upload([[[1]]]), upload([[[0]]])
        multiply(left, right, out, compute=cublas.CUBLAS_COMPUTE_32F_FAST_TF32)
        assert download(out).item() == 2 + 2**-9

    def test_bad_products(self):
        left, out = upload(np.ones((1, 2, 2))), upload(np.ones((1, 2, 2)))
        with pytest.raises(cublas.CUBLASError, match="INVALID_VALUE"):
            multiply(left, left, out, lda=1)
        with caught(True, "out of bounds"):
            multiply(left, left, out, lda=3)
        with caught(True, "overlap"):
            multiply(left, out, out)
        with Stream(non_blocking=True):
            multiply(left, left, out)
        with caught(True, "unordered.*gemm"):
            download(out)


def offered_names(holder=cupy, prefix=""):
    special = ("__call__", "__enter__", "__exit__", "__getitem__", "__len__")
    public = [name for name in vars(holder) if not name.startswith("_") or name in special]
    for name in getattr(holder, "__all__", public):
        if name != "emulator":
            yield prefix + name
            value = getattr(holder, name)
            if inspect.ismodule(value) or inspect.isclass(value):
                yield from offered_names(value, f"{prefix}{name}.")


def accepts(real, offered):
    """Whether every call that fits the offered parameters means the same to the real ones."""
    positional = [name for name in offered if not name.startswith("*")]
    bare = [name.strip("*") for name in real]
    return (
        real[: len(positional)] == positional
        and all(name.strip("*") in bare for name in offered)
        and all(name.endswith("=") or name in offered for name in real)
    )


def test_everything_offered_exists_in_the_real_cupy():
    need(real_cupy.has("cupy"), "CuPy")
    offered = {name: describe(name) for name in offered_names()}
    of_instances = "RawKernel.kernel.ptr", "ndarray.data.ptr", "ndarray.flags.c_contiguous", "cuda.MemoryPointer.mem"
    offered |= {name: {"kind": "attribute"} for name in of_instances}
    real = real_cupy.ask("surface.py", list(offered))
    # CuPy makes the first three, not the caller; a pool is given no arguments; and Python itself calls the others.
    unsigned = ("RawKernel", "PooledMemory", "Graph", "MemoryPool", "__enter__", "__exit__", "__getitem__", "__len__")
    for name, ours in offered.items():
        theirs = real[name]
        assert (name, ours["kind"], ours.get("value")) == (name, theirs["kind"], theirs.get("value"))
        if "parameters" in ours and not name.endswith(unsigned):
            assert accepts(theirs["parameters"], ours["parameters"]), (name, ours, theirs)
    assert len(real["cuda.cublas.gemmStridedBatchedEx"]["parameters"]) == 23
    assert not accepts(real["cuda.Stream"]["parameters"], ["non_blocking="])
