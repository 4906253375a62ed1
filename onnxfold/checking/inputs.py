"""Inputs for a check: the user's, or seeded ones that real models accept."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from onnx import GraphProto, TypeProto, ValueInfoProto

from folding.dtypes import NUMPY, Array, DType, is_float
from folding.errors import OnnxFoldError, listing, nearest
from folding.graph.annotations import axis_name, tensor_type_of
from onnxfold.checking.runtime import Feeds
from onnxfold.checking.sizes import VARIED, KnownSizes, Shapes, Sizes, as_proved, fed_inputs, guessed_shapes

ENOUGH_SETS = 4  # of generated inputs that the original accepts
_MOST_ELEMENTS = 1 << 26  # of one generated input
_MOST_PARTS = 4  # places at which the axes of one name are parted into two sizes


class Unfeedable(Exception):
    """No input can be made up for this model."""


def elements_in(feeds: Feeds) -> int:
    return sum(getattr(value, "size", 0) for value in feeds.values())


def shapes_in(feeds: Feeds) -> Shapes:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


class InputSets(NamedTuple):
    sets: Iterable[Feeds]
    spare: Sequence[str] = ()  # names that were given, and that the model has no input for


def input_sets(graph: GraphProto, given: Any, known: KnownSizes, order: Sequence[Sizes] = VARIED) -> InputSets:
    """Give the user's sets of inputs, or without any, generated ones."""
    return InputSets(generated_inputs(graph, known, order)) if given is None else given_inputs(graph, given)


def read_arrays(path: Path) -> Feeds:
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise OnnxFoldError(f"{path}: {getattr(error, 'strerror', None) or 'is not an .npz file of arrays'}") from None


def given_inputs(graph: GraphProto, given: Any) -> InputSets:
    """Read a mapping, a list of mappings, or an .npz file. There, keys like `0/x` and `1/x` make several sets."""
    known = {info.name: info.type.tensor_type.elem_type for info in graph.input}
    if isinstance(given, str | PathLike):
        arrays = read_arrays(Path(given))
        grouped: dict[str, Feeds] = {}
        for key, array in arrays.items():
            group, name = key.split("/", 1) if key not in known and "/" in key else ("", key)
            grouped.setdefault(group, {})[name] = array
        given = [feeds for feeds in grouped.values() if not known.keys().isdisjoint(feeds)] or [arrays]
    given = [given] if isinstance(given, Mapping) else given
    if not (isinstance(given, list | tuple) and given and all(isinstance(feeds, Mapping) for feeds in given)):
        raise OnnxFoldError("the inputs for a check are arrays by name, a list of such sets, or an .npz file")
    spare = list(dict.fromkeys(str(name) for feeds in given for name in feeds if name not in known))
    feed_sets = [{name: value for name, value in feeds.items() if name in known} for feeds in given]
    for feeds in feed_sets:
        for name, value in feeds.items():
            if known[name] in NUMPY:
                feeds[name] = _as_input(name, value, NUMPY[known[name]])
        if missing := [info.name for info in fed_inputs(graph) if info.name not in feeds]:
            hint = f'; the model has no input "{spare[0]}"{nearest(spare[0], known)}' if spare else ""
            raise OnnxFoldError(f"the inputs for the check lack {listing(missing)}{hint}")
    return InputSets(feed_sets, spare)


def _as_input(name: str, value: Any, dtype: DType) -> Array:
    """NumPy makes float64 and int64 unless told otherwise. Floats may round, but no other value may change."""
    try:
        array = np.asarray(value)
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise OnnxFoldError(f'the input "{name}" is no array of {dtype}: {error}') from None
    if not (is_float(dtype) or dtype.kind in "cO" or np.array_equal(cast.astype(array.dtype), array)) or (
        dtype.kind == "u" and (array < 0).any()
    ):
        raise OnnxFoldError(f'the input "{name}" has values that {dtype} cannot hold')
    return cast


def generated_inputs(graph: GraphProto, known: KnownSizes, order: Sequence[Sizes] = VARIED) -> Iterator[Feeds]:
    """Yield sets of inputs at these sizes. The model will not accept them all.

    What onnxfold has proved about the sizes only adds sets, so that a wrong proof cannot hide an input from a check.
    """
    inputs, tables = fed_inputs(graph), _table_sizes(graph)
    seen: list[Shapes] = []
    for seed, sizes in enumerate(order):
        guessed = guessed_shapes(graph, known, sizes)
        proved = as_proved(graph, guessed, known)
        for chosen in [proved] if proved == guessed else [proved, guessed]:
            is_new = seen.count(chosen) < (2 if not seen or seen[0] == chosen else 1)
            if is_new and max(map(prod, chosen.values()), default=0) <= _MOST_ELEMENTS:
                seen.append(chosen)
                yield _feeds(inputs, list(chosen.values()), tables, seed)
    if not seen:
        raise Unfeedable(f"no input of over {_MOST_ELEMENTS:,} elements is generated")


def unequal_inputs(graph: GraphProto, feeds: Feeds, trusts_names: bool) -> Iterator[Feeds]:
    """Vary a set of inputs so that axes of one name differ: in one input, or in all inputs from one on.

    A placeholder such as `?` counts as a name, since onnxruntime takes it for one, and is never trusted.
    """
    inputs, tables = (
        [info for info in fed_inputs(graph) if isinstance(feeds[info.name], np.ndarray)],
        _table_sizes(graph),
    )
    dims = [info.type.tensor_type.shape.dim for info in inputs]
    names = [["" if trusts_names and axis_name(dim) else dim.dim_param for dim in own] for own in dims]
    shapes = [feeds[info.name].shape for info in inputs]
    axes = [(at, axis) for at, own in enumerate(names) for axis in range(len(own))]
    for name in dict.fromkeys(name for own in names for name in own if name):
        places = [(at, axis) for at, axis in axes if names[at][axis] == name]
        parts = (part for i in range(_MOST_PARTS) for part in (places[i : i + 1], places[i + 1 :]))
        for part in dict.fromkeys(tuple(part) for part in parts if 0 < len(part) < len(places)):
            varied = [
                [size + 2 * ((at, axis) in part) for axis, size in enumerate(own)] for at, own in enumerate(shapes)
            ]
            yield feeds | _feeds(inputs, list(map(tuple, varied)), tables, seed=0)


def _feeds(
    inputs: Sequence[ValueInfoProto], shapes: Sequence[tuple[int, ...]], tables: dict[str, int], seed: int
) -> Feeds:
    rng = np.random.default_rng(seed)
    length = next((shape[-1] for shape in shapes if len(shape) > 1), 1)
    return {
        info.name: _value(info.type, shape, _Hints(info.name.lower(), tables.get(info.name, 2), length), rng)
        for info, shape in zip(inputs, shapes)
    }


def _table_sizes(graph: GraphProto) -> dict[str, int]:
    """Count the rows of the shortest stored table that each value indexes, directly or after a reshape."""
    rows = {tensor.name: tensor.dims for tensor in graph.initializer}
    sizes: dict[str, int] = {}
    for node in reversed(graph.node):
        name, size = "", 0
        if node.op_type == "Gather" and len(node.input) == 2 and rows.get(node.input[0]):
            name, size = node.input[1], 0 if any(a.i for a in node.attribute) else rows[node.input[0]][0]
        elif node.op_type in ("Reshape", "Cast", "Identity", "Unsqueeze", "Squeeze", "Flatten") and node.input:
            name, size = node.input[0], sizes.get(next(iter(node.output), ""), 0)
        if size:
            sizes[name] = min(size, sizes.get(name, size))
    return sizes


class _Hints(NamedTuple):
    name: str
    rows: int  # ids stay below this
    length: int  # of the first input that has one


def _value(kind: TypeProto, shape: tuple[int, ...], hints: _Hints, rng: np.random.Generator) -> Any:
    if kind.HasField("sequence_type"):
        return [_value(kind.sequence_type.elem_type, shape, hints, rng) for _ in range(2)]
    if tensor_type_of(kind).elem_type not in NUMPY:
        raise Unfeedable(f'no value can be generated for the type of the input "{hints.name}"')
    dtype = NUMPY[tensor_type_of(kind).elem_type]
    if dtype.kind == "O":
        return np.array(["one", "two words", ""], object)[rng.integers(0, 3, shape), ...]
    return np.asarray(_numbers(shape, is_float(dtype), dtype.kind == "b", hints, rng)).astype(dtype)


def _numbers(shape: tuple[int, ...], real: bool, boolean: bool, hints: _Hints, rng: np.random.Generator) -> Array:
    words = set(re.split("[^a-z]+", hints.name))
    if "mask" in hints.name:
        mask = np.ones(shape)
        if len(shape) > 1 and shape[-1] > 1:
            mask[1:, ..., -1] = 0  # all rows but the first are padded
        return mask
    if real:  # a few numbers are more likely a speed or a scale than data, and must then be positive
        return rng.uniform(0.5, 1.5, shape) if len(shape) <= 1 and prod(shape) <= 4 else rng.standard_normal(shape)
    if boolean:
        return rng.integers(0, 2, shape)
    if words & {"position", "positions"} and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if words & {"length", "lengths", "len", "lens"}:
        return np.full(shape, hints.length)
    return np.full(shape, 16000) if words & {"sr", "rate"} else rng.integers(0, hints.rows, shape)
