"""Give inputs of a model constant values. Like the other changes of the interface, this edits the protos."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from folding import limits
from folding.dtypes import BOOL, FLOAT, FLOATS, INTEGERS, NAMES, NUMPY, STRING, Array, integer_range
from folding.errors import OnnxFoldError
from folding.graph.annotations import axis_name, declared_dims, fixed_size
from folding.graph.interface import describe, fix_axes, input_named, names_in, remove_inputs, unused_name
from folding.storage.model import StoredModel
from folding.storage.tensors import ArrayTensor

_STORED_WHOLE = limits.SHAPE_VALUE_ELEMENTS  # a larger shape that one number fills is left to the size rule


class OpenAxis(NamedTuple):
    """A dynamic axis of an input that one number fills. A stand-in input gives its size until the graph tells it."""

    input: str
    axis: int
    error: str  # to raise if the graph does not


def bind_inputs(
    model: StoredModel, values: Mapping[str, Array], distinct: bool, trust_names: bool
) -> tuple[list[str], dict[str, OpenAxis]]:
    """Replace inputs by constant values.

    An array fixes its input's axes, as `fix_axes` does. One number fills the shape, even a dynamic one, whose axes are
    then open. Only with `trust_names` does an axis take its size from another input's axis of the same name.

    The answer lists the inputs that gave sizes, and has the open axes by the names of their stand-ins.
    """
    graph = model.proto.graph
    arrays = {name: fitted(input_named(graph, name), value) for name, value in values.items()}
    fix_axes(graph, {name: array.shape for name, array in arrays.items() if array.ndim}, {}, distinct)
    infos = [input_named(graph, name) for name in arrays]
    remove_inputs(graph, arrays.keys())
    writer = _Writer(model, trust_names)
    for info, array in zip(infos, arrays.values()):
        writer.define(info, array)
    nodes = [*writer.nodes, *graph.node] if writer.nodes else []
    if nodes:
        del graph.node[:]
        graph.node.extend(nodes)
    return list(writer.measured), writer.stand_ins


def fitted(info: ValueInfoProto, value: Array) -> Array:
    """Convert a value to an input's dtype, and a flat list to the input's shape if that leaves no choice."""
    array = _typed(info, value)
    sizes = [fixed_size(dim) for dim in declared_dims(info) or ()]
    if array.ndim != 1 or len(sizes) == 1 or declared_dims(info) is None:
        return array
    if sizes.count(None) > 1:
        remedy = "fix them with --input-shape, or give an array of that rank"
        raise OnnxFoldError(f"a list does not say how long the dynamic axes of {describe(info)} are: {remedy}")
    known = prod(size for size in sizes if size is not None)
    if array.size % max(known, 1) if None in sizes and known else array.size != known:
        raise OnnxFoldError(f"{array.size} values do not fill the input {describe(info)}")
    return array.reshape([array.size // max(known, 1) if size is None else size for size in sizes])


def _typed(info: ValueInfoProto, value: Array) -> Array:
    dtype = info.type.tensor_type.elem_type
    if dtype not in NUMPY:
        raise OnnxFoldError(f'the input "{info.name}" is not a tensor, so it cannot be given a value')
    misfits = value[_misfits(value, dtype)]
    if misfits.size:
        first = misfits.ravel()[:1].tolist()[0]
        shown = f'"{first}"' if isinstance(first, str) else str(first).lower()
        raise OnnxFoldError(f'the input "{info.name}" has the type {NAMES[dtype]}, so it cannot be {shown}')
    return value.astype(NUMPY[dtype])


def _misfits(value: Array, dtype: int) -> Array:
    """Mark the elements that the dtype cannot hold. A float may round, but not overflow."""
    kind, everywhere = value.dtype.kind, np.ones(value.shape, bool)
    if dtype == STRING or kind in "OUS":
        is_text = np.array([isinstance(item, str) for item in value.flat], bool).reshape(value.shape)
        return ~is_text if dtype == STRING else everywhere
    if value.dtype == NUMPY[dtype]:
        return ~everywhere
    if kind == "b" or (kind == "c" and NUMPY[dtype].kind != "c"):
        return everywhere
    with np.errstate(all="ignore"):
        if dtype in INTEGERS or dtype == BOOL:
            low, high = integer_range(NUMPY[dtype])
            holds = [low <= number <= high and number == int(number) for number in value.ravel().tolist()]
            return ~np.array(holds, bool).reshape(value.shape)
        wide = np.float64 if dtype in FLOATS else np.complex128
        return np.asarray(np.isfinite(value.astype(wide)) & ~np.isfinite(value.astype(NUMPY[dtype]).astype(wide)))


class _Writer:
    """A writer that adds the initializers, and collects the nodes, that define bound inputs."""

    def __init__(self, model: StoredModel, trust_names: bool) -> None:
        self.model = model
        self.graph: GraphProto = model.proto.graph
        self.nodes: list[NodeProto] = []
        self.measured: dict[str, None] = {}  # the inputs whose shapes the nodes read
        self.stand_ins: dict[str, OpenAxis] = {}
        self.names = names_in(self.graph)
        self.expands = any(e.domain in ("", "ai.onnx") and e.version >= 8 for e in model.proto.opset_import)
        self.axes, self.trust_names = named_axes(self.graph), trust_names

    def define(self, info: ValueInfoProto, array: Array) -> None:
        dims = [] if array.ndim else declared_dims(info) or []
        fixed = [size for dim in dims if (size := fixed_size(dim)) is not None]
        if len(fixed) == len(dims) and (prod(fixed) <= _STORED_WHOLE or not self.expands):
            self._store(np.broadcast_to(array, fixed) if dims else array, info.name)
            return
        sizes = [self._size(info, axis) for axis in range(len(dims))]
        shape = self._node("Concat", sizes, self._fresh(f"{info.name}_shape"), axis=0)
        self._node("Expand", [self._store(array, self._fresh(f"{info.name}_value")), shape], info.name)

    def _size(self, info: ValueInfoProto, axis: int) -> str:
        dim, name = info.type.tensor_type.shape.dim[axis], self._fresh(f"{info.name}_size")
        if (size := fixed_size(dim)) is not None:
            return self._store(np.array([size], np.int64), name)
        fault = f"one value cannot fill axis {axis} of {describe(info)}"
        remedy = f"fix it with --input-shape {info.name}:SHAPE"
        if not self.expands:
            raise OnnxFoldError(f"{fault}, as the model's opset has no Expand: {remedy}")
        if not (self.trust_names and axis_name(dim) in self.axes):
            if namesake := self.axes.get(axis_name(dim)):
                remedy = f'--trust-dim-names takes it from "{namesake[0]}" by its name, or {remedy}'
            stand_in = self._fresh(f"{info.name}_axis")
            self.graph.input.append(helper.make_tensor_value_info(stand_in, FLOAT, [None]))
            error = f"{fault}: the outputs need its size, and the graph does not show what that is; {remedy}"
            self.stand_ins[stand_in] = OpenAxis(info.name, axis, error)
            return self._node("Shape", [stand_in], name)
        source, position = self.axes[axis_name(dim)]
        self.measured[source] = None
        shape = self._node("Shape", [source], self._fresh(f"{source}_shape"))
        return self._node("Gather", [shape, self._store(np.array([position], np.int64), self._fresh("axis"))], name)

    def _fresh(self, stem: str) -> str:
        return unused_name(stem, self.names)

    def _store(self, array: Array, name: str) -> str:
        self.model.fill(self.graph.initializer.add(name=name), ArrayTensor(array.copy()))
        return name

    def _node(self, op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output


def named_axes(graph: GraphProto) -> dict[str, tuple[str, int]]:
    """Give, for each name of an axis, the first input that has it and the axis there."""
    axes: dict[str, tuple[str, int]] = {}
    for info in graph.input:
        for axis, dim in enumerate(declared_dims(info) or ()):
            if name := axis_name(dim):
                axes.setdefault(name, (info.name, axis))
    return axes
