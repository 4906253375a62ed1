"""The window functions of signal processing."""

from collections.abc import Sequence

import numpy as np

from folding.dtypes import FLOATS, NUMPY, Array
from folding.errors import Reason, require
from folding.kernels.checks import reserve, scalar
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate


def _cosine_sum(size: Array, coefficients: Sequence[float], periodic: int, dtype: int) -> Array:
    require(dtype in FLOATS, Reason.UNDEFINED_RESULT, "rounding decides a window of integers")
    length = int(scalar(size, "size"))
    period = length if periodic else length - 1
    require(period > 0, Reason.BAD_ARGUMENT, "size is {}", length)
    reserve([length], np.float64)
    angles = np.arange(length) * (2 * np.pi / period)
    return approximate(
        np.asarray(sum(c * np.cos(k * angles) for k, c in enumerate(coefficients))), NUMPY[dtype], "a window"
    )


@kernel("HannWindow")
def hann_window(size: Array, *, periodic: int, output_datatype: int) -> Array:
    return _cosine_sum(size, (0.5, -0.5), periodic, output_datatype)


@kernel("HammingWindow")
def hamming_window(
    size: Array, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Array:
    return _cosine_sum(size, (alpha, -beta), periodic, output_datatype)


@kernel("BlackmanWindow")
def blackman_window(size: Array, *, periodic: int, output_datatype: int) -> Array:
    return _cosine_sum(size, (0.42, -0.5, 0.08), periodic, output_datatype)
