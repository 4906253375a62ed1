"""The shapes of the inputs on which a model with dynamic axes is checked, timed and estimated.

The names of the inputs and of their axes tell a batch, a cache and a mask from other axes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from onnx import GraphProto, ValueInfoProto

from folding.dtypes import FLOATS
from folding.graph.annotations import InputAxis, axis_name, fixed_size, tensor_type_of
from folding.shapes.dims import Atom, Dim, Expr, Shape, evaluated, independent_atoms

Shapes = dict[str, tuple[int, ...]]  # by input

_CACHE = re.compile("(?i)past|cache|prev")
_BATCH = re.compile("(?i)batch|^[bn]$")
_TOKENS, _PIXELS, _SAMPLES, _COLOURS = 128, 224, 16000, 3


class Sizes(NamedTuple):
    batch: int
    length: int  # of any other axis; with 0, each gets the size that is usual for its kind of input
    past: int  # of a cache
    spread: int = 0  # by how much each further axis is longer than the one before


USUAL = Sizes(1, 0, 256)  # for a decoder, this is the step that generates one token
PROMPT = Sizes(1, _TOKENS, 0)
# In the order of trying. Few text models take long inputs, and few image or audio models take short or odd ones.
VARIED = [Sizes(1, 5, 3, 2), Sizes(2, 8, 0, 1), Sizes(3, 1, 4), Sizes(2, 64, 9), Sizes(1, 32, 1, 64), Sizes(1, 8, 8)]
VARIED += [Sizes(1, 224, 2), Sizes(1, 512, 1), Sizes(2, 512, 1), Sizes(1, 3, 3), Sizes(2, 2, 2), Sizes(1, 1, 1)]


class KnownSizes(NamedTuple):
    """What need not be guessed."""

    shapes: Mapping[str, Sequence[int]] = {}  # by input; a blank name stands for the only input
    axes: Mapping[str, int] = {}  # from `--check-dim`
    proved: Mapping[str, Shape] = {}  # the shapes that the graph requires, as functions of other axes


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """List the inputs that have no default."""
    stored = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [info for info in graph.input if info.name not in stored]


def dynamic_axes(graph: GraphProto) -> Iterator[InputAxis]:
    for info in fed_inputs(graph):
        for axis, dim in enumerate(tensor_type_of(info.type).shape.dim):
            if fixed_size(dim) is None:
                yield InputAxis(info.name, axis, axis_name(dim))


def key_of(axis: InputAxis) -> str:
    """Give what `--check-dim` calls an axis."""
    return axis.name or f"{axis.input}[{axis.axis}]"


def is_batch(axis: InputAxis, rank: int) -> bool:
    is_state = "state" in axis.input and not axis.name
    return bool(_BATCH.search(axis.name)) or (axis.axis == 0 and rank > 1) or is_state


def caches_of(graph: GraphProto) -> set[str]:
    """Find the inputs that hold the keys and values of earlier tokens, by their names or else by their shapes."""
    inputs = {info.name: tensor_type_of(info.type) for info in fed_inputs(graph)}
    has_ids = any(kind.elem_type not in FLOATS and len(kind.shape.dim) == 2 for kind in inputs.values())
    found = set()
    for axis in dynamic_axes(graph):
        kind = inputs[axis.input]
        dims = kind.shape.dim
        has_heads = has_ids and kind.elem_type in FLOATS and len(dims) == 4 and fixed_size(dims[3]) and axis.axis == 2
        is_named = _CACHE.search(f"{axis.name} {axis.input}") and "mask" not in axis.input.lower()
        if (has_heads or is_named) and not is_batch(axis, len(dims)):
            found.add(axis.input)
    return found


def usual_shapes(graph: GraphProto, known: KnownSizes, sizes: Sizes = USUAL) -> Shapes:
    return as_proved(graph, guessed_shapes(graph, known, sizes), known)


def guessed_shapes(graph: GraphProto, known: KnownSizes, sizes: Sizes) -> Shapes:
    """Give each input a shape by the names of its axes alone."""
    inputs, caches, named = fed_inputs(graph), caches_of(graph), dict(known.axes)
    shapes: Shapes = {}
    asked = (key_of(axis) for axis in dynamic_axes(graph) if axis.input in caches and not is_batch(axis, 2))
    past, lengths = next((named[key] for key in asked if key in named), sizes.past), list[int]()
    # Masks come last: beside a cache, an axis that only they have covers both the cache and the new tokens.
    for info in sorted(inputs, key=lambda info: ("mask" in info.name.lower(), info.name not in caches)):
        kind, shape = tensor_type_of(info.type), list[int]()
        given = known.shapes.get(info.name) or known.shapes.get("")
        may_be_mask = (kind.elem_type not in FLOATS and "position" not in info.name) or "mask" in info.name.lower()
        for position, dim in enumerate(() if given else kind.shape.dim):
            axis = InputAxis(info.name, position, axis_name(dim))
            key = key_of(axis)
            if (size := fixed_size(dim)) is not None:
                shape.append(size)
                is_token_count = caches and position == 1 and "ids" in info.name
                lengths += [size] if is_token_count and not lengths else []
            elif is_batch(axis, len(kind.shape.dim)):
                shape.append(named.setdefault(key, sizes.batch))
            elif info.name in caches:
                shape.append(named.setdefault(key, past))
            elif caches and lengths and may_be_mask:
                shape.append(named.setdefault(key, past + lengths[0]))
            else:
                length = sizes.length + sizes.spread * len(lengths) * bool(axis.name)
                lengths += [] if key in named and lengths else [named.get(key, length or _usual(axis, info, caches))]
                shape.append(named.setdefault(key, lengths[-1]))
        shapes[info.name] = tuple(given or shape)
    return {info.name: shapes[info.name] for info in inputs}


def _usual(axis: InputAxis, info: ValueInfoProto, caches: set[str]) -> int:
    kind = tensor_type_of(info.type)
    if caches and "encoder" not in f"{axis.name} {axis.input}":
        return 1
    if kind.elem_type in FLOATS and len(kind.shape.dim) == 4 and fixed_size(kind.shape.dim[3]) != 2:  # or it has points
        return _COLOURS if "channel" in axis.name.lower() else _PIXELS
    return _SAMPLES if kind.elem_type in FLOATS and len(kind.shape.dim) == 2 and axis.axis == 1 else _TOKENS


def as_proved(graph: GraphProto, shapes: Shapes, known: KnownSizes) -> Shapes:
    """Correct guessed shapes by what the graph requires, such as a mask as long as the cache plus the tokens."""
    proved = {name: own for name, own in known.proved.items() if len(own) == len(shapes.get(name, ()))}
    given: dict[Dim, int] = {
        proved[axis.input][axis.axis]: known.axes[key_of(axis)]
        for axis in dynamic_axes(graph)
        if axis.input in proved and key_of(axis) in known.axes
    }
    by_atom = {size.atom: number for size, number in given.items() if isinstance(size, Expr)}

    def size_of(atom: Atom) -> int | None:
        axis = atom.origin
        is_fed = isinstance(axis, InputAxis) and axis.axis < len(shapes.get(axis.input, ()))
        return by_atom.get(atom, shapes[axis.input][axis.axis]) if is_fed and isinstance(axis, InputAxis) else None

    def corrected(size: Dim, guess: int) -> int:
        if any(size_of(atom) is None for atom in independent_atoms(size)):
            return guess
        return given.get(size, max(evaluated(size, lambda atom: size_of(atom) or 0), 0))

    fixed = {name: tuple(map(corrected, own, shapes[name])) for name, own in proved.items() if name in shapes}
    return shapes | {name: shape for name, shape in fixed.items() if name not in known.shapes}
