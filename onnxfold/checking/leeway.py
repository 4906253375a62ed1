"""How far the result may differ from the original in a default session.

onnxruntime's optimizations change the answers of the original too: those of a float model by a millionth, and those of
a dynamically quantized language model by several percent. The result may differ by a few times as much.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from folding.dtypes import is_float
from onnxfold.checking.extremes import Kind
from onnxfold.checking.models import Trial

_TIMES = 3


def allow_own_difference(pairs: Sequence[tuple[Trial, Trial]], name: str) -> None:
    """Where a value of the result is as near as the original is to itself, replace it by that of the original.

    Each pair has one set of inputs with the optimizations off, and the same in a default session.
    """
    gaps = [_gap(plain.want[name], default.want[name]) for plain, default in pairs]
    # Whether a rounding tips a quantizer is a matter of luck, so what one ordinary set shows counts for all.
    usual = max((gap for gap, pair in zip(gaps, pairs) if pair[0].kind is Kind.ORDINARY and gap < inf), default=0)
    for gap, (_, trial) in zip(gaps, pairs):
        if gap == inf or _gap(trial.want[name], trial.got[name]) <= _TIMES * max(gap, usual):
            trial.got[name] = trial.want[name]


def _gap(a: Any, b: Any) -> float:
    """Measure a difference: for floats the largest, as a share of their size, and else the share that differs."""
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return max(map(_gap, a, b), default=0)
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return _gap(np.array(list(a.values())), np.array([b[key] for key in a]))
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and (a.dtype, a.shape) == (b.dtype, b.shape)):
        return 0 if a is None and b is None else inf
    differs = (a != b) & ((a == a) | (b == b))
    if not differs.any():
        return 0
    if not is_float(a.dtype):
        return float(differs.mean())
    a, b = a.astype(np.float64), b.astype(np.float64)
    size = np.abs(a[np.abs(a) < 1e4]).max(initial=0) or np.abs(a[np.isfinite(a)]).max(initial=0) or 1  # not a mask's
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(np.abs(a - b)[differs], nan=inf, posinf=inf).max() / size)
