"""`--inputs`: make inner values the inputs of a model, and remove the inputs that it no longer needs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from folding.errors import OnnxFoldError, listing, nearest
from folding.graph.annotations import InputAxis, SameAxes, axis_name, correct, declared_dims, label_of_size
from folding.graph.interface import names_in, remove_inputs, retain, unused_name
from folding.shapes.dims import Dim
from folding.shapes.facts import Fact
from folding.storage.model import nodes_of, subgraphs_of


def select_inputs(model: ModelProto, names: Sequence[str], facts: Mapping[str, Fact]) -> SameAxes:
    """Make these values of the main graph its first inputs, and remove the nodes that the outputs then do without.

    Another input with a default becomes that constant. The rest stay for now if they are read, since it may be only
    for a shape that folds. `require_only` has the last word on them. The answer tells which axes of those the
    chosen inputs are proved to have too.
    """
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer} if model.ir_version < 4 else set()
    declared = {info.name: info for info in graph.input if info.name not in constants}
    chosen = {name: declared.get(name) or _new_input(graph, name, facts) for name in names}
    inner = chosen.keys() - declared.keys()
    remove_inputs(graph, inner)
    retain(graph.value_info, lambda info: info.name not in inner)
    taken = names_in(graph) | inner
    for node in graph.node:
        for position, name in enumerate(node.output):
            if name in inner:
                node.output[position] = unused_name(name, taken)
    keep_needed_nodes(graph)
    others = names_read(graph) - _defaults(graph) - chosen.keys()
    inputs = [*chosen.values(), *(info for info in declared.values() if info.name in others)]
    del graph.input[:]
    graph.input.extend(inputs)
    known = {size: axis for info in reversed(inputs[: len(chosen)]) for axis, size in _axes(info, facts)}
    return {axis: known[size] for info in inputs[len(chosen) :] for axis, size in _axes(info, facts) if size in known}


def _axes(info: ValueInfoProto, facts: Mapping[str, Fact]) -> Iterator[tuple[InputAxis, Dim]]:
    pairs = enumerate(zip(declared_dims(info) or (), facts[info.name].shape or ()))
    return ((InputAxis(info.name, axis, axis_name(dim)), size) for axis, (dim, size) in pairs)


def _new_input(graph: GraphProto, name: str, facts: Mapping[str, Fact]) -> ValueInfoProto:
    if name not in facts:
        own = listing(info.name for info in graph.input)
        raise OnnxFoldError(f'the model has no value "{name}"{nearest(name, facts)}; its inputs are: {own}')
    info, fact = ValueInfoProto(name=name), facts[name]
    noted = next((other for other in (*graph.output, *graph.value_info) if other.name == name), None)
    if noted and (fact.shape is None or not fact.dtype):  # a stale annotation must not narrow what may be fed
        info.type.CopyFrom(noted.type)
    correct(info, fact, {}, complete=True, inner=False)
    for dim, size in zip(declared_dims(info) or (), fact.shape or ()):
        if not dim.WhichOneof("value") and (label := label_of_size(size)):
            dim.dim_param = label
    if not info.type.tensor_type.elem_type and info.type.WhichOneof("value") in ("tensor_type", None):
        raise OnnxFoldError(f'"{name}" cannot be an input: its type is neither annotated nor can it be inferred')
    return info


def _reads(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes_of(nodes):
        yield from node.input
        yield from (info.name for graph in subgraphs_of(node.attribute) for info in graph.output)


def names_read(graph: GraphProto) -> set[str]:
    """Collect the names that are read in any scope of a graph, or are its outputs."""
    return {*_reads(graph.node), *(info.name for info in graph.output)}


def _defaults(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}


def keep_needed_nodes(graph: GraphProto) -> None:
    """Remove the nodes that the outputs do without."""
    producers = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    needed, pending = set[int](), [info.name for info in graph.output]
    while pending:
        position = producers.get(pending.pop())
        if position is not None and position not in needed:
            needed.add(position)
            pending += _reads([graph.node[position]])
    nodes = [graph.node[position] for position in sorted(needed)]
    del graph.node[:]
    graph.node.extend(nodes)


def drop_unread_inputs(model: ModelProto, keeping: Collection[str] = ()) -> bool:
    """Remove the inputs that nothing reads, except those in `keeping`, and tell whether there were any."""
    read = names_read(model.graph) | set(keeping)
    for info in model.training_info:
        read |= names_read(info.algorithm)
        read.update(binding.key for binding in (*info.initialization_binding, *info.update_binding))
    unread = {info.name for info in model.graph.input} - read
    remove_inputs(model.graph, unread)
    retain(model.graph.value_info, lambda info: info.name not in unread)
    return bool(unread)


def require_only(graph: GraphProto, names: Collection[str]) -> None:
    if missing := [f'"{info.name}"' for info in graph.input if info.name not in names]:
        remedy = "add it to --inputs, give it an --input-value, or choose other --outputs"
        raise OnnxFoldError(f"the outputs need {listing(missing)}, which --inputs leaves out: {remedy}")
