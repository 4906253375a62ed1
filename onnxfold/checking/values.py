"""Whether two models gave the same values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from folding.dtypes import Array, is_float
from onnxfold.checking.extremes import Kind
from onnxfold.checking.verdict import Comparison

_TOLERANCES = {8: 1e-6, 4: 1e-4, 2: 1e-2, 1: 0.25}  # relative, by the bytes of a float
_NOISE = 1e-6  # absolute: onnxruntime's Sigmoid and Erf are this far off however small their results
# One element may be near zero by chance, and is then all rounding. It takes several to show a channel's size.
_ELEMENTS_OF_CHANNEL = 8
_SETS_OF_CHANNEL = 3
_TIES = (Kind.ZEROS, Kind.LARGE_FLOATS)  # rounding may break the ties that these make, and change an index or a count
# On these a normalization may divide rounding by rounding, so only a gross difference counts, as a step makes it.
_EXACT_INPUTS = (Kind.ONES, Kind.SMALL_INTEGERS, Kind.QUARTERS, Kind.FLAT)
COMPARED = (Kind.ORDINARY, Kind.UNEQUAL_AXES, *_EXACT_INPUTS)


class Tolerance(NamedTuple):
    """None leaves it to the dtype and the values."""

    rtol: float | None = None
    atol: float | None = None

    def relative(self, array: Array) -> float:
        return _TOLERANCES[array.dtype.itemsize] if self.rtol is None else self.rtol

    @property
    def noise(self) -> float:
        return _NOISE if self.atol is None else self.atol


class Sample(NamedTuple):
    """One value of the original and of the result, on one set of inputs."""

    want: Any
    got: Any
    kind: Kind = Kind.ORDINARY


def compared(name: str, samples: Sequence[Sample], tolerance: Tolerance) -> Comparison:
    tensors = [tensor for sample in samples for tensor in _tensors(sample)]
    with np.errstate(all="ignore"):
        rows = [_elementwise(name, tensor, tolerance) for tensor in tensors]
        largest = max((row.largest_difference for row in rows if row.largest_difference is not None), default=None)
        if wrong := next((row for row in rows if not row.ok), None):
            return Comparison(name, False, largest, wrong.note)
        floats = [each for each in tensors if isinstance(each.want, np.ndarray) and is_float(each.want.dtype)]
        note = _wrong_channel(floats, tolerance)
    return Comparison(name, not note, largest, note)


def _tensors(sample: Sample) -> Iterator[Sample]:
    """Sequences and maps, taken apart."""
    want, got, kind = sample
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        for pair in zip(want, got):
            yield from _tensors(Sample(*pair, kind))
    elif isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        a, b = (np.array([mapping[key] for key in want]) for mapping in (want, got))
        yield Sample(a.astype(np.float32), b.astype(np.float32), kind) if a.dtype.kind == "f" else Sample(a, b, kind)
    elif kind not in _TIES or getattr(want, "shape", ()) == getattr(got, "shape", None):
        yield sample


def _elementwise(name: str, sample: Sample, tolerance: Tolerance) -> Comparison:
    want, got, kind = sample
    if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
        same = want is None and got is None
        return Comparison(name, same, None, "" if same else "another type or length")
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return Comparison(name, False, None, f"{want.dtype}{list(want.shape)} became {got.dtype}{list(got.shape)}")
    if kind not in COMPARED and is_float(want.dtype):
        lost = _overflows(want, got, kind)
        return Comparison(name, not lost, None, f"inf or NaN on {kind}" if lost else "")
    if kind in _TIES:
        return Comparison(name, True, None)
    if want.dtype == object:
        return Comparison(name, np.array_equal(want, got), None)
    a, b = (array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) for array in (want, got))
    equal = (want == got) | (np.isnan(a) & np.isnan(b))
    gaps = np.where(equal, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    if is_float(want.dtype):
        rtol = tolerance.relative(want)
        rtol, noise = (max(rtol, rtol**0.5), _NOISE**0.5) if kind in _EXACT_INPUTS else (rtol, _NOISE)
        ordinary = np.abs(a[np.abs(a) < 1e4])  # the huge values of a mask must not widen the tolerance
        atol = max(rtol * ordinary.max(initial=0), noise)
        if tolerance.atol is not None:
            atol = max(atol, tolerance.atol) if kind in _EXACT_INPUTS else tolerance.atol
        equal |= np.isfinite(gaps) & (gaps <= atol + rtol * np.abs(a))
    same = bool(equal.all())
    largest = None if same and kind in _EXACT_INPUTS else float(gaps.max(initial=0))
    return Comparison(name, same, largest, "" if same or kind is Kind.ORDINARY else f"on {kind}")


def _overflows(want: Array, got: Array, kind: Kind) -> bool:
    """Tell whether the result is not finite where the original is, by more than rounding could explain."""
    a, b = want.astype(np.float64), got.astype(np.float64)
    if kind is not Kind.ZEROS and not np.isfinite(a).all():  # some values inside the original are on the brink too
        return False
    return bool((~np.isfinite(b) & (np.abs(a) < float(ml_dtypes.finfo(want.dtype).max) / 2)).any())


def _wrong_channel(samples: Sequence[Sample], tolerance: Tolerance) -> str:
    """Judge each channel by its own size, over all sets: beside larger ones, a small one could be anything."""
    for axis in (-1, 1):
        by_size = defaultdict[int, list[Sample]](list)
        for sample in samples:
            if sample.want.size and sample.want.ndim > (2 if axis == 1 else 0):
                by_size[sample.want.shape[axis]].append(sample)
        for group in by_size.values():
            for words, flags in _judged_channels(group, axis, tolerance).items():
                if flags.any():
                    return f"channel {flags.argmax()} of axis {axis} {words}"
    return ""


def _judged_channels(samples: Sequence[Sample], axis: int, tolerance: Tolerance) -> dict[str, Array]:
    size = samples[0].want.shape[axis]
    peak, gap, elements, sets, alive = np.zeros((5, size))
    least = np.full(size, np.inf)
    for want, got, kind in samples:
        a, b = (np.moveaxis(array, axis, -1).reshape(-1, size).astype(np.float64) for array in (want, got))
        counted = np.isfinite(a) & (np.abs(a) > tolerance.noise)
        sets += counted.any(0)
        alive += (b != 0).any(0)
        if kind is Kind.ORDINARY:
            elements += counted.sum(0)
            peak = np.maximum(peak, np.abs(a).max(0, where=counted, initial=0))
            least = np.minimum(least, np.abs(a).min(0))
            gap = np.maximum(gap, np.abs(a - b).max(0, where=np.isfinite(a), initial=0))
    rtol = tolerance.relative(samples[0].want)
    # A channel whose elements are all alike may be one value near zero, repeated.
    has_size = (elements >= _ELEMENTS_OF_CHANNEL) & (least < peak / 2)
    return {
        "has become 0": (sets >= _SETS_OF_CHANNEL) & (alive == 0) & (rtol < 1),
        "differs, for its size": has_size & (gap > tolerance.noise + max(rtol, rtol**0.5) * peak),
    }


def holds_values(output: Any) -> bool:
    if isinstance(output, np.ndarray):
        return bool((output == output).any())
    return any(map(holds_values, output)) if isinstance(output, list) else output is not None


def type_of(value: Any) -> object:
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value)
