"""Matrix products."""

from math import prod

import numpy as np

from folding.dtypes import Array, is_float
from folding.errors import Reason, require
from folding.kernels.checks import broadcast_shape, reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, wide


def product(a: Array, b: Array) -> Array:
    """NumPy's matmul, checked first: of floats in float64, of integers wrapping in their own type."""
    require(a.ndim and b.ndim, Reason.RANK_MISMATCH, "an operand has rank 0")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    require(a.shape[-1] == inner, Reason.SHAPE_MISMATCH, "cannot multiply {} by {}", list(a.shape), list(b.shape))
    shape = broadcast_shape(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    reserve(shape, a.dtype)
    if is_float(a.dtype):
        spend(prod(shape) * inner // 8)  # BLAS does this many in the time of one plain operation
        return np.asarray(wide(a) @ wide(b))
    spend(prod(shape) * inner * 4)
    return np.asarray(a @ b)


@kernel("MatMul")
def matmul(a: Array, b: Array) -> Array:
    result = product(a, b)
    return approximate(result, a.dtype, "a float matrix product") if is_float(a.dtype) else result


@kernel("Gemm", since=7)
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, transA: int, transB: int, version: int
) -> Array:
    require(a.ndim == b.ndim == 2 or version >= 29, Reason.RANK_MISMATCH, "A and B have ranks {}, {}", a.ndim, b.ndim)
    a, b = (m.swapaxes(-1, -2) if flipped and m.ndim > 1 else m for m, flipped in ((a, transA), (b, transB)))
    result = product(a, b)
    if c is not None:
        fits = broadcast_shape(c.shape, result.shape) == result.shape
        require(fits, Reason.SHAPE_MISMATCH, "C {} is larger than the product {}", list(c.shape), list(result.shape))
    if not is_float(a.dtype):
        require(alpha == beta == 1, Reason.UNDEFINED_RESULT, "the spec does not say how scaled integers round")
        return result if c is None else result + c
    if c is not None and beta == 0:
        require(np.isfinite(wide(c)).all(), Reason.RUNTIMES_DISAGREE, "runtimes skip C when beta is 0, even a NaN")
    return approximate(alpha * result + (0 if c is None else beta * wide(c)), a.dtype, "a float matrix product")
