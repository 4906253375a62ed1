"""The one description that every convention of slicing is translated to.

A convention is a function of the sizes of x, the node's other inputs and its attributes. The kernel, the shape rule
and the lowering all call it, so it checks what it can of sizes that are known only in part.
"""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from folding.dtypes import INT32, INT64, NUMPY, Array
from folding.errors import Reason, require
from folding.kernels.padding import embed
from folding.kernels.registry import kernel
from folding.kernels.slicing import Cut, Ranges, take
from folding.ops.operations import Operation
from folding.ops.schemas import Attribute, Parameter, Signature

Sizes = Sequence[int | None]  # None is a dynamic axis

DATA = Parameter("x", "T", frozenset(NUMPY))


class Extent(NamedTuple):
    cuts: Mapping[int, Cut]  # by axis; the others are taken whole
    margins: Mapping[int, tuple[int, int]] = MappingProxyType({})  # zeros before and after what is taken

    def window(self, shape: Sequence[int]) -> Ranges:
        return [range(n)[slice(*self.cuts[axis])] if axis in self.cuts else range(n) for axis, n in enumerate(shape)]


Convention = Callable[..., Extent]

CONVENTIONS: dict[str, Convention] = {}  # by the kind of operation


def indices(name: str, optional: bool = False) -> Parameter:
    return Parameter(name, "", frozenset({INT32, INT64}), optional)


def signature(inputs: Sequence[Parameter], counts: range, attributes: Mapping[str, Attribute]) -> Signature:
    return Signature(1, inputs, [DATA], counts, range(1, 2), attributes)


def of_rank(sizes: Sizes | None, rank: int) -> Sizes:
    """Give the sizes of x, and refuse unless it has one axis for each of the node's `rank` bounds."""
    sizes = [None] * rank if sizes is None else sizes
    require(sizes, Reason.RANK_MISMATCH, "x has rank 0")
    require(len(sizes) == rank, Reason.RANK_MISMATCH, "there are bounds for {} axes, but x has {}", rank, len(sizes))
    return sizes


def within(start: int, end: int, size: int | None, axis: int) -> None:
    """Refuse bounds outside the axis. ONNX's Slice would wrap or clamp where these systems fail or read past it."""
    inside = 0 <= start <= end and (size is None or end <= size)
    detail = "{}:{} does not lie within axis {}, of size {}"
    require(inside, Reason.OUT_OF_BOUNDS, detail, start, end, axis, "unknown" if size is None else size)


def slice_convention(domain: str, own: Signature) -> Callable[[Convention], Convention]:
    def register(convention: Convention) -> Convention:
        @kernel("Slice", domain=domain, until=1, view=True, signature=own)
        def slice_(x: Array, *bounds: Array | None, operation: Operation) -> Array:
            extent = convention(x.shape, *bounds, **operation.attributes)
            part = take(x, extent.window(x.shape))
            if not extent.margins:
                return part
            margins = [extent.margins.get(axis, (0, 0)) for axis in range(x.ndim)]
            shape = [before + size + after for size, (before, after) in zip(part.shape, margins)]
            return embed(part, shape, [range(before, before + size) for size, (before, _) in zip(part.shape, margins)])

        CONVENTIONS[f"{domain}::Slice"] = convention
        return convention

    return register
