"""Arithmetic on weights: in float64, a block at a time, and rounded only when the result is stored.

The axes are those of a Conv: output channels, input channels of one group, and the taps of the kernel.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from folding.dtypes import NUMPY, Array
from folding.errors import Declined, Reason
from folding.storage.files import BLOCK_BYTES
from folding.storage.tensors import (
    WEIGHT_BYTES,
    ArrayTensor,
    PiecewiseTensor,
    Tensor,
    block_indices,
    exceeds_block,
    index_of,
)

Block = Callable[[slice, slice], Array]  # some rows and columns, with all their taps

ALL = slice(None)
_MOST_STEPS = 64  # operations behind weights that are computed again, rather than held
_REREAD_WORK = 8  # for each element of a factor, which is computed again for each block of a product


class Weights(NamedTuple):
    shape: tuple[int, ...]
    block: Block
    operands: tuple[Tensor, ...] = ()
    steps: int = 0
    work: int = 0

    def values(self, rows: slice = ALL, columns: slice = ALL) -> Array:
        try:
            with np.errstate(under="raise"):
                return self.block(rows, columns)
        except FloatingPointError:
            raise Declined(Reason.PRECISION, "the weights would vanish even in float64") from None


class RoundedWeights(PiecewiseTensor):
    """A later rewrite goes on from `exact`, so that a chain of them rounds once."""

    def __init__(self, exact: Weights, dtype: int) -> None:
        super().__init__(dtype, exact.shape, exact.operands)
        self.exact, self.work, self.is_weight = exact, exact.work, self.nbytes >= WEIGHT_BYTES

    def piece(self, window: list[range]) -> Array:
        rows, columns, *taps = index_of(window)
        return self.exact.block(rows, columns)[ALL, ALL, *taps]

    def axis_to_halve(self, window: list[range]) -> int | None:
        return 0 if len(window[0]) > 1 and exceeds_block(map(len, window)) else None


class RoundedBias(ArrayTensor):
    """Likewise."""

    def __init__(self, exact: Array, dtype: int) -> None:
        super().__init__(exact.astype(NUMPY[dtype]))
        self.exact = exact


def unrounded(tensor: Tensor) -> Array:
    return tensor.exact if isinstance(tensor, RoundedBias) else tensor.array().astype(np.float64)


def stored(tensor: Tensor) -> Weights:
    def block(rows: slice, columns: slice) -> Array:
        values = tensor.part((rows, columns, *[ALL] * (len(tensor.shape) - 2))).astype(np.float64)
        tensor.release()
        return values

    return (
        tensor.exact if isinstance(tensor, RoundedWeights) else Weights(tensor.shape, block, (tensor,), 0, tensor.work)
    )


def held(array: Array) -> Weights:
    return Weights(array.shape, lambda rows, columns: array[rows, columns])


def _derived(shape: Sequence[int], block: Block, *sources: Weights, work: int = 0) -> Weights:
    operands = tuple(dict.fromkeys(tensor for source in sources for tensor in source.operands))
    steps = 1 + sum(source.steps for source in sources)
    weights = Weights(tuple(shape), block, operands, steps, work + sum(source.work for source in sources))
    return held(weights.values()) if steps > _MOST_STEPS else weights


def swapped(weights: Weights, groups: int) -> Weights:
    """With the rows and columns of each group swapped, which is how MatMul and ConvTranspose store them."""
    height, width, *taps = weights.shape
    shape = (groups * width, height // groups, *taps)

    def block(rows: slice, columns: slice) -> Array:
        if groups == 1:
            return weights.block(columns, rows).swapaxes(0, 1)
        return weights.block(ALL, ALL).reshape(groups, -1, width, *taps).swapaxes(1, 2).reshape(shape)[rows, columns]

    return _derived(shape, block, weights)


def _by_row(vector: Array, shape: Sequence[int], rows: slice, columns: slice) -> Array:
    """What a block of weights of this shape meets of a vector of all input channels."""
    grouped = vector.reshape(-1, shape[1], *[1] * (len(shape) - 2))[:, columns]
    return grouped if len(grouped) == 1 else grouped[np.arange(shape[0])[rows] // (shape[0] // len(grouped))]


def outputs_scaled(weights: Weights, scale: Array) -> Weights:
    factors = scale.reshape(-1, *[1] * (len(weights.shape) - 1))
    return _derived(weights.shape, lambda rows, columns: weights.block(rows, columns) * factors[rows], weights)


def inputs_scaled(weights: Weights, scale: Array) -> Weights:
    def block(rows: slice, columns: slice) -> Array:
        return weights.block(rows, columns) * _by_row(scale, weights.shape, rows, columns)

    return _derived(weights.shape, block, weights)


def regrouped(weights: Weights, ratio: int, groups: int) -> Weights:
    """With each `ratio` of its groups made one, by zeros between them."""
    height, width, *taps = weights.shape

    def block(rows: slice, columns: slice) -> Array:
        group = np.arange(height)[rows] // (height // groups) % ratio
        own = (np.arange(width * ratio)[columns] - width * group[:, None]).reshape(len(group), -1, *[1] * len(taps))
        values = np.take_along_axis(weights.block(rows, ALL), own % width, 1)
        return np.where((own >= 0) & (own < width), values, 0)

    return weights if ratio == 1 else _derived((height, width * ratio, *taps), block, weights)


def summed(taps: Sequence[int], *terms: tuple[Weights, Sequence[slice]]) -> Weights:
    """Each term goes to some of the taps of a kernel that holds them all."""

    def block(rows: slice, columns: slice) -> Array:
        parts = [weights.block(rows, columns) for weights, _ in terms]
        if not taps:
            return sum(parts[1:], parts[0])
        total = np.zeros((*parts[0].shape[:2], *taps))
        for part, (_, places) in zip(parts, terms):
            total[ALL, ALL, *places] += part
        return total

    return _derived((*terms[0][0].shape[:2], *taps), block, *(weights for weights, _ in terms))


def product(first: Weights, second: Weights, groups: int) -> Weights:
    """Of two that have these groups. Each tap of the second becomes all the taps of the first."""
    first, second = (held(w.values()) if w.work > _REREAD_WORK * prod(w.shape) else w for w in (first, second))
    shape = (second.shape[0], first.shape[1], *(a * b for a, b in zip(first.shape[2:], second.shape[2:])))
    inner = second.shape[1]

    def block(rows: slice, columns: slice) -> Array:
        if groups > 1:
            pairs = zip(np.split(first.block(ALL, ALL), groups), np.split(second.block(ALL, ALL), groups))
            return np.concatenate([_contracted(*pair) for pair in pairs])[rows, columns]
        longest = max(len(range(shape[0])[rows]), len(range(shape[1])[columns])) * prod(shape[2:])
        step = max(BLOCK_BYTES // (8 * longest), 1)
        cuts = (slice(start, start + step) for start in range(0, inner, step))
        parts = (_contracted(first.block(cut, columns), second.block(rows, cut)) for cut in cuts)
        return sum(parts, next(parts))

    return _derived(shape, block, first, second, work=prod(shape) * inner // 8)


def _contracted(first: Array, second: Array) -> Array:
    if first.ndim == 2:  # the longer side is the contiguous one in the weights that it will be added to
        return (first.T @ second.T).T if len(second) > first.shape[1] else second @ first
    rank = first.ndim - 1
    order = [axis + side for axis in range(rank) for side in (0, rank)]
    taps = (a * b for a, b in zip(first.shape[2:], second.shape[2:]))
    return np.tensordot(second, first, (1, 0)).transpose(order).reshape(len(second), first.shape[1], *taps)


def _cuts(weights: Weights) -> list[tuple[slice, ...]]:
    return list(block_indices(weights.shape[:2], min(8 * prod(weights.shape[2:]), BLOCK_BYTES)))


def applied(weights: Weights, vector: Array) -> Array:
    """The result for an input that is this vector at every position."""
    total = np.zeros(weights.shape[0])
    for rows, columns in _cuts(weights):
        terms = weights.block(rows, columns) * _by_row(vector, weights.shape, rows, columns)
        total[rows] += terms.sum(tuple(range(1, terms.ndim)))
    return total


def peaks(weights: Weights, groups: int) -> tuple[Array, Array]:
    """The largest magnitude in each row, and in each column of each group."""
    height, width, *taps = weights.shape
    of_rows, of_columns = np.zeros(height), np.zeros((groups, width))
    for rows, columns in _cuts(weights) if groups == 1 else [(ALL, ALL)]:
        sizes = np.abs(weights.values(rows, columns))
        sizes = sizes.reshape(groups, len(sizes) // groups, -1)
        of_rows[rows] = np.maximum(of_rows[rows], sizes.max(2).ravel())
        of_columns[:, columns] = np.maximum(of_columns[:, columns], sizes.max(1).reshape(groups, -1, prod(taps)).max(2))
    return of_rows, of_columns.ravel()
