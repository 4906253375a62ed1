"""Runtimes without float16 arithmetic widen it, and then skip a Cast to float16 that feeds another node."""

import numpy as np

from folding.dtypes import FLOAT16, STRING, Array, is_lossless
from folding.errors import NotChanged, Reason
from folding.storage.tensors import Tensor


def skipped_cast(source: Tensor, exact: bool) -> NotChanged | None:
    """Give the reason why a Cast of this constant to float16 may not be folded, or None if it may.

    A runtime that skips the Cast goes on with the unrounded values.
    """
    if source.dtype == STRING or is_lossless(source.dtype, FLOAT16):
        return None
    for before in source.blocks():
        after = before.astype(np.float16)
        if (np.isinf(after) & ~np.isinf(before)).any():
            return NotChanged(Reason.RUNTIMES_DISAGREE, "it overflows float16, but not in runtimes that widen it")
        if _vanishes(before != 0, after != 0):
            return NotChanged(
                Reason.RUNTIMES_DISAGREE, "it becomes 0 in float16, but not in runtimes that compute in float32"
            )
        if exact and ((before != after) & (after == after)).any():
            return NotChanged(Reason.INEXACT, "runtimes that widen float16 skip this rounding before the next node")
    return None


def _vanishes(before: Array, after: Array) -> bool:
    """Tell whether a whole channel turns 0, along any axis. Beside larger weights, a tiny one is only rounded."""
    if np.array_equal(before, after):
        return False
    axes = range(before.ndim)
    channels = [tuple(other for other in axes if other != axis) for axis in axes] or [()]
    return any((before.any(others) & ~after.any(others)).any() for others in channels)
