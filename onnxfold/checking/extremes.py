"""Variants of a set of inputs that provoke ties, overflows and underflows."""

from collections.abc import Iterator
from enum import StrEnum

import ml_dtypes
import numpy as np

from folding.dtypes import Array, integer_range, is_float, is_integer
from folding.graph.ir import Module, Node, Value, callee_of
from onnxfold.checking.runtime import Feeds


class Kind(StrEnum):
    ORDINARY = "ordinary inputs"
    UNEQUAL_AXES = "inputs whose axes of one name differ in size"
    ONES = "inputs of ones"
    SMALL_INTEGERS = "inputs of small integers"
    QUARTERS = "inputs that are multiples of a quarter"
    FLAT = "images with flat areas"
    ZEROS = "inputs with zeros"
    LARGE_FLOATS = "large inputs"
    LARGE_INTEGERS = "large integers"


_BLOCKS = 3
_MAGNITUDES = (255, 1000, 4000, 16000)  # from pixels to audio samples

# For each op, the first input from which on the values say how much memory or time it takes.
_STEERED = dict.fromkeys(("ConstantOfShape", "Range", "HannWindow", "HammingWindow", "BlackmanWindow"), 0)
_STEERED |= dict.fromkeys(("MelWeightMatrix", "OneHot", "RoiAlign", "MaxRoiPool"), 0)
_STEERED |= dict.fromkeys(("Expand", "Tile", "Pad", "Resize", "Upsample", "CenterCropPad", "AffineGrid"), 1)
_STEERED |= dict.fromkeys(("Col2Im", "MaxUnpool", "DFT", "STFT", "Reshape", "TopK"), 1)


def extreme_inputs(module: Module, feeds: Feeds) -> Iterator[tuple[Kind, Feeds]]:
    """Masks stay as they are, and so do inputs that decide a size: a speed of 0 would ask for endless audio."""
    steering = {value.name for value in _steering(module) if value in module.graph.inputs}
    free = {
        name: value
        for name, value in feeds.items()
        if isinstance(value, np.ndarray) and value.size and name not in steering and "mask" not in name.lower()
    }
    floats = {name: value for name, value in free.items() if is_float(value.dtype)}
    integers = {name: value for name, value in free.items() if is_integer(value.dtype)}
    rng = np.random.default_rng(0)
    if floats:
        yield Kind.ONES, feeds | {name: np.ones_like(value) for name, value in floats.items()}
        for low, high in ((0, 1), (0, 4), (-3, 3)):
            drawn = {name: rng.integers(low, high + 1, value.shape) for name, value in floats.items()}
            yield Kind.SMALL_INTEGERS, feeds | {name: np.asarray(drawn[name], floats[name].dtype) for name in floats}
        quarters = {name: np.asarray(rng.integers(-8, 9, value.shape) / 4) for name, value in floats.items()}
        yield Kind.QUARTERS, feeds | {name: quarters[name].astype(floats[name].dtype) for name in floats}
        yield Kind.ZEROS, feeds | {name: _with_zeros(value, rng) for name, value in floats.items()}
        for magnitude in _MAGNITUDES:
            yield Kind.LARGE_FLOATS, feeds | {name: _large(value, magnitude, rng) for name, value in floats.items()}
    images = {name: v for name, v in free.items() if v.ndim > 2 and (name in floats or v.dtype == np.uint8)}
    for brightest in (1, 255) if images else ():
        yield Kind.FLAT, feeds | {name: _flat(value, brightest, rng) for name, value in images.items()}
    for signed in (False, True) if integers else ():
        yield Kind.LARGE_INTEGERS, feeds | {name: _wide(value, signed, rng) for name, value in integers.items()}


def _flat(values: Array, brightest: int, rng: np.random.Generator) -> Array:
    """Make an image of a few blocks along each axis, each of one shade from 0 to `brightest`."""
    shades = rng.integers(0, 256, [min(size, _BLOCKS) for size in values.shape])
    blocks = [np.arange(size) * count // size for size, count in zip(values.shape, shades.shape)]
    return np.asarray(shades[np.ix_(*blocks)] * (brightest / 255 if is_float(values.dtype) else 1)).astype(values.dtype)


def _with_zeros(values: Array, rng: np.random.Generator) -> Array:
    result = values.copy()
    result.reshape(-1)[rng.permutation(values.size)[: -(-values.size // 3)]] = 0
    return result


def _large(values: Array, magnitude: float, rng: np.random.Generator) -> Array:
    magnitude = min(magnitude, float(ml_dtypes.finfo(values.dtype).max) / 2)
    signs = np.where(values.astype(np.float64) < 0, -1, 1)
    return np.asarray(signs * magnitude * rng.uniform(0.5, 1.5, values.shape)).astype(values.dtype)


def _wide(values: Array, signed: bool, rng: np.random.Generator) -> Array:
    low, high = integer_range(values.dtype)
    numbers = rng.integers(low if signed else 0, high, values.shape, np.int64 if low else np.uint64, endpoint=True)
    return np.asarray(numbers).astype(values.dtype)


def _steering(module: Module) -> set[Value]:
    """Find the values on whose elements a size or a number of steps depends."""
    pending = [value for node in module.nodes() for value in _steered_by(node, module) if value]
    found = set[Value]()
    while pending:
        value = pending.pop()
        if value in found:
            continue
        found.add(value)
        if node := value.producer:
            pending += () if node.kind in ("Shape", "Size") else node.reads()
            pending += (v for graph in node.subgraphs.values() for v in graph.sink.inputs if v)
        elif value in value.graph.inputs and (owner := value.graph.owner):
            pending += (v for v in (*owner.inputs, *value.graph.sink.inputs) if v)
    return found


def _steered_by(node: Node, module: Module) -> list[Value | None]:
    if node.kind == "Loop":
        return [*node.inputs[:2], *(v for body in node.subgraphs.values() for v in body.sink.inputs[:1])]
    is_opaque = callee_of(node) in module.functions or (node.operation.domain not in ("", "ai.onnx.ml"))
    return node.inputs[0 if is_opaque else _STEERED.get(node.kind, len(node.inputs)) :]
