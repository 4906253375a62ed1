"""A *fact* is what is known of a value: its type, its shape, and perhaps its elements.

Two values share one fact object only if they are known to be equal.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from folding import limits
from folding.dtypes import BOOL, INT32, INT64, NUMPY, STRING, integer_range
from folding.shapes.dims import Algebra, Dim, Shape, is_static
from folding.storage.tensors import ArrayTensor, Tensor

SYMBOLIC_DTYPES = (INT64, INT32, BOOL)
_COMPARED_WHOLE = 4096  # bytes; larger constants are told apart by their shape and a sample first


class Ramp(NamedTuple):
    """Integers that are `start + step * position` along one axis, and the same along all others."""

    start: Dim
    step: int = 0
    axis: int | None = None


Grid = tuple[Ramp, ...]  # one for the whole tensor, or one for each position on its last axis


class ValueRange(NamedTuple):
    """What holds for every element of a tensor. The bounds of integers are exact, and a bool is 0 or 1."""

    low: float
    high: float
    nan: bool = False  # whether an element may be NaN instead
    minus_zero: bool = False  # whether a zero may be -0.0
    size: Dim | None = None  # the symbolic integer that every element is

    @property
    def number(self) -> float | None:
        """The one number that every element equals, if there is one."""
        return self.low if self.low == self.high and not self.nan else None

    def holds(self, number: float) -> bool:
        return self.low <= number <= self.high


class Fact:
    __slots__ = ("_integers", "constant", "dtype", "grid", "items", "range", "rounded", "shape", "symbols", "tensor")

    def __init__(
        self,
        dtype: int = 0,
        shape: Shape | None = None,
        tensor: Tensor | None = None,
        symbols: Shape | None = None,
        items: Sequence[Fact] | None = None,
    ) -> None:
        self.dtype = dtype  # 0 if it is unknown, or the value is no tensor
        self.shape = shape  # None if even the rank is unknown
        self.tensor = tensor  # the value of a constant
        self.symbols = symbols  # the elements, flat, of a small tensor of which not all are constant
        self.items = items  # of a sequence whose length is known
        self._integers: list[int] | None = None
        self.rounded: Dim | None = None  # the symbolic integer that this float was cast from
        self.grid: Grid | None = None  # None until `grid_of` is asked
        self.range: ValueRange | None = None  # None until `range_of` is asked
        self.constant: bool = tensor is not None or (items is not None and all(item.constant for item in items))

    def opaque(self) -> Fact:
        """Make the fact of another value of the same type and shape."""
        return Fact(self.dtype, self.shape)

    def integers(self) -> list[int] | None:
        """List the elements of a small constant integer tensor, flat. Give None for any other value."""
        if self._integers is not None:
            return self._integers.copy()
        tensor = self.tensor
        if tensor is None or tensor.poison is not None or tensor.dtype not in SYMBOLIC_DTYPES:
            return None
        if prod(tensor.shape) > limits.SEQUENCE_ITEMS:
            return None
        self._integers = list(map(int, tensor.array().ravel().tolist()))
        return self._integers.copy()


class FactTable:
    """A table that gives equal constants, and equal symbolic values, one fact each."""

    def __init__(self) -> None:
        self.algebra = Algebra()
        self._known: dict[Hashable, Fact] = {}
        self._lone: dict[Hashable, Fact | None] = {}

    def constant(self, tensor: Tensor) -> Fact:
        fact = self._known.get(tensor)
        if fact is None:
            fact = Fact(tensor.dtype, tensor.shape, tensor)
            if tensor.poison is None and not tensor.lazy:
                fact = self._equal_constant(fact, tensor)
            self._known[tensor] = fact
        return fact

    def _equal_constant(self, fact: Fact, tensor: Tensor) -> Fact:
        key: tuple[Hashable, ...] = (tensor.dtype, tensor.shape)
        if tensor.dtype == STRING:
            return self._known.setdefault((*key, *tensor.array().flat), fact)
        if tensor.nbytes < _COMPARED_WHOLE:
            return self._known.setdefault((*key, tensor.tobytes()), fact)
        # Each test is put off until a second tensor has passed the ones before it, so few weights are read in full.
        for test in (_sample, _digest):
            if key not in self._lone:
                self._lone[key] = fact
                return fact
            if (first := self._lone[key]) and first.tensor:
                self._lone[*key, test(first.tensor)] = first
                self._lone[key] = None
            key = (*key, test(tensor))
        return self._lone.setdefault(key, fact) or fact

    def symbolic(self, dtype: int, shape: tuple[int, ...], elements: Shape) -> Fact:
        key = (dtype, shape, elements)
        fact = self._known.get(key)
        if fact is None:
            if is_static(elements):
                fact = self.constant(ArrayTensor(np.array(elements, NUMPY[dtype]).reshape(shape)))
            else:
                fact = Fact(dtype, shape, symbols=elements)
            self._known[key] = fact
        return fact

    def elements(self, fact: Fact) -> Shape | None:
        """Give the elements of any small integer or bool tensor, flat. Each one that is unknown gets an atom."""
        if fact.symbols is not None:
            return fact.symbols
        if fact.tensor is not None:
            known = fact.integers()
            return None if known is None else tuple(known)
        size = static_size(fact.shape)
        if fact.dtype not in SYMBOLIC_DTYPES or size is None or size > limits.SHAPE_VALUE_ELEMENTS:
            return None
        bounds = integer_range(NUMPY[fact.dtype])
        elements: tuple[Dim, ...] = tuple(
            self.algebra.atom("element", (), *bounds, (fact, i), fact) for i in range(size)
        )
        if elements:
            self._known.setdefault((fact.dtype, fact.shape, elements), fact)
        return elements


def static_shape(shape: Shape | None) -> tuple[int, ...] | None:
    return shape if is_static(shape) else None  # type: ignore[return-value]


def static_size(shape: Shape | None) -> int | None:
    static = static_shape(shape)
    return None if static is None else prod(static)


def _sample(tensor: Tensor) -> bytes:
    """Read a few elements from the middle of a tensor."""
    last = max(axis for axis, size in enumerate(tensor.shape) if size > 1)
    index = tuple(slice(size // 2, size // 2 + (16 if axis == last else 1)) for axis, size in enumerate(tensor.shape))
    sample = tensor.part(index).tobytes()
    tensor.release()
    return sample


def _digest(tensor: Tensor) -> bytes:
    from hashlib import sha256

    digest = sha256()
    for block in tensor.blocks():
        digest.update(block.reshape(-1).view(np.uint8).data)
    return digest.digest()
