"""The formulas that exporters write as names of axes, such as `past + seq` or `floor(h/2) - 1`."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceiling": math.ceil, "Max": max, "Min": min}


def evaluated(formula: str) -> int | None:
    """Give the size that a formula of numbers comes to, or None if it is no valid size."""
    try:
        size = _value(ast.parse(formula, mode="eval").body)
    except (SyntaxError, ValueError, LookupError, TypeError, ZeroDivisionError, RecursionError, MemoryError):
        return None
    return int(size) if size == int(size) and 0 <= size < 2**63 else None


def _value(term: ast.expr) -> Any:
    match term:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name](*map(_value, arguments))
    raise ValueError(term)
