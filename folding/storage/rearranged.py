"""Slices, reshapes and joins of tensors that are too large to hold, each read a part at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod

import numpy as np

from folding.dtypes import NUMPY, Array
from folding.storage.tensors import PiecewiseTensor, Tensor, exceeds_block, index_of


class SlicedTensor(PiecewiseTensor):
    def __init__(self, data: Tensor, window: Sequence[range]) -> None:
        super().__init__(data.dtype, tuple(map(len, window)), [data])
        self._window = window
        self.work = self.work * self.nbytes // data.nbytes

    def piece(self, window: list[range]) -> Array:
        window = [positions[cut] for positions, cut in zip(self._window, index_of(window))]
        forward = self.operands[0].part(index_of([each[::-1] if each.step < 0 else each for each in window]))
        return np.flip(forward, tuple(axis for axis, each in enumerate(window) if each.step < 0))


class GatheredTensor(PiecewiseTensor):
    """Some positions of one axis, in rising order, such as the channels that pruning has left."""

    def __init__(self, data: Tensor, axis: int, positions: Array) -> None:
        super().__init__(data.dtype, (*data.shape[:axis], len(positions), *data.shape[axis + 1 :]), [data])
        self._axis, self._positions = axis, positions

    def piece(self, window: list[range]) -> Array:
        cover, positions = self._cover(window), self._positions[index_of(window)[self._axis]]
        return np.asarray(self.operands[0].part(index_of(cover)).take(positions - positions[0], self._axis))

    def axis_to_halve(self, window: list[range]) -> int | None:
        return _axis_to_halve(window, self._cover(window))

    def _cover(self, window: list[range]) -> list[range]:
        first, last = (int(self._positions[window[self._axis][end]]) for end in (0, -1))
        return [range(first, last + 1) if axis == self._axis else own for axis, own in enumerate(window)]


class JoinedTensor(PiecewiseTensor):
    def __init__(self, operands: Sequence[Tensor], axis: int) -> None:
        self._axis = axis
        self._starts = list(accumulate((each.shape[axis] for each in operands), initial=0))
        first = operands[0]
        super().__init__(first.dtype, (*first.shape[:axis], self._starts[-1], *first.shape[axis + 1 :]), operands)
        self.steps = 1 + max(each.steps for each in operands)  # each element comes from one of them

    def piece(self, window: list[range]) -> Array:
        window, axis = list(window), self._axis
        out, positions = np.empty(list(map(len, window)), NUMPY[self.dtype]), window[axis]
        for operand, start, end in zip(self.operands, self._starts, self._starts[1:]):
            place = slice(bisect_left(positions, start), bisect_left(positions, end))
            if own := positions[place]:
                window[axis] = range(own.start - start, own.stop - start, own.step)
                out[(slice(None),) * axis + (place,)] = operand.part(index_of(window))
        return out


class ReshapedTensor(PiecewiseTensor):
    """A reshape of a tensor that is not empty."""

    def __init__(self, data: Tensor, shape: tuple[int, ...]) -> None:
        super().__init__(data.dtype, shape, [data])
        self._groups = list(_groups(data.shape, shape))

    def piece(self, window: list[range]) -> Array:
        cover = self._cover(window)
        values = self.operands[0].part(index_of(cover)).reshape([prod(map(len, cover[old])) for old, _ in self._groups])
        for axis, (old, new) in enumerate(self._groups):
            if prod(map(len, window[new])) < values.shape[axis]:
                start = np.ravel_multi_index([each[0] for each in cover[old]], self.operands[0].shape[old])
                values = values.take(_flat_positions(window[new], self.shape[new]) - start, axis)
        return values.reshape(list(map(len, window)))

    def axis_to_halve(self, window: list[range]) -> int | None:
        return _axis_to_halve(window, self._cover(window))

    def _cover(self, window: list[range]) -> list[range]:
        """Give a window of the operand that holds this one, and has no gaps within a group of axes."""
        shape = self.operands[0].shape
        cover = [range(1)] * len(shape)
        for old, new in self._groups:
            ends = np.ravel_multi_index([(each[0], each[-1]) for each in window[new]], self.shape[new])
            own: list[range] = []
            for size, (low, high) in zip(shape[old], np.unravel_index(ends, shape[old])):
                own.append(range(size) if any(len(each) > 1 for each in own) else range(low, high + 1))
            cover[old] = own
        return cover


def _axis_to_halve(window: list[range], cover: list[range]) -> int | None:
    """Give the first axis of a window that can be cut, if the part of the operand that covers it is too large."""
    cuttable = [axis for axis, positions in enumerate(window) if len(positions) > 1]
    return cuttable[0] if cuttable and exceeds_block(map(len, cover)) else None


def _flat_positions(window: Sequence[range], shape: Sequence[int]) -> Array:
    """Give the row-major positions of the elements of a window."""
    flat = np.zeros(1, np.int64)
    for positions, size in zip(window, shape):
        flat = np.add.outer(flat * size, np.arange(positions.start, positions.stop, positions.step)).ravel()
    return flat


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Yield the shortest runs of axes that hold the same elements in both shapes."""
    i = j = 0
    for count in sorted({prod(old[:n]) for n in range(len(old) + 1)} & {prod(new[:n]) for n in range(len(new) + 1)}):
        ends = [next(n for n in range(len(shape) + 1) if prod(shape[:n]) == count) for shape in (old, new)]
        if count > 1:
            yield slice(i, ends[0]), slice(j, ends[1])
        i, j = ends
