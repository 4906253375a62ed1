"""Arithmetic on weights: a block at a time, and only when the result is stored.

The axes are those of a Conv: output channels, input channels of one group, and the taps of the kernel. All is computed
in float64 and rounded once, but for products of large matrices. Those are computed in float32, as a runtime would, and
are never held: a block of a product is a block of its last factor, taken through the other factors in turn.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise, permutations
from math import prod
from typing import NamedTuple

import numpy as np

from folding.dtypes import CODES, DOUBLE, NUMPY, Array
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
from passes.linear.multiplying import Precision, multiplied

Block = Callable[[slice, slice], Array]  # gives some rows and columns, with all their taps
Times = Callable[[Array, bool], Array]  # gives x @ matrix, or if the flag is set, x @ matrix.T

ALL = slice(None)
_MOST_STEPS = 64  # operations behind weights that are computed again, rather than held
_MOST_HELD = 64 << 20  # bytes of a large matrix that is held after so many operations
_REREAD_WORK = 8  # for each element of a factor, which is computed again for each block of a product
_MOST_VIEWED = 64 << 20  # bytes of a matrix that is read in place; a strided view may touch all its pages
_LARGE = 2**20  # elements of a matrix


class Weights(NamedTuple):
    shape: tuple[int, ...]
    block: Block
    operands: tuple[Tensor, ...] = ()
    steps: int = 0
    work: int = 0
    precision: Precision = np.float64  # that holds all stored numbers behind them
    shortcut: Times | None = None  # multiplies by a matrix without computing it
    factors: tuple["Weights", ...] = ()  # of a large product, in the order in which they are applied
    by_columns: bool = False  # whether the file has one column after the other, so that those are quicker to read

    @property
    def is_large(self) -> bool:
        return len(self.shape) == 2 and prod(self.shape) >= _LARGE

    def values(self, rows: slice = ALL, columns: slice = ALL) -> Array:
        with refusing_underflow():
            return self.block(rows, columns)

    def times(self, vectors: Array, transposed: bool) -> Array:
        """Multiply some row vectors by this matrix, or by its transpose."""
        if self.shortcut:
            return self.shortcut(vectors, transposed)
        height = max(BLOCK_BYTES // (np.dtype(self.precision).itemsize * self.shape[1]), 1)
        cuts = [slice(start, start + height) for start in range(0, self.shape[0], height)]
        if transposed:
            return np.hstack([multiplied(vectors, self.block(cut, ALL).T, self.precision) for cut in cuts])
        parts = (multiplied(vectors[:, cut], self.block(cut, ALL), self.precision) for cut in cuts)
        return sum(parts, next(parts))


@contextmanager
def refusing_underflow() -> Iterator[None]:
    try:
        with np.errstate(under="raise"):
            yield
    except FloatingPointError:
        raise Declined(Reason.PRECISION, "the weights would become 0 even in float64") from None


class RoundedWeights(PiecewiseTensor):
    """New weights as a tensor. A later rewrite goes on from `exact`, so that a chain of them rounds once."""

    def __init__(self, exact: Weights, dtype: int) -> None:
        super().__init__(dtype, exact.shape, exact.operands)
        self.exact, self.work, self.is_weight = exact, exact.work, self.nbytes >= WEIGHT_BYTES

    def shorten_chain(self) -> None:
        """Compute a large matrix now and hold it, if the chain of operations behind it has grown long.

        Call this only for a rewrite that is applied. Each later check would otherwise go through the whole chain.
        """
        exact = self.exact
        if exact.steps > _MOST_STEPS and prod(self.shape) * np.dtype(exact.precision).itemsize <= _MOST_HELD:
            values = RoundedWeights(exact, CODES[np.dtype(exact.precision)]).array()
            if np.isfinite(values).all():
                self.exact = held(values, exact.precision)

    def piece(self, window: list[range]) -> Array:
        rows, columns, *taps = index_of(window)
        return self.exact.block(rows, columns)[ALL, ALL, *taps]

    def axis_to_halve(self, window: list[range]) -> int | None:
        return 0 if len(window[0]) > 1 and exceeds_block(map(len, window)) else None


class RoundedBias(ArrayTensor):
    """A new bias as a tensor, which keeps its `exact` values for a later rewrite."""

    def __init__(self, exact: Array, dtype: int) -> None:
        super().__init__(exact.astype(NUMPY[dtype]))
        self.exact = exact


def unrounded(tensor: Tensor) -> Array:
    return tensor.exact if isinstance(tensor, RoundedBias) else tensor.array().astype(np.float64)


def stored(tensor: Tensor) -> Weights:
    """Give the weights that a tensor holds. The blocks of a large matrix keep its own dtype, which saves a copy."""
    if isinstance(tensor, RoundedWeights):
        return tensor.exact

    def block(rows: slice, columns: slice) -> Array:
        if not weights.is_large:
            values = tensor.part((rows, columns, *[ALL] * (len(tensor.shape) - 2))).astype(np.float64)
        elif tensor.at_hand and tensor.nbytes <= _MOST_VIEWED:
            values = tensor.array()[rows, columns]
        else:
            values = tensor.part((rows, columns))
        tensor.release()
        return values

    weights = Weights(
        tensor.shape, block, (tensor,), 0, tensor.work, np.float64 if tensor.dtype == DOUBLE else np.float32
    )
    return weights


def held(array: Array, precision: Precision = np.float64) -> Weights:
    return Weights(array.shape, lambda rows, columns: array[rows, columns], precision=precision)


def _derived(
    shape: Sequence[int], block: Block, *sources: Weights, work: int = 0, shortcut: Times | None = None
) -> Weights:
    operands = tuple(dict.fromkeys(tensor for source in sources for tensor in source.operands))
    steps = 1 + sum(source.steps for source in sources)
    precision = np.float32 if all(source.precision is np.float32 for source in sources) else np.float64
    work = max(work, *(source.work for source in sources))
    weights = Weights(tuple(shape), block, operands, steps, work, precision, shortcut, (), sources[0].by_columns)
    if steps > 4 * _MOST_STEPS and weights.is_large:
        raise Declined(
            Reason.TOO_MUCH_WORK, "merging so many large layers is over the limit; another run will continue"
        )
    return held(weights.values(), precision) if steps > _MOST_STEPS and not weights.is_large else weights


def swapped(weights: Weights, groups: int) -> Weights:
    """Swap the rows and columns of each group, which is how MatMul and ConvTranspose store them."""
    height, width, *taps = weights.shape
    shape = (groups * width, height // groups, *taps)

    def block(rows: slice, columns: slice) -> Array:
        if groups == 1:
            return weights.block(columns, rows).swapaxes(0, 1)
        return weights.block(ALL, ALL).reshape(groups, -1, width, *taps).swapaxes(1, 2).reshape(shape)[rows, columns]

    turned = _derived(shape, block, weights, shortcut=lambda vectors, flag: weights.times(vectors, not flag))
    return turned._replace(by_columns=not weights.by_columns)


def _by_row(vector: Array, shape: Sequence[int], rows: slice, columns: slice) -> Array:
    """Give what a block of weights of this shape meets of a vector of all input channels."""
    grouped = vector.reshape(-1, shape[1], *[1] * (len(shape) - 2))[:, columns]
    return grouped if len(grouped) == 1 else grouped[np.arange(shape[0])[rows] // (shape[0] // len(grouped))]


def outputs_scaled(weights: Weights, scale: Array) -> Weights:
    factors = scale.reshape(-1, *[1] * (len(weights.shape) - 1))

    def block(rows: slice, columns: slice) -> Array:
        return weights.block(rows, columns) * factors[rows]

    return _derived(weights.shape, block, weights, shortcut=_scaled_times(weights, scale, of_rows=True))


def inputs_scaled(weights: Weights, scale: Array) -> Weights:
    def block(rows: slice, columns: slice) -> Array:
        return weights.block(rows, columns) * _by_row(scale, weights.shape, rows, columns)

    shortcut = _scaled_times(weights, scale, of_rows=False) if len(scale) == weights.shape[1] else None
    return _derived(weights.shape, block, weights, shortcut=shortcut)


def _scaled_times(weights: Weights, scale: Array, of_rows: bool) -> Times:
    def times(vectors: Array, transposed: bool) -> Array:
        if of_rows == transposed:
            return weights.times(vectors, transposed) * scale
        return weights.times(vectors * scale, transposed)

    return times


def regrouped(weights: Weights, ratio: int, groups: int) -> Weights:
    """Make one group of each `ratio` groups, with zeros between them."""
    height, width, *taps = weights.shape

    def block(rows: slice, columns: slice) -> Array:
        group = np.arange(height)[rows] // (height // groups) % ratio
        own = (np.arange(width * ratio)[columns] - width * group[:, None]).reshape(len(group), -1, *[1] * len(taps))
        if width == 1:
            return np.where(own == 0, weights.block(rows, ALL), 0)
        values = np.take_along_axis(weights.block(rows, ALL), own % width, 1)
        return np.where((own >= 0) & (own < width), values, 0)

    def times_diagonal(vectors: Array, transposed: bool) -> Array:
        scale = weights.block(ALL, ALL).ravel()
        return vectors if (scale == 1).all() else vectors * scale

    shortcut = times_diagonal if height == groups == ratio and width == 1 and not taps else None
    return weights if ratio == 1 else _derived((height, width * ratio, *taps), block, weights, shortcut=shortcut)


def summed(taps: Sequence[int], *terms: tuple[Weights, Sequence[slice]]) -> Weights:
    """Add weights. Each term goes to some of the taps of a kernel that holds them all."""
    sources = [weights for weights, _ in terms]
    for start, whole in permutations(sources, 2) if len(sources) == 2 else ():
        if rest := _after(start, whole):  # a + a @ b is a @ (1 + b), which computes a only once
            identity = regrouped(held(np.ones((start.shape[0], 1)), rest.precision), start.shape[0], start.shape[0])
            return product(start, summed((), (identity, ()), (rest, ())), 1)

    def block(rows: slice, columns: slice) -> Array:
        parts = [weights.block(rows, columns) for weights in sources]
        total = np.zeros((*parts[0].shape[:2], *taps), order="F" if np.isfortran(parts[0]) else "C")
        for part, (_, places) in zip(parts, terms):
            total[ALL, ALL, *places] += part
        return total

    def times(vectors: Array, transposed: bool) -> Array:
        return reduce(np.add, (weights.times(vectors, transposed) for weights in sources))

    return _derived((*sources[0].shape[:2], *taps), block, *sources, shortcut=times)


def product(first: Weights, second: Weights, groups: int) -> Weights:
    """Give the weights of two layers in a row with these groups. Each tap of the second becomes all of the first's."""
    shape = (second.shape[0], first.shape[1], *(a * b for a, b in zip(first.shape[2:], second.shape[2:])))
    inner = second.shape[1]
    if groups == 1 and len(shape) == 2 and (first.is_large or second.is_large or prod(shape) >= _LARGE):
        return _large_product(first, second)
    first, second = (
        held(w.values(), w.precision) if w.work > _REREAD_WORK * prod(w.shape) else w for w in (first, second)
    )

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


def _large_product(first: Weights, second: Weights) -> Weights:
    """Give second @ first. A block starts from the factor of which it needs the smaller share."""
    height, width = second.shape[0], first.shape[1]

    def block(rows: slice, columns: slice) -> Array:
        row_count, column_count = len(range(height)[rows]), len(range(width)[columns])
        if (row_count * width, row_count) <= (column_count * height, column_count):
            return first.times(second.block(rows, ALL), False)[:, columns]
        return second.times(first.block(ALL, columns).T, True).T[rows]

    def times(vectors: Array, transposed: bool) -> Array:
        near, far = (first, second) if transposed else (second, first)
        return far.times(near.times(vectors, transposed), transposed)

    whole = _derived((height, width), block, first, second, work=height * width * second.shape[1] // 8, shortcut=times)
    return whole._replace(factors=(first, second))


def _after(start: Weights, whole: Weights) -> Weights | None:
    """Give the rest of a large product whose first factor is `start`, or None."""
    if not whole.factors:
        return None
    first, second = whole.factors
    rest = None if first is start else _after(start, first)
    return second if first is start else rest and product(rest, second, 1)


def _contracted(first: Array, second: Array) -> Array:
    if first.ndim == 2:  # the longer side is the contiguous one in the weights that it will be added to
        return (first.T @ second.T).T if len(second) > first.shape[1] else second @ first
    rank = first.ndim - 1
    order = [axis + side for axis in range(rank) for side in (0, rank)]
    taps = (a * b for a, b in zip(first.shape[2:], second.shape[2:]))
    return np.tensordot(second, first, (1, 0)).transpose(order).reshape(len(second), first.shape[1], *taps)


def _cuts(weights: Weights) -> list[tuple[slice, ...]]:
    order = -1 if weights.by_columns and weights.is_large else 1
    cuts = block_indices(weights.shape[:2][::order], min(8 * prod(weights.shape[2:]), BLOCK_BYTES))
    return [cut[::order] for cut in cuts]


def applied(weights: Weights, vector: Array) -> Array:
    """Give a layer's result for an input that is this vector at every position."""
    if weights.is_large and len(vector) == weights.shape[1]:
        return weights.times(vector[None], True).ravel().astype(np.float64)
    total = np.zeros(weights.shape[0])
    for rows, columns in _cuts(weights):
        terms = weights.block(rows, columns) * _by_row(vector, weights.shape, rows, columns)
        total[rows] += terms.sum(tuple(range(1, terms.ndim)))
    return total


def peaks(weights: Weights, groups: int) -> tuple[Array, Array]:
    """Find the largest magnitude in each row, and in each column of each group."""
    height, width, *taps = weights.shape
    of_rows, of_columns = np.zeros(height), np.zeros((groups, width))
    for rows, columns in _cuts(weights) if groups == 1 else [(ALL, ALL)]:
        sizes = np.abs(weights.values(rows, columns))
        sizes = sizes.reshape(groups, len(sizes) // groups, -1)
        of_rows[rows] = np.maximum(of_rows[rows], sizes.max(2).ravel())
        of_columns[:, columns] = np.maximum(of_columns[:, columns], sizes.max(1).reshape(groups, -1, prod(taps)).max(2))
    return of_rows, of_columns.ravel()


def stacked(parts: Sequence[Weights]) -> Weights:
    """Give the weights that have the rows of all these, in turn."""
    edges = np.cumsum([0, *(part.shape[0] for part in parts)])

    def block(rows: slice, columns: slice) -> Array:
        wanted = range(edges[-1])[rows]
        cuts = [wanted[bisect_left(wanted, start) : bisect_left(wanted, end)] for start, end in pairwise(edges)]
        owns = [slice(cut.start - start, cut.stop - start, cut.step) for cut, start in zip(cuts, edges)]
        return np.concatenate([part.block(own, columns) for part, own, cut in zip(parts, owns, cuts) if cut])

    return _derived((int(edges[-1]), *parts[0].shape[1:]), block, *parts)


def columns_of(weights: Weights, kept: range) -> Weights:
    def block(rows: slice, columns: slice) -> Array:
        return weights.block(rows, *index_of([kept[columns]]))

    return _derived((weights.shape[0], len(kept), *weights.shape[2:]), block, weights)


def with_taps(weights: Weights, count: int) -> Weights:
    """Give the weights of a layer that has one tap, for so many spatial axes."""

    def block(rows: slice, columns: slice) -> Array:
        values = weights.block(rows, columns)
        return values.reshape(*values.shape[:2], *[1] * count)

    return weights if len(weights.shape) == 2 + count else _derived((*weights.shape[:2], *[1] * count), block, weights)
