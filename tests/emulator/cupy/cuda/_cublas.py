"""cuBLAS's batched product of float32 matrices, which are column-major."""

import ctypes
import operator
from itertools import count

import numpy as np

from cupy import emulator
from cupy._engine import errors, machine, pages
from cupy._engine.errors import CUBLASError
from cupy._engine.footprint import NOTHING, Footprint, Ranges
from cupy._engine.pool import Chunk
from cupy._engine.timeline import Work
from cupy.cuda.runtime import CUDA_R_32F

__all__ = [
    "CUBLAS_COMPUTE_32F",
    "CUBLAS_COMPUTE_32F_FAST_TF32",
    "CUBLAS_GEMM_DEFAULT",
    "CUBLAS_OP_N",
    "CUBLAS_OP_T",
    "CUBLASError",
    "create",
    "destroy",
    "gemmStridedBatchedEx",
]

CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77
CUBLAS_GEMM_DEFAULT = -1
_numbers, _devices = count(0xB1A5000, 0x10), {}  # Of the handles.


def create():
    with machine.entered() as now:
        handle = next(_numbers)
        _devices[handle] = now.device
        return handle


def destroy(handle):
    del _devices[handle]


class _Matrices:
    """A batch of matrices that are `rows` by `columns` after the operation."""

    def __init__(self, start, operation, rows, columns, leading, stride, count):
        self.transposed = operation == CUBLAS_OP_T
        self.height, self.width = (columns, rows) if self.transposed else (rows, columns)
        if operation not in (CUBLAS_OP_N, CUBLAS_OP_T) or min(rows, columns, count) < 0:
            raise CUBLASError(errors.BLAS_INVALID_VALUE)
        if leading < max(1, self.height):
            raise CUBLASError(errors.BLAS_INVALID_VALUE)
        self.start, self.leading, self.stride, self.count = map(operator.index, (start, leading, stride, count))

    def ranges(self, now):
        if not self.height * self.width:
            return NOTHING
        columns = np.add.outer(self.stride * np.arange(self.count), self.leading * np.arange(self.width))
        ranges = Ranges.of_rows(self.start + 4 * columns, 4 * self.height)
        if self.start % 4 or not isinstance(now.locate(ranges.starts[0], ranges.ends[-1]), Chunk):
            raise emulator.fault("gemm was given a matrix that is misaligned or not on the device")
        return ranges

    def view(self):
        strides = 4 * self.stride, 4, 4 * self.leading
        stored = pages.view(self.start, (self.count, self.height, self.width), np.float32, strides)
        return stored.swapaxes(1, 2) if self.transposed else stored


def _rounded_to_tf32(values):
    rounded = ((values.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)
    return np.where(np.isnan(values), values, rounded)


class _Product(Work):
    name = "gemm"
    is_kernel = True

    def __init__(self, now, alpha, left, right, beta, result, tf32):
        self.alpha, self.left, self.right, self.beta, self.result, self.tf32 = alpha, left, right, beta, result, tf32
        read, written = Ranges.union(left.ranges(now), right.ranges(now)), result.ranges(now)
        self.footprint = Footprint(read, written)
        whole = 4 * result.count * result.height * result.width
        if read.common_byte(written) is not None or sum(written.ends) - sum(written.starts) != whole:
            raise emulator.fault("gemm's results overlap its inputs or each other")

    def run(self, has_rivals):
        result = self.result.view()
        with np.errstate(all="ignore"):
            # With a beta of 0 the old result is not read, so its NaNs do not spread.
            total = self.beta * result if self.beta else 0
            if self.footprint.read.starts:
                left, right = self.left.view(), self.right.view()
                if self.tf32:
                    left, right = _rounded_to_tf32(left), _rounded_to_tf32(right)
                total = total + self.alpha * (left @ right)
            result[...] = total


def _host_scalar(now, address):
    if not address or isinstance(now.locate(address, address + 4), Chunk):
        raise emulator.fault("alpha and beta must be pointers to host memory")
    return np.float32(ctypes.c_float.from_address(address).value)


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    if any(operator.index(value) >= 2**31 for value in (m, n, k, lda, ldb, ldc, batchCount)):
        raise OverflowError("value too large to convert to int")
    if {Atype, Btype, Ctype} != {CUDA_R_32F} or algo != CUBLAS_GEMM_DEFAULT:
        raise CUBLASError(errors.BLAS_NOT_SUPPORTED)
    if computeType not in (CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32):
        raise CUBLASError(errors.BLAS_NOT_SUPPORTED)
    left = _Matrices(A, transa, m, k, lda, strideA, batchCount)
    right = _Matrices(B, transb, k, n, ldb, strideB, batchCount)
    result = _Matrices(C, CUBLAS_OP_N, m, n, ldc, strideC, batchCount)
    with machine.entered() as now:
        if _devices.get(handle) != now.device:
            raise emulator.fault("the cuBLAS handle belongs to another device")
        if not (m and n and batchCount):
            return
        tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32 and now.settings.capability[0] >= 8
        work = _Product(now, _host_scalar(now, alpha), left, right, _host_scalar(now, beta), result, tf32)
        if now.queue in now.captured:
            raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
        now.submit(now.queue, work.name, lambda: work)
