"""Shape values: small integer and bool tensors whose elements are symbolic. A bool is 0 or 1."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import numpy as np

from folding import limits
from folding.dtypes import BOOL, INT64, NUMPY, Array, integer_range
from folding.errors import Reason, require, required
from folding.kernels.checks import broadcast_shape
from folding.kernels.evaluation import keywords_of
from folding.kernels.registry import find_kernel
from folding.ops.traits import PICKING
from folding.shapes.calculus import algebra_of, at_most, differ, exact_quotient, floor_div, maximum, minimum
from folding.shapes.dims import Dim, Expr, Shape, high, is_static, low
from folding.shapes.facts import SYMBOLIC_DTYPES, Fact, static_shape
from folding.shapes.overflow import counts_elements
from folding.shapes.registry import Site

_MOVERS = PICKING - {"Identity"} | {"Concat", "OneHot"}  # their kernels work on arrays of any objects


def _truth(kind: str, holds: bool, fails: bool, *arguments: Dim) -> Dim:
    return 1 if holds else 0 if fails else algebra_of(*arguments).atom(kind, arguments, 0, 1)


def _equal(a: Dim, b: Dim) -> Dim:
    return _truth("equal", a == b, differ(a, b), a, b)


def _less(a: Dim, b: Dim) -> Dim:
    return _truth("less", at_most(a + 1, b), at_most(b, a), a, b)


def _where(condition: Dim, a: Dim, b: Dim) -> Dim:
    if isinstance(condition, int) or a == b:
        return a if condition else b
    return condition.algebra.atom("where", (condition, a, b), min(low(a), low(b)), max(high(a), high(b)))


def _divide(a: Dim, b: Dim) -> Dim:
    """Divide as integer Div does. That truncates, so it is a floor only where the sign of the dividend is known."""
    require(b != 0, Reason.UNDEFINED_RESULT, "it divides by 0")
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    if isinstance(b, int) and (at_most(0, a) or at_most(a, 0)):
        sign = 1 if at_most(0, a) else -1
        return floor_div(a * sign, abs(b)) * (sign if b > 0 else -sign)
    reach = max(-low(a), high(a))
    return algebra_of(a, b).atom("truncated", (a, b), 0 if at_most(0, a) and at_most(0, b) else -reach, reach)


def _modulo(a: Dim, b: Dim, fmod: int) -> Dim:
    if fmod or b == 0:  # `_divide` refuses a divisor of 0
        return a - _divide(a, b) * b
    if isinstance(b, int):
        return a - floor_div(a if b > 0 else -a, abs(b)) * b
    if exact_quotient(a, b) is not None:
        return 0
    return b.algebra.atom("modulo", (a, b), min(low(b), 0), max(high(b), 0))


_ELEMENTWISE: dict[str, Callable[..., Dim]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _divide,
    "Neg": lambda a: -a,
    "Abs": lambda a: maximum(a, -a),
    "Relu": lambda a: maximum(a, 0),
    "Min": lambda *operands: reduce(minimum, operands),
    "Max": lambda *operands: reduce(maximum, operands),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Not": lambda a: 1 - a,
    "And": minimum,
    "Or": maximum,
    "Xor": lambda a, b: 1 - _equal(a, b),
    "Where": _where,
}
_REDUCERS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}
VALUE_OPS = frozenset({*_MOVERS, *_ELEMENTWISE, *_REDUCERS, "Mod", "Cast"})


def _fitted(element: Dim, dtype: int) -> Dim:
    """Give the element itself if it cannot have overflowed its type, or else what it wraps to, which may be unknown."""
    lowest, highest = integer_range(NUMPY[dtype])
    if lowest <= low(element) and high(element) <= highest:
        return element
    if not isinstance(element, Expr):
        return (element - lowest) % (highest - lowest + 1) + lowest
    if element in element.algebra.axis_sizes:
        return element
    if dtype == INT64 and counts_elements(element):
        return element
    return element.algebra.atom("wrapped", (element,), lowest, highest, key=dtype)


def _is_exact_as_double(total: Dim) -> bool:
    return max(-low(total), high(total)) <= 2**53 or (isinstance(total, Expr) and counts_elements(total))


def symbolic_values(site: Site, inputs: Sequence[Fact | None], outputs: Sequence[Fact]) -> list[Fact] | None:
    """Give the outputs' facts with their elements, from their inferred shapes.

    Give None, or refuse, if the elements are not known.
    """
    shapes = [static_shape(output.shape) for output in outputs]
    dtype, kind = outputs[0].dtype, site.operation.kind
    if dtype not in SYMBOLIC_DTYPES or any(s is None or prod(s) > limits.SHAPE_VALUE_ELEMENTS for s in shapes):
        return None
    results: Sequence[Shape]
    if kind in _MOVERS:
        data = range(len(inputs)) if kind == "Concat" else [2] if kind == "OneHot" else [0]
        results = [tuple(array.flat) for array in _moved(site, inputs, data)]
    elif kind in _REDUCERS:
        if prod(required(shapes[0])) != 1 or not (operands := site.elements(required(inputs[0]))):
            return None
        total = reduce(_ELEMENTWISE[_REDUCERS[kind]], operands)
        # Runtimes saturate, and onnxruntime adds and multiplies in doubles.
        if _fitted(total, dtype) != total or is_static(operands) or not _is_exact_as_double(total):
            return None
        results = [(total,)]
    else:
        if "broadcast" in site.attributes:
            return None
        columns = [_stretched(site, required(fact), required(shapes[0])) for fact in inputs]
        results = [tuple(_fitted(element, dtype) for element in map(_function(site, dtype), *columns))]
    return [site.facts.symbolic(dtype, required(shape), elements) for shape, elements in zip(shapes, results)]


def _function(site: Site, dtype: int) -> Callable[..., Dim]:
    kind = site.operation.kind
    if kind == "Mod":
        return lambda a, b: _modulo(a, b, site.attributes["fmod"])
    if kind == "Cast":
        return (lambda a: 1 - _equal(a, 0)) if dtype == BOOL else (lambda a: a)
    return _ELEMENTWISE[kind]


def _array(site: Site, fact: Fact) -> Array:
    elements = site.elements(fact)
    return np.fromiter(elements, object, len(elements)).reshape(required(static_shape(fact.shape)))


def _stretched(site: Site, fact: Fact, shape: tuple[int, ...]) -> Shape:
    if fact.shape == shape:
        return site.elements(fact)
    array = _array(site, fact)
    return tuple(np.broadcast_to(array, broadcast_shape(array.shape, shape)).flat)


def _moved(site: Site, inputs: Sequence[Fact | None], data: Sequence[int]) -> Sequence[Array]:
    operation = site.operation
    kernel = find_kernel(operation.kind, operation.version)
    arrays = [fact and (_array(site, fact) if i in data else _defined(fact)) for i, fact in enumerate(inputs)]
    answer = kernel.function(*arrays, **keywords_of(operation, kernel))
    return answer if isinstance(answer, tuple) else [answer]


def _defined(fact: Fact) -> Array:
    tensor = required(fact.tensor)
    return required(tensor if tensor.poison is None else None).array()
