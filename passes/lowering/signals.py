"""STFT as a convolution."""

import numpy as np

from folding import limits
from folding.analysis.arguments import constant_of
from folding.dtypes import FLOAT
from folding.errors import Reason, require, required
from passes.lowering.terms import Term, formula


@formula("STFT", exact=False, wide=True)
def stft_as_conv(
    signal: Term, step: Term, window: Term | None = None, length: Term | None = None, *, onesided: int
) -> Term:
    """STFT(signal, step, constant window) -> Conv(signal, the window times each cosine and sine)"""
    require(signal.dtype == FLOAT, Reason.DTYPE_MISMATCH, "runtimes lack Conv for this dtype")
    signal = signal.unsqueezed(2) if len(signal.shape) == 2 else signal
    (stride,), parts = required(step.value.fact.integers()), signal.fixed(2)
    size = window.fixed(0) if window else required(required(length).value.fact.integers())[0]
    bins = size // 2 + 1 if onesided else size
    require(0 < 8 * parts * bins * size <= limits.RESULT_BYTES, Reason.TOO_LARGE, "its frames have {:,} samples", size)
    require(parts == 1 or not (window or onesided), Reason.RUNTIMES_DISAGREE, "runtimes differ on this complex signal")
    waves = np.exp(-2j * np.pi * (np.outer(np.arange(bins), np.arange(size)) % size) / size)
    waves = waves * required(constant_of(window.value)).array() if window else waves
    by_part = np.stack([waves, 1j * waves][:parts], 1)
    weights = signal.constant(np.stack([by_part.real, by_part.imag], 1).reshape(2 * bins, parts, size))
    frames = signal.transposed(0, 2, 1).apply("Conv", weights, kernel_shape=[size], strides=[stride])
    return frames.transposed(0, 2, 1).reshaped([0, 0, bins, 2])
