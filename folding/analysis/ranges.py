"""The range of a value: bounds on its elements, and whether one can be NaN. It is worked out when a rule first asks.

    m = Expand(1, shape)        [1, 1]
    b = Cast<to=bool>(m)        [1, 1]
    z = Where(b, 0.0, -inf)     [0, 0]
    r = Relu(x)                 [0, inf], or NaN

A *fill* is a value whose bounds meet. Ranges start from constants, shape values and dtypes, and `range_rules.py` takes
them through ops. A range says nothing of an empty tensor, since it has no element to be wrong about.
"""

from itertools import chain
from math import prod

import numpy as np

from folding.analysis.arguments import constant_of
from folding.analysis.modelled import is_open
from folding.analysis.range_rules import RANGE_RULES, RANGED_DTYPES, of_dtype, of_numbers
from folding.dtypes import NUMPY, Array
from folding.errors import NotChanged
from folding.graph.ir import Node, Value
from folding.shapes.dims import Expr, high, low
from folding.shapes.facts import ValueRange
from folding.storage.tensors import Tensor

_SCANNED = 1024  # elements; a larger constant is read only as long as it looks like a fill


def range_of(value: Value) -> ValueRange:
    if value.fact.range:
        return value.fact.range
    pending = [(value, _source(value))]  # a stack, since chains of nodes are longer than Python's recursion allows
    while pending:
        current, node = pending[-1]
        if node and (missing := [(v, _source(v)) for v in node.inputs if v and v.fact.range is None]):
            pending += missing
            continue
        current.fact.range = current.fact.range or (_through(node, current) if node else _own_range(current))
        pending.pop()
    assert value.fact.range
    return value.fact.range


def fresh_range(value: Value) -> ValueRange:
    """Work out the range of a new value from its node, and not from the fact of the value that it replaces."""
    if (node := _source(value)) is None:
        return of_dtype(value.fact.dtype) if value.producer and not value.fact.constant else range_of(value)
    for given in filter(None, node.inputs):
        range_of(given)
    return _through(node, value)


def is_all(value: Value, number: float) -> bool:
    """Tell whether every element equals this number. A zero may have either sign."""
    return range_of(value).number == number


def fill_of(value: Value) -> Array | Expr | None:
    """Give the scalar that every element is, bit for bit, or else the symbolic size."""
    found = range_of(value)
    if found.number is not None and not found.minus_zero:
        return np.array(found.number, NUMPY[value.fact.dtype])
    return found.size if isinstance(found.size, Expr) else None


def is_zero(value: Value) -> bool:
    """Tell whether every element is 0, and not -0.0."""
    return is_all(value, 0) and not range_of(value).minus_zero


def _source(value: Value) -> Node | None:
    """Give the node from which a value's range follows, if there is one."""
    node, fact = value.producer, value.fact
    if node is None or node.kind not in RANGE_RULES or fact.tensor or fact.symbols or fact.dtype not in RANGED_DTYPES:
        return None
    return node if node.operation.known and is_open(node) else None


def _through(node: Node, value: Value) -> ValueRange:
    try:
        found = RANGE_RULES[node.kind](node, value.fact.dtype, *[each and each.fact.range for each in node.inputs])
    except NotChanged:
        found = None
    if found is None:
        return of_dtype(value.fact.dtype)
    return found if found.holds(0) else found._replace(minus_zero=False)


def _own_range(value: Value) -> ValueRange:
    dtype, symbols = value.fact.dtype, value.fact.symbols
    whole = of_dtype(dtype)
    if symbols:
        size = symbols[0] if len(set(symbols)) == 1 else None
        return ValueRange(max(min(map(low, symbols)), whole.low), min(max(map(high, symbols)), whole.high), size=size)
    tensor = constant_of(value)
    if tensor is None or tensor.lazy or dtype not in RANGED_DTYPES or 0 in tensor.shape:
        return whole
    numbers = _telling_elements(tensor)
    return whole if numbers is None else of_numbers(numbers)


def _telling_elements(tensor: Tensor) -> Array | None:
    """Give all elements of a small constant, or the one that fills a large one."""
    if prod(tensor.shape) <= _SCANNED:
        return tensor.array()
    corner = tensor.part((slice(2),) * len(tensor.shape))  # which tells most weights apart without reading them
    scalar = corner.reshape(-1)[:1].copy()
    blocks = chain([corner], tensor.blocks())
    return scalar if all(block.tobytes() == scalar.tobytes() * block.size for block in blocks) else None
