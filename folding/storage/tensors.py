"""Constant tensors behind one interface: in memory, in a file, or computed only when they are written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import BinaryIO

import numpy as np

from folding.dtypes import CODES, NUMPY, PACKED_BITS, STRING, Array, stored_bytes
from folding.storage.elements import encoded, from_raw_data, raw_data_of
from folding.storage.files import BLOCK_BYTES, Source, Span

Index = tuple[slice, ...]

_TILE_BYTES = 256 << 10  # of the source, for one step of a transposing copy: it stays in the cache
_RESIDENT_BYTES = 32 << 20  # of the source, before such a copy gives its pages back


class Tensor(ABC):
    __slots__ = ("dtype", "nbytes", "shape")

    sources: tuple[Source, ...] = ()  # the files that its values are read from
    poison: Array | None = None  # true where the spec leaves the element undefined
    steps = 0  # kernels that must run before its values can be read
    streams = True  # whether a part costs only its share of the whole

    def __init__(self, dtype: int, shape: tuple[int, ...], nbytes: int | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.nbytes = stored_bytes(dtype, shape) if nbytes is None else nbytes

    @abstractmethod
    def array(self) -> Array:
        """All values. The array may be a view of a file, and must not be written to."""

    def part(self, index: Index) -> Array:
        return _contiguous(self.array()[index], self.release)

    def release(self) -> None:
        for source in self.sources:
            source.release()

    def blocks(self) -> Iterator[Array]:
        """The values in row-major order, a few megabytes at a time."""
        whole = self if self.streams else ArrayTensor(self.array())
        for index in block_indices(self.shape, NUMPY[self.dtype].itemsize):
            yield whole.part(index)
            self.release()

    def tobytes(self) -> bytes:
        """The tensor's `raw_data`."""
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
    def __init__(self, array: Array, sources: tuple[Source, ...] = (), poison: Array | None = None) -> None:
        dtype = CODES[array.dtype]
        nbytes = sum(len(encoded(text)) + 4 for text in array.flat) if dtype == STRING else None
        super().__init__(dtype, array.shape, nbytes)
        self._array = array
        self.sources = sources
        self.poison = poison

    def array(self) -> Array:
        return self._array


class RawTensor(Tensor):
    """A tensor as a model stores it: its `raw_data`, in memory or in a file."""

    def __init__(self, dtype: int, shape: tuple[int, ...], data: bytes | Span) -> None:
        super().__init__(dtype, shape)
        self.data = data
        if isinstance(data, Span):
            self.sources = (data.source,)

    def array(self) -> Array:
        if self.dtype in PACKED_BITS:
            return from_raw_data(self.tobytes(), self.dtype, self.shape)
        data = self.data.view() if isinstance(self.data, Span) else self.data
        return np.frombuffer(data, NUMPY[self.dtype]).reshape(self.shape)

    def tobytes(self) -> bytes:
        return self.data.tobytes() if isinstance(self.data, Span) else self.data

    def write(self, out: BinaryIO) -> None:
        if isinstance(self.data, Span):
            self.data.write(out)
        else:
            out.write(self.data)


class DeferredTensor(Tensor):
    """A function of weights, computed whenever it is needed and never kept."""

    streams = False

    def __init__(
        self, dtype: int, shape: tuple[int, ...], compute: Callable[..., Array], operands: Sequence[Tensor]
    ) -> None:
        super().__init__(dtype, shape)
        self.compute = compute
        self.operands = operands
        self.sources = tuple(dict.fromkeys(source for operand in operands for source in operand.sources))
        self.steps = 1 + sum(operand.steps for operand in operands)

    def array(self) -> Array:
        with np.errstate(all="ignore"):
            return self.compute(*(operand.array() for operand in self.operands))


class StreamedTensor(DeferredTensor):
    """An elementwise function of weights: any part of it needs only the same part of each operand."""

    streams = True

    def part(self, index: Index) -> Array:
        parts = []
        for operand in self.operands:
            own = index[len(index) - len(operand.shape) :]
            parts.append(operand.part(tuple(slice(None) if n == 1 else cut for cut, n in zip(own, operand.shape))))
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(self.compute(*parts))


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
