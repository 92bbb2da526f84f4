"""Dense products, by cuBLAS."""

from functools import partial
from typing import Any

import cupy
import numpy as np

from nbgraph.cuda.context import Context

_FACTORS = np.array([0, 1], np.float32)


def multiply(
    context: Context, out: Any, left: Any, right: Any, turned: str = "", rough: bool = False, add: bool = False
) -> None:
    """Set out = left @ right, plus out if `add`, for matrices or for stacks of them, whose rows may lie apart.

    `turned` names an operand to transpose, "left" or "right". `rough` allows tensor cores, with 10 bits of precision.
    """
    turn_left, turn_right = turned == "left", turned == "right"
    rows, depth = left.shape[-2:][:: -1 if turn_left else 1]
    inner, columns = right.shape[-2:][:: -1 if turn_right else 1]
    stack = left.shape[:-2]
    if (inner, right.shape[:-2], out.shape) != (depth, stack, (*stack, rows, columns)) or len(stack) > 1:
        raise TypeError(f"Cannot multiply {left.shape} by {right.shape} into {out.shape}.")
    cublas, zero, one = cupy.cuda.cublas, _FACTORS[0:].ctypes.data, _FACTORS[1:].ctypes.data
    on_tensor_cores = rough and context.properties["major"] >= 8
    # cuBLAS reads by columns, and so sees each matrix transposed: it is asked for right' @ left'.
    product = partial(
        cublas.gemmStridedBatchedEx,
        context.blas,
        *(cublas.CUBLAS_OP_T if turn else cublas.CUBLAS_OP_N for turn in (turn_right, turn_left)),
        *(columns, rows, depth),
        *(one, *_operand(context, right), *_operand(context, left)),
        *(one if add else zero, *_operand(context, out)),
        stack[0] if stack else 1,
        cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if on_tensor_cores else cublas.CUBLAS_COMPUTE_32F,
        cublas.CUBLAS_GEMM_DEFAULT,
    )
    context.submit(product, is_blas=True)


def _operand(context: Context, array: Any) -> tuple[int, int, int, int]:
    """Return an array's address, its type, and the floats from row to row and from matrix to matrix."""
    if array.dtype != np.float32 or array.strides[-1] != 4 or array.device.id != context.number:
        raise TypeError(f"An operand must be whole rows of float32 on GPU {context.number}.")
    return array.data.ptr, cupy.cuda.runtime.CUDA_R_32F, array.strides[-2] // 4, array.strides[0] // 4
