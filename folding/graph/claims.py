"""Decide which declared sizes and axis names may be kept in the result. This is the one place that does.

A declared size or name is a *claim* that no runtime checks. But onnxruntime fuses nodes by the sizes, and reuses the
buffer of one value for another whose axes have the same names. It also carries the claims through the graph by
inference, and in a simpler graph they travel further. So a false claim that did no harm in the original can make the
result fail, with "Shape mismatch attempting to re-use buffer" or at a Reshape.

- A fixed size is kept only if it is proved, or if it is on an output of the model that no node reads.
- A name stands for one size. If several sizes claim it, even a placeholder such as `?`, the size that most values have
  keeps it. Each other size gets a name of its own, in the form `unk__N` that ONNX uses and that tract passes over.
- The names on inputs and outputs are part of the interface, and are kept. An annotation wins over inference, so a false
  one is stopped by annotating the values that would inherit it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from onnx import GraphProto, TensorShapeProto, ValueInfoProto

from folding.graph.annotations import correct, declared_dims, fixed_size
from folding.graph.ir import Graph, Module, Value
from folding.shapes.dims import Dim, Expr, independent_atoms, is_static

CARELESS_SLICE = 10  # the opset in which ONNX infers that a dynamic axis keeps its name when it is cut


class _Claim(NamedTuple):
    dim: TensorShapeProto.Dimension
    size: Dim  # that the axis is known to have
    is_inner: bool  # whether it is an annotation, and not on an input or output of its graph


def settle_claims(module: Module) -> None:
    """Drop or rename the claims that are not proved. The values must have the facts of the final graph."""
    graphs = list(module.graph.graphs())
    claims = [claim for graph in graphs for claim in _checked_claims(graph)]
    results = [v for graph in graphs for node in graph for v in node.outputs if v and v.fact.dtype and not v.is_output]
    names = _Names(module, claims, results)
    for dim, size, is_inner in claims:
        if is_inner and isinstance(size, Expr) and names.is_false(dim.dim_param, size):
            dim.dim_param = names.of(size)
    has_cuts = module.graph.opset == CARELESS_SLICE and _has_dynamic_axes(module)
    for value in results if names.spreading or has_cuts else ():
        sizes = [size for size in value.fact.shape or () if names.must_be_stated(value, size)]
        if sizes := sizes + (_sliced_sizes(value) if has_cuts else []):
            value.info = value.info or ValueInfoProto(name=value.name)
            correct(value.info, value.fact, {}, complete=True, inner=True)
            for dim, size in zip(declared_dims(value.info) or (), value.fact.shape or ()):
                if isinstance(size, Expr) and size in sizes:
                    dim.dim_param = names.of(size)


def _input_dims(module: Module) -> Iterator[TensorShapeProto.Dimension]:
    return (dim for info in module.model.proto.graph.input for dim in declared_dims(info) or ())


def repeats_axis_name(module: Module) -> bool:
    """Tell whether two axes of the model's inputs have the same name."""
    names = [dim.dim_param for dim in _input_dims(module)]
    return any(name and times > 1 for name, times in Counter(names).items())


def may_be_misnamed(value: Value) -> bool:
    """Tell whether a value is an input of the model with an axis whose name may stand for another size elsewhere."""
    graph, sizes = value.graph, defaultdict[str, set[Dim]](set)
    if value.producer or graph.owner or not isinstance(graph.proto, GraphProto):
        return False
    declared = {info.name: declared_dims(info) or () for info in graph.proto.input}
    for given in graph.inputs:
        for dim, size in zip(declared.get(given.name, ()), given.fact.shape or ()):
            sizes[dim.dim_param].add(size)
    return any(dim.dim_param and len(sizes[dim.dim_param]) > 1 for dim in declared.get(value.name, ()))


def _checked_claims(graph: Graph) -> Iterator[_Claim]:
    """Drop the fixed sizes of a graph that are not proved, and yield the claims of names."""
    assert isinstance(graph.proto, GraphProto)
    declared = {info.name: info for info in graph.proto.input}
    for value in graph.inputs:
        yield from _of_value(declared[value.name], value, is_inner=False, checks_sizes=graph.owner is not None)
    for info, output in zip(graph.proto.output, graph.sink.inputs):
        if output:
            checks_sizes = _varies_by_input(output) if graph.owner else len(output.uses) > 1
            yield from _of_value(info, output, is_inner=False, checks_sizes=checks_sizes)
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs if value)):
        if value.info:
            yield from _of_value(value.info, value, is_inner=True, checks_sizes=True)


def _varies_by_input(value: Value) -> bool:
    """Tell whether a shape depends on an input axis. A Loop of no steps needs the other sizes that its body says."""
    return any(atom.kind == "axis" for size in value.fact.shape or () for atom in independent_atoms(size))


def _of_value(info: ValueInfoProto, value: Value, is_inner: bool, checks_sizes: bool) -> Iterator[_Claim]:
    dims, shape = info.type.tensor_type.shape.dim, value.fact.shape or ()
    if len(dims) != len(shape) or (is_inner and is_static(shape)):  # `correct` mends these
        return
    for dim, size in zip(dims, shape):
        if dim.dim_param and not (is_inner and isinstance(size, int)):
            yield _Claim(dim, size, is_inner)
        elif checks_sizes and isinstance(size, Expr):
            dim.ClearField("dim_value")


class _Names:
    """The size that each name stands for, and a name for each size."""

    def __init__(self, module: Module, claims: list[_Claim], results: list[Value]) -> None:
        counts = Counter(size for value in results for size in value.fact.shape or () if isinstance(size, Expr))
        outer = defaultdict[Dim, set[str]](set)  # the names that inference starts from, by size
        claimants = defaultdict[str, dict[Dim, None]](dict)
        for dim, size, is_inner in claims:
            claimants[dim.dim_param][size] = None
            if not is_inner:
                outer[size].add(dim.dim_param)
        for size in counts:
            if size.atom and size.atom.kind == "broadcast":  # of sizes with one name, it inherits that name
                for name in set.intersection(*(outer[part] for part in size.atom.arguments)):
                    claimants[name][size] = None
                    outer[size].add(name)
        self._owners = {
            name: max(sizes, key=lambda size: counts[size] if isinstance(size, Expr) else -1)
            for name, sizes in claimants.items()
        }
        # tract takes a name for the size of the input axis that has it. So `past + new` must not borrow one.
        taken = {dim.dim_param for dim in _input_dims(module)}
        self._names = {
            size: name for name, size in reversed(self._owners.items()) if name not in taken or _is_axis(size)
        }
        # For each size with a contested name on the interface, whether one of its names there is false.
        self.spreading = {
            size: any(self.is_false(name, size) for name in own)
            for size, own in outer.items()
            if any(len(claimants[name]) > 1 for name in own)
        }
        self._unused = _unused_names(module)

    def is_false(self, name: str, size: Dim) -> bool:
        return self._owners[name] != size

    def of(self, size: Dim) -> str:
        if size not in self._names:
            self._names[size] = next(self._unused)
        return self._names[size]

    def must_be_stated(self, value: Value, size: Dim) -> bool:
        """Tell whether inference could not give this size of a value its right name from the inputs of its node."""
        if size not in self.spreading:
            return False
        assert value.producer
        sources = [given for given in value.producer.inputs if given and size in (given.fact.shape or ())]
        if not sources:
            return isinstance(size, Expr)
        return self.spreading[size] and any(
            given.is_output or not (given.producer or given.tensor) for given in sources
        )


def _is_axis(size: Dim) -> bool:
    """Tell whether a size is that of an input axis, or a broadcast of such sizes."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom is not None and atom.kind in ("axis", "broadcast")


def _unused_names(module: Module) -> Iterator[str]:
    graphs = [graph.proto for graph in module.graph.graphs() if isinstance(graph.proto, GraphProto)]
    infos = [info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)]
    taken = {dim.dim_param for info in infos for dim in declared_dims(info) or ()}
    yield from (name for number in count() if (name := f"unk__{number}") not in taken)


def _has_dynamic_axes(module: Module) -> bool:
    """Tell whether inference meets a dynamic axis, even one whose size the graph has proved to be fixed."""
    values = (value for node in module.graph.walk() for value in node.outputs if value)
    return None in map(fixed_size, _input_dims(module)) or not all(is_static(value.fact.shape) for value in values)


def _sliced_sizes(value: Value) -> list[Dim]:
    """List the sizes that a Slice has cut, if inference may give them the names of the whole axes."""
    node = value.producer
    data = node.inputs[0] if node and node.kind == "Slice" and node.operation.version == CARELESS_SLICE else None
    pairs = zip(data.fact.shape or (), value.fact.shape or ()) if data else ()
    return [after for before, after in pairs if after != before]
