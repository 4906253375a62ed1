"""Fills: values that are one number throughout, even if their shape is not known."""

from itertools import chain

import numpy as np

from folding.analysis.arguments import constant_of, operand
from folding.analysis.modelled import is_open
from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, INT32, INT32_MAX, INT64, NUMPY, STRING, Array
from folding.graph.ir import Value
from folding.kernels.creation import attribute_array
from folding.ops.traits import PICKING
from folding.shapes.dims import Expr

_MOST_VALUES = 256  # that are visited for one answer
_INDEX_TYPES = {INT32, INT64}  # a Cast between these keeps a size
_ZERO_TYPES = {BOOL, FLOAT16, FLOAT, DOUBLE, INT32, INT64}  # a Cast between these keeps 0


def fill_of(value: Value) -> Array | Expr | None:
    """Give the scalar, or the symbolic size, that every element of the value is. Both zeros of a float count as two."""
    fills, cast_types = list[Array | Expr](), set[int]()
    seen, pending = set[Value](), [value]
    while pending:
        if (current := pending.pop()) in seen:
            continue
        seen.add(current)
        node = current.producer
        if (own := _own_fill(current)) is not None:
            fills.append(own)
        elif current.fact.tensor or current.fact.symbols or not (node and is_open(node)):
            return None
        elif node.kind in PICKING or node.kind in ("Concat", "Cast"):
            pending += filter(None, node.inputs if node.kind == "Concat" else node.inputs[:1])
            cast_types |= {current.fact.dtype, operand(node).fact.dtype} if node.kind == "Cast" else set()
        else:
            return None
        if len(seen) + len(pending) > _MOST_VALUES:
            return None
    if cast_types:
        return _through_casts(fills, cast_types, value.fact.dtype)
    return fills[0] if len({fill if isinstance(fill, Expr) else fill.tobytes() for fill in fills}) == 1 else None


def is_zero(fill: Array | Expr | None) -> bool:
    """Tell whether a fill is 0, and not -0.0."""
    return isinstance(fill, np.ndarray) and not any(fill.tobytes())


def is_all(value: Value, number: int) -> bool:
    """Tell whether the value is a constant that is not empty and holds nothing but this number."""
    fill = fill_of(value) if value.fact.tensor else None
    return isinstance(fill, np.ndarray) and bool(fill == number)


def _own_fill(value: Value) -> Array | Expr | None:
    """Give the fill of a constant, of a shape value, or of the result of a ConstantOfShape."""
    node, symbols = value.producer, value.fact.symbols
    if symbols:
        return symbols[0] if isinstance(symbols[0], Expr) and len(set(symbols)) == 1 else None
    if node and node.kind == "ConstantOfShape" and is_open(node) and not value.fact.tensor:
        given = node.operation.attributes.get("value")
        return np.zeros((), np.float32) if given is None else attribute_array(given).reshape(())
    tensor = constant_of(value)
    if tensor is None or 0 in tensor.shape or tensor.dtype == STRING:
        return None
    corner = tensor.part((slice(2),) * len(tensor.shape))  # which tells most weights apart without reading them
    scalar = corner.reshape(-1)[:1].reshape(()).copy()
    blocks = chain([corner], tensor.blocks())
    return scalar if all(block.tobytes() == scalar.tobytes() * block.size for block in blocks) else None


def _through_casts(fills: list[Array | Expr], types: set[int], dtype: int) -> Array | Expr | None:
    if types <= _ZERO_TYPES and all(map(is_zero, fills)):
        return np.zeros((), NUMPY[dtype])
    sizes = {fill if isinstance(fill, Expr) else int(fill) for fill in fills} if types <= _INDEX_TYPES else set()
    if len(sizes) != 1:
        return None
    (size,) = sizes
    return size if isinstance(size, Expr) else np.array(size, NUMPY[dtype]) if abs(size) <= INT32_MAX else None
