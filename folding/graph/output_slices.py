"""`--output-slice`: the part of an output that the user reads, in NumPy's notation, and the nodes that take it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from numbers import Integral
from types import EllipsisType

import numpy as np
from onnx import ModelProto, helper

from folding.dtypes import INT64_MAX
from folding.errors import OnnxFoldError, listing, nearest
from folding.graph.annotations import declared_dims
from folding.graph.interface import names_in, unused_name
from folding.graph.pairs import rename_values
from folding.graph.versions import opset_of, set_opset
from folding.ops.traits import figures_of
from folding.shapes.dims import Shape
from folding.storage.elements import proto_of

Index = tuple[int | slice | EllipsisType, ...]

_USUAL_OPSET = 11
_NUMBER = r"\s*([-+]?\d{1,18})?\s*"
_EXAMPLE = "write it as in NumPy and in quotes, such as 'logits[:, -1:]'"


def parsed_slice(text: str) -> tuple[str, Index]:
    """Read `NAME[...]`. The name may hold brackets too."""
    name, bracket, inside = text.strip().removesuffix("]").rpartition("[")
    if not (bracket and text.rstrip().endswith("]") and name.strip()):
        raise OnnxFoldError(f'"{text}" is not a slice of an output: {_EXAMPLE}')
    index: list[int | slice | EllipsisType] = []
    for item in inside.strip().removesuffix(",").replace("\N{MINUS SIGN}", "-").split(","):
        if item.strip() in ("...", "\N{HORIZONTAL ELLIPSIS}"):
            index.append(...)
        elif bounds := re.fullmatch(f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?", item):
            index.append(slice(*(int(bound) if bound else None for bound in bounds.groups())))
        elif item.strip() and re.fullmatch(_NUMBER, item):
            index.append(int(item))
        else:
            raise OnnxFoldError(f'"{item.strip()}" in "{text}" is no integer, slice or "...": {_EXAMPLE}')
    return name.strip(), tuple(index)


def spelled_slice(name: str, index: Index) -> str:
    def spelled(item: int | slice | EllipsisType) -> str:
        if not isinstance(item, slice):
            return "..." if item is ... else str(item)
        bounds = ("" if each is None else str(each) for each in (item.start, item.stop, item.step))
        return ":".join(bounds).removesuffix(":")

    return f"{name}[{', '.join(map(spelled, index))}]"


def checked_index(name: str, given: object) -> Index:
    """Check what `np.s_[...]` gives."""
    index = given if isinstance(given, tuple) else (given,)
    for item in index:
        numbers = (item.start, item.stop, item.step) if isinstance(item, slice) else () if item is ... else (item,)
        is_whole = all(isinstance(each, Integral) or (each is None and item is not None) for each in numbers)
        if not is_whole or isinstance(item, bool):
            raise OnnxFoldError(f'the slice of "{name}" takes integers, slices and "...", not {item!r}')
        if isinstance(item, slice) and item.step == 0:
            raise OnnxFoldError(f'the slice of "{name}" has a step of 0')
    if sum(item is ... for item in index) > 1:
        raise OnnxFoldError(f'the slice of "{name}" has more than one "..."')

    def bounded(number: int) -> int:
        return max(-INT64_MAX + 1, min(int(number), INT64_MAX - 1))

    def plain(item: int | slice | EllipsisType) -> int | slice | EllipsisType:
        if isinstance(item, slice):
            return slice(*(None if each is None else bounded(each) for each in (item.start, item.stop, item.step)))
        return item if isinstance(item, EllipsisType) else bounded(item)

    return tuple(map(plain, index))


def slice_output(model: ModelProto, name: str, index: Index, inferred: Shape | None) -> None:
    """Let an output be only this part of what it was. `inferred` is its shape, if that is known."""
    if not opset_of(model):  # it has only ops of other domains so far
        set_opset(model, _USUAL_OPSET)
    graph, opset = model.graph, opset_of(model)
    outputs = {info.name: info for info in graph.output}
    if name not in outputs:
        raise OnnxFoldError(f'the model has no output "{name}"{nearest(name, outputs)}; it has: {listing(outputs)}')
    declared = declared_dims(outputs[name])
    if any(name == given.name for given in graph.input) or (declared is None and inferred is None):
        raise OnnxFoldError(f'the output "{name}" cannot be sliced: it is an input too, or no tensor of a known rank')
    sizes = (
        [size if isinstance(size, int) else None for size in inferred]
        if inferred is not None
        else [None] * len(declared or ())
    )
    items, taken = _for_each_axis(name, index, sizes), names_in(graph)
    value = unused_name(f"{name}_whole", taken)
    rename_values(graph, {name: value})

    def add_node(op_type: str, **lists: Sequence[int]) -> None:
        nonlocal value
        inputs, value = [value], unused_name(f"{name}_part", taken)
        if opset < figures_of(op_type).lists_from:
            if set(lists.pop("steps", [1])) != {1}:
                raise OnnxFoldError(f'the slice of "{name}" has a step, and a Slice takes none before opset 10')
            graph.node.append(helper.make_node(op_type, inputs, [value], **lists))  # type: ignore[arg-type]
            return
        for key, numbers in lists.items():
            graph.initializer.append(proto_of(np.array(numbers, np.int64)))
            graph.initializer[-1].name = unused_name(f"{name}_{key}", taken)
            inputs.append(graph.initializer[-1].name)
        graph.node.append(helper.make_node(op_type, inputs, [value]))

    for axis, item in enumerate(items):
        for start, end, step in _cuts(item):
            add_node("Slice", starts=[start], ends=[end], axes=[axis], steps=[step])
    if dropped := [axis for axis, item in enumerate(items) if not isinstance(item, slice)]:
        add_node("Squeeze", axes=dropped)
    graph.node.append(helper.make_node("Identity", [value], [name]))
    for dims in (info.type.tensor_type.shape.dim for info in graph.output if info.name == name):
        for axis, item in reversed(list(enumerate(items if len(dims) == len(items) else ()))):
            if not isinstance(item, slice):
                del dims[axis]
            elif item != slice(None):
                dims[axis].Clear()  # the sweep fills in what is known of it


def _for_each_axis(name: str, index: Index, sizes: Sequence[int | None]) -> list[int | slice]:
    given = [item for item in index if not isinstance(item, EllipsisType)]
    if len(given) > len(sizes):
        raise OnnxFoldError(f'the output "{name}" has {len(sizes)} axes, but its slice has {len(given)} entries')
    place = index.index(...) if ... in index else len(given)
    items = [*given[:place], *[slice(None)] * (len(sizes) - len(given)), *given[place:]]
    for axis, (item, size) in enumerate(zip(items, sizes)):
        if not isinstance(item, slice) and size is not None and not -size <= item < size:
            raise OnnxFoldError(f'axis {axis} of the output "{name}" has the size {size}, so it has no index {item}')
    return items


def _cuts(item: int | slice) -> Iterator[tuple[int, int, int]]:
    """Yield the start, end and step of each Slice.

    With a negative step, ONNX clamps the bounds in another way than NumPy. So the axis is reversed first.
    """
    if not isinstance(item, slice):
        yield item, item + 1 or INT64_MAX, 1
        return
    start, stop, step = item.start, item.stop, item.step or 1
    if step < 0:
        yield -1, -INT64_MAX - 1, -1
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    if start or stop is not None or abs(step) != 1:
        yield start or 0, INT64_MAX if stop is None else stop, abs(step)
