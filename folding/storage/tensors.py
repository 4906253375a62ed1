"""Constant tensors behind one interface: in memory, in a file, or computed only when they are written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import BinaryIO

import numpy as np

from folding.dtypes import CODES, NUMPY, PACKED_BITS, STRING, Array, stored_bytes
from folding.storage.elements import encoded, from_raw_data, raw_data_of
from folding.storage.files import BLOCK_BYTES, ByteRange, Source, is_mapped

Index = tuple[slice, ...]  # one for each axis, with positive steps
Labels = Sequence[Hashable]  # one for each axis, as in an einsum

WEIGHT_BYTES = 4096  # a stored tensor counts as a weight from this size on

_TILE_BYTES = 256 << 10  # of the source, for one step of a transposing copy: it stays in the cache
_RESIDENT_BYTES = 32 << 20  # of the source, before such a copy gives its pages back


class Tensor(ABC):
    __slots__ = ("dtype", "nbytes", "shape")

    sources: tuple[Source, ...] = ()  # the files that its values are read from
    poison: Array | None = None  # true where the spec leaves the element undefined
    lazy = False  # whether reading it runs a user's code; then it is not read just to find its equal
    steps = 0  # kernels that must run before its values can be read
    work = 0  # elementary operations that those kernels take
    streams = True  # whether a part costs only its share of the whole
    at_hand = True  # whether `array` neither computes nor copies
    is_weight = True  # whether it comes from the model's large tensors, rather than from shapes and scalars

    def __init__(self, dtype: int, shape: tuple[int, ...], nbytes: int | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.nbytes = stored_bytes(dtype, shape) if nbytes is None else nbytes

    @abstractmethod
    def array(self) -> Array:
        """Give all values. The array may be a view of a file: it must be neither written to nor kept."""

    def part(self, index: Index) -> Array:
        return _contiguous(self.array()[index], self.release)

    def release(self) -> None:
        for source in self.sources:
            source.release()

    def blocks(self) -> Iterator[Array]:
        """Yield the values in row-major order, a few megabytes at a time."""
        whole = None if self.streams else self.array()
        for index in block_indices(self.shape, NUMPY[self.dtype].itemsize):
            yield self.part(index) if whole is None else _contiguous(whole[index], self.release)
            self.release()

    def tobytes(self) -> bytes:
        """Give the tensor's `raw_data`."""
        data = raw_data_of(self.array())
        self.release()
        return data

    def write(self, out: BinaryIO) -> None:
        if self.dtype in PACKED_BITS:
            out.write(self.tobytes())
            return
        for block in self.blocks():
            out.write(block.reshape(-1).view(np.uint8).data)


class ArrayTensor(Tensor):
    """Values in memory. A view of a file is copied, since nothing would notice if that file changed."""

    is_weight = False

    def __init__(self, array: Array, poison: Array | None = None) -> None:
        dtype = CODES[array.dtype]
        nbytes = sum(len(encoded(text)) + 4 for text in array.flat) if dtype == STRING else None
        super().__init__(dtype, array.shape, nbytes)
        self._array = array.copy() if is_mapped(array) else array
        self.poison = poison

    def array(self) -> Array:
        return self._array


class RawTensor(Tensor):
    """A tensor as a model stores it: its `raw_data`, in memory or in a file."""

    def __init__(self, dtype: int, shape: tuple[int, ...], data: bytes | ByteRange) -> None:
        super().__init__(dtype, shape)
        self.data = data
        self.streams = self.at_hand = dtype not in PACKED_BITS
        self.is_weight = self.nbytes >= WEIGHT_BYTES
        if isinstance(data, ByteRange):
            self.sources = (data.source,)

    def array(self) -> Array:
        if self.dtype in PACKED_BITS:
            return from_raw_data(self.tobytes(), self.dtype, self.shape)
        data = self.data.view() if isinstance(self.data, ByteRange) else self.data
        return np.frombuffer(data, NUMPY[self.dtype]).reshape(self.shape)

    def tobytes(self) -> bytes:
        return self.data.tobytes() if isinstance(self.data, ByteRange) else self.data

    def write(self, out: BinaryIO) -> None:
        if isinstance(self.data, ByteRange):
            self.data.write(out)
        else:
            out.write(self.data)


class ComputedTensor(Tensor):
    """A function of other tensors, computed whenever it is read."""

    at_hand = False

    def __init__(self, dtype: int, shape: tuple[int, ...], operands: Sequence[Tensor]) -> None:
        super().__init__(dtype, shape)
        self.operands = operands
        self.streams = all(operand.streams for operand in operands)
        self.sources = tuple(dict.fromkeys(source for operand in operands for source in operand.sources))
        self.steps = 1 + sum(operand.steps for operand in operands)
        self.work = prod(shape) + sum(operand.work for operand in operands)


class PiecewiseTensor(ComputedTensor):
    """A tensor of which any part can be computed by itself."""

    @abstractmethod
    def piece(self, window: list[range]) -> Array:
        """Compute the values at these positions, or an array that broadcasts to them."""

    def axis_to_halve(self, window: list[range]) -> int | None:
        """Give the axis along which to cut a piece that would take too much memory, or else None."""
        return None

    def part(self, index: Index) -> Array:
        window = window_of(index, self.shape)
        out = np.empty(list(map(len, window)), NUMPY[self.dtype])
        with np.errstate(all="ignore"):
            self._fill(out, window)
        return out

    def _fill(self, out: Array, window: list[range]) -> None:
        axis = self.axis_to_halve(window) if self.streams and out.size else None
        if axis is not None:
            middle = len(window[axis]) // 2
            for half in (slice(middle), slice(middle, None)):
                cut = [positions[half] if i == axis else positions for i, positions in enumerate(window)]
                self._fill(out[(slice(None),) * axis + (half,)], cut)
        elif out.size:
            out[...] = self.piece(window)
            self.release()

    def array(self) -> Array:
        if not self.streams:  # each block would compute all of an operand
            return self.part((slice(None),) * len(self.shape))
        whole = np.empty(self.shape, NUMPY[self.dtype])
        for index in block_indices(self.shape, whole.itemsize):
            whole[index] = self.part(index)
        return whole


class StreamedTensor(PiecewiseTensor):
    """A function of weights whose any part is `compute` of parts of the operands, so that no more is ever in memory.

    `labels` names the axes of each operand and then of the result, as in an einsum; without it the operands broadcast.
    An operand's axis is cut like the result's axis of that name. It is read whole if there is none, or its size is 1.

        def merged(w, a, b):
            return (wide(w) + wide(a) @ wide(b) * scale).astype(w.dtype)

        StreamedTensor(w.dtype, w.shape, merged, [w, a, b], ["ij", "ik", "kj", "ij"])

    Nothing is computed yet. If `compute` can refuse, go through `blocks` once, lest it does so during the save.
    Later parts are cut otherwise, so it may refuse an element, but never a part for its peak or its sum.
    """

    def __init__(
        self,
        dtype: int,
        shape: tuple[int, ...],
        compute: Callable[..., Array],
        operands: Sequence[Tensor],
        labels: Sequence[Labels] | None = None,
    ) -> None:
        super().__init__(dtype, shape, operands)
        self.compute = compute
        *given, result = labels or [range(-len(tensor.shape), 0) for tensor in (*operands, self)]
        axis_of = {label: axis for axis, label in enumerate(result)}
        named = [list(zip(own, operand.shape, strict=True)) for own, operand in zip(given, operands, strict=True)]
        self._axes = [[None if size == 1 else axis_of.get(label) for label, size in own] for own in named]
        for own in named:
            summed = prod(size for label, size in own if label not in axis_of)
            self.work += prod(shape) * summed // 16  # with its partner, an eighth for each multiply-add of BLAS

    def piece(self, window: list[range]) -> Array:
        index = index_of(window)
        cuts = [tuple(slice(None) if axis is None else index[axis] for axis in axes) for axes in self._axes]
        return self.compute(*(operand.part(cut) for operand, cut in zip(self.operands, cuts)))

    def axis_to_halve(self, window: list[range]) -> int | None:
        for axes, tensor in zip([*self._axes, range(len(window))], [*self.operands, self]):
            sizes = [size if axis is None else len(window[axis]) for axis, size in zip(axes, tensor.shape)]
            cuttable = [axis for axis, size in zip(axes, sizes) if axis is not None and size > 1]
            if cuttable and exceeds_block(sizes):
                return cuttable[0]
        return None


def exceeds_block(shape: Iterable[int]) -> bool:
    """Tell whether a shape is larger than a block in float64, which is what kernels compute in."""
    return 8 * prod(shape) > BLOCK_BYTES


def window_of(index: Index, shape: tuple[int, ...]) -> list[range]:
    return [range(size)[cut] for cut, size in zip(index, shape)]


def index_of(window: Sequence[range]) -> Index:
    return tuple(slice(positions.start, positions.stop, positions.step) for positions in window)


def block_indices(shape: tuple[int, ...], itemsize: int) -> Iterator[Index]:
    """Cut a shape into consecutive row-major blocks, each with one slice for every axis."""
    if prod(shape) * itemsize <= BLOCK_BYTES:
        yield (slice(None),) * len(shape)
        return
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) * itemsize <= BLOCK_BYTES)
    rows = BLOCK_BYTES // (prod(shape[axis + 1 :]) * itemsize)
    rest = (slice(None),) * (len(shape) - axis - 1)
    for outer in product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], rows):
            yield (*(slice(i, i + 1) for i in outer), slice(start, start + rows), *rest)


def _contiguous(view: Array, release: Callable[[], None]) -> Array:
    """Copy a strided view in the order of its source, so that neither the cache nor memory holds all of that."""
    view = np.asarray(view)
    if view.flags.c_contiguous:
        return view
    strides = [abs(stride) * (n > 1) for stride, n in zip(view.strides, view.shape)]
    stride = max(strides)
    axis = strides.index(stride)
    rows = max(32, _TILE_BYTES // max(stride, 1))
    result = np.empty(view.shape, view.dtype)
    resident = 0
    for start in range(0, view.shape[axis], rows):
        tile = (slice(None),) * axis + (slice(start, start + rows),)
        result[tile] = view[tile]
        resident += rows * stride
        if resident >= _RESIDENT_BYTES:
            release()
            resident = 0
    return result
