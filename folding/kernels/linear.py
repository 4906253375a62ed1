"""Matrix products, and Einsum."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from folding import limits
from folding.dtypes import Array, is_float
from folding.errors import Reason, require
from folding.kernels.checks import broadcast_shape, reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, wide


def product(a: Array, b: Array) -> Array:
    """Check the operands and multiply them as NumPy's matmul does: floats in float64, integers wrapping."""
    require(a.ndim and b.ndim, Reason.RANK_MISMATCH, "an operand has rank 0")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    require(a.shape[-1] == inner, Reason.SHAPE_MISMATCH, "cannot multiply {} by {}", list(a.shape), list(b.shape))
    shape = broadcast_shape(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    reserve(shape, a.dtype)
    if is_float(a.dtype):
        spend(prod(shape) * inner // 8)  # BLAS does this many in the time of one plain operation
        return np.asarray(wide(a) @ wide(b))
    spend(prod(shape) * inner * 4)
    return np.asarray(a @ b)


@kernel("MatMul")
def matmul(a: Array, b: Array) -> Array:
    result = product(a, b)
    return approximate(result, a.dtype, "a float matrix product") if is_float(a.dtype) else result


@kernel("Gemm", since=7)
def gemm(
    a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, transA: int, transB: int, version: int
) -> Array:
    require(a.ndim == b.ndim == 2 or version >= 29, Reason.RANK_MISMATCH, "A and B have ranks {}, {}", a.ndim, b.ndim)
    a, b = (m.swapaxes(-1, -2) if flipped and m.ndim > 1 else m for m, flipped in ((a, transA), (b, transB)))
    result = product(a, b)
    if c is not None:
        fits = broadcast_shape(c.shape, result.shape) == result.shape
        require(fits, Reason.SHAPE_MISMATCH, "C {} is larger than the product {}", list(c.shape), list(result.shape))
    if not is_float(a.dtype):
        require(alpha == beta == 1, Reason.UNDEFINED_RESULT, "the spec does not say how scaled integers round")
        return result if c is None else result + c
    if c is not None and beta == 0:
        require(np.isfinite(wide(c)).all(), Reason.RUNTIMES_DISAGREE, "runtimes skip C when beta is 0, even a NaN")
    return approximate(alpha * result + (0 if c is None else beta * wide(c)), a.dtype, "a float matrix product")


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Give the label of each axis of each operand, and of the result. Axes under an ellipsis count from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    valid = len(terms) == len(ranks) and all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in (*terms, right))
    require(valid, Reason.BAD_ATTRIBUTE, "the equation is invalid, or does not fit the inputs")

    def spelled(term: str, hidden: int) -> list[str]:
        head, dots, tail = term.partition("...")
        return [*head, *(str(i) for i in range(-hidden if dots else 0, 0)), *tail]

    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    operands = list(map(spelled, terms, hidden))
    require(list(map(len, operands)) == list(ranks), Reason.RANK_MISMATCH, "the equation does not fit the ranks")
    if not arrow:
        require(left == left.lower(), Reason.RUNTIMES_DISAGREE, "runtimes order upper and lower case differently")
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    require("..." in right or not any(hidden), Reason.UNDEFINED_RESULT, "the result leaves out the ellipsis")
    result = spelled(right, max(hidden))
    fits = len(set(result)) == len(result) and all(any(label in own for own in operands) for label in result)
    require(fits, Reason.BAD_ATTRIBUTE, "the result repeats a label, or has one that no input has")
    return operands, result


@kernel("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    labels, kept = einsum_labels(equation, [operand.ndim for operand in operands])
    sizes: dict[str, int] = {}
    for own, operand in zip(labels, operands):
        for label, size in zip(own, operand.shape):
            sizes[label] = broadcast_shape([sizes.get(label, 1)], [size])[0]
            require(size == operand.shape[own.index(label)], Reason.SHAPE_MISMATCH, "a diagonal is not square")
    require(len(sizes) <= limits.RANK >= len(operands), Reason.TOO_LARGE, "the equation has {} labels", len(sizes))
    dtype, floats = operands[0].dtype, is_float(operands[0].dtype)
    reserve([sizes[label] for label in kept], dtype)
    spend(prod(sizes.values()) * len(operands))
    number = list(sizes).index
    arguments: list[Any] = []
    for own, operand in zip(labels, operands):
        arguments += (wide(operand) if floats else operand, list(map(number, own)))
    result = np.asarray(np.einsum(*arguments, list(map(number, kept))))
    return approximate(result, dtype, "a float sum of products") if floats else result
