"""What kernels ask before they compute: are the arguments valid, and is the result affordable and allowed?"""

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from folding import limits
from folding.dtypes import Array
from folding.errors import NotChanged, Reason, require


class WorkBudget:
    """The work that a whole run may still do, in elementary operations. It grows with the model."""

    def __init__(self, model_bytes: int) -> None:
        self.total = self.left = limits.WORK + limits.WORK_PER_BYTE * model_bytes
        self.asked = 0  # with what was free
        self.approximations = 0  # how often a kernel has said that runtimes may round its result differently

    def spend(self, work: int) -> None:
        """Pay for work before it is done. What takes less than a visit of its node is free, so small folds go on."""
        self.asked += work
        if work >= limits.VISIT_WORK:
            detail = "it would take {:,} operations, and {:,} are left of the {:,} that a run may take"
            require(work <= self.left, Reason.TOO_MUCH_WORK, detail, work, self.left, self.total)
            self.left -= work


class KernelSettings(NamedTuple):
    """What the run allows the kernel that is being evaluated."""

    exact: bool = False
    result_bytes: int = limits.RESULT_BYTES
    rank: int | None = None  # the device that sharded operators are specialised for
    budget: WorkBudget | None = None  # None while a result that has been paid for is computed again
    whole: bool = True  # False while only a part of the result is computed


class Poisoned(NamedTuple):
    """A result of which the spec leaves some elements undefined."""

    values: Array
    undefined: Array


SETTINGS: ContextVar[KernelSettings] = ContextVar("settings", default=KernelSettings())  # noqa: B039 (it is immutable)


def reserve(shape: Sequence[int], dtype: DTypeLike) -> None:
    """Refuse, before anything is allocated, a result or temporary that is over the limit."""
    require(len(shape) <= limits.RANK, Reason.TOO_LARGE, "the result would have rank {}", len(shape))
    size, limit = prod(map(int, shape)) * np.dtype(dtype).itemsize, SETTINGS.get().result_bytes
    require(size <= limit, Reason.TOO_LARGE, "the result would take {:,} bytes, over the limit of {:,}", size, limit)
    if not size:  # NumPy allocates nothing, but index arrays along the other axes would
        longest = prod(int(n) for n in shape if n)
        require(longest <= limit, Reason.TOO_LARGE, "the result would have the shape {}", list(shape))


def spend(work: int) -> None:
    if budget := SETTINGS.get().budget:
        budget.spend(work)


def inexact(what: str) -> None:
    """Declare that runtimes may round this result differently."""
    require(not SETTINGS.get().exact, Reason.INEXACT, "runtimes round {} in different ways", what)
    if budget := SETTINGS.get().budget:
        budget.approximations += 1


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, Reason.BAD_AXIS, "axis {} is out of range for rank {}", axis, rank)
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int) -> list[int]:
    wrapped = [checked_axis(axis, rank) for axis in axes]
    require(len(set(wrapped)) == len(wrapped), Reason.BAD_AXIS, "an axis is repeated in {}", wrapped)
    return wrapped


def checked_indices(indices: Array, size: int) -> Array:
    """Check indices into an axis of this size, and give them as non-negative int64."""
    indices = indices.astype(np.int64, copy=False)
    if not indices.size:
        return indices
    low, high = int(indices.min()), int(indices.max())
    worst = low if low < -size else high
    require(-size <= worst < size, Reason.OUT_OF_BOUNDS, "index {} is outside an axis of size {}", worst, size)
    return np.where(indices < 0, indices + size, indices) if low < 0 else indices


def integers(values: Array | Sequence[int], name: str) -> list[int]:
    """Read a list argument, which is a 1-D input in newer opsets and an attribute in older ones."""
    if not isinstance(values, np.ndarray):
        return list(values)
    require(values.ndim == 1, Reason.RANK_MISMATCH, "{} has rank {}, not 1", name, values.ndim)
    require(values.size <= limits.SEQUENCE_ITEMS, Reason.TOO_LARGE, "{} has {} entries", name, values.size)
    return list(values.tolist())


def scalar(value: Array, name: str) -> Array:
    require(value.ndim == 0, Reason.RANK_MISMATCH, "{} has rank {}, not 0", name, value.ndim)
    return value


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Give the shape that these broadcast to. Unlike NumPy's function, it takes shapes too large to allocate."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                spelled = " and ".join(str(list(shape)) for shape in shapes)
                raise NotChanged(Reason.SHAPE_MISMATCH, f"the shapes {spelled} do not broadcast")
    return tuple(result)


def no_nan(*arrays: Array) -> None:
    has_nan = any(array.dtype.kind not in "biuO" and np.isnan(array).any() for array in arrays)
    require(not has_nan, Reason.UNDEFINED_RESULT, "the spec does not say how NaN is ordered")
