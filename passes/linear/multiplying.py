"""Large matrix products on all cores, with the same bits on any number of them."""

import os
from functools import cache, partial
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from folding.dtypes import Array

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Precision = type[np.float32] | type[np.float64]

_STRIP = 256  # columns for one task; BLAS may round a column by its place in the task, so this never varies
_ONE_AT_A_TIME = Lock()  # since the number of BLAS's threads belongs to the whole process


@cache
def _controller() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController  # it is slow to import, and few models have large products

    return ThreadpoolController()


def multiplied(left: Array, right: Array, precision: Precision) -> Array:
    """Give left @ right in this precision, or in float64 if a number would leave the range of float32 on the way."""
    try:
        return _in_strips(left, right, precision)
    except FloatingPointError:
        if precision is np.float64:
            raise
        return _in_strips(left, right, np.float64)


def _in_strips(left: Array, right: Array, precision: Precision) -> Array:
    from concurrent.futures import ThreadPoolExecutor

    watching = partial(np.errstate, all="ignore", under=np.geterr()["under"])  # threads do not inherit the caller's
    if precision is np.float32:
        watching = partial(watching, under="raise", over="raise")
    out = np.empty((len(left), right.shape[1]), precision)

    def fill(start: int) -> None:
        strip = slice(start, start + _STRIP)
        with watching():
            np.matmul(left, _for_blas(right[:, strip], precision), out[:, strip])

    with watching():
        left = _for_blas(left, precision)
    with _ONE_AT_A_TIME, _controller().limit(limits=1, user_api="blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
        each = pool.map if right.shape[1] > _STRIP else map  # starting a thread takes longer than a small product
        list(each(fill, range(0, right.shape[1], _STRIP)))
    return out


def _for_blas(matrix: Array, precision: Precision) -> Array:
    """Give a matrix in a form that BLAS reads. A weight may lie at any offset of its file, and a view at any step."""
    return matrix.astype(precision, copy=not (matrix.flags.aligned and matrix.itemsize in matrix.strides))
