"""Edits to the body of a Loop or Scan: copying its nodes, moving them out, and changing what it carries."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from onnx import AttributeProto, GraphProto, NodeProto

from folding.graph.editing import Editor, rehome
from folding.graph.ir import Graph, Node, Value, callee_of

Item = TypeVar("Item")

_NUMBER = 7  # bytes, at most, that make the name of a copy unique
_CONSTANT = 96  # bytes that a stored constant takes beside its elements


def set_inputs(editor: Editor, node: Node, inputs: Sequence[Value | None]) -> None:
    for value in filter(None, node.inputs):
        value.uses.pop(node, None)
    editor.suspect(filter(None, node.inputs))
    node.inputs = list(inputs)
    node.start_reading()
    editor.edits += 1


def reroute(editor: Editor, old: Value, new: Value, readers: Iterable[Node]) -> None:
    """Make these readers of `old` read `new`."""
    longer = max(len(new.name.encode()) - len(old.name.encode()), 0)
    for reader in list(readers):
        for position in old.uses.pop(reader):
            reader.inputs[position] = new
            new.uses.setdefault(reader, []).append(position)
            editor.name_growth += longer
            editor.edits += 1


def share_stored(body: Graph, graph: Graph) -> None:
    """Move the constants of a body to where its copies see them too. An inner graph keeps those that it gives out."""
    _move_stored([v for inner in body.graphs() for v in inner.stored if inner is body or not v.is_output], graph)


def _move_stored(values: Iterable[Value], graph: Graph) -> None:
    for value in list(values):
        del value.graph.stored[value]
        value.graph = graph
        graph.stored[value] = None


def move_before(editor: Editor, node: Node, before: Node) -> None:
    """Move a node out of a body, with the body's constants that it reads."""
    _move_stored({value: None for value in node.reads() if value.graph is node.graph}, before.graph)
    node.unlink()
    node.link_before(before)
    rehome(node, before.graph)
    editor.edits += 1


def drop_results(editor: Editor, node: Node, positions: Collection[int], carried: int) -> None:
    """Remove outputs of a Loop or Scan, of which the first `carried` are its state. Only the body's end reads that."""
    body = node.subgraphs["body"]
    assert isinstance(body.proto, GraphProto)
    leading, skipped = 2 * (node.kind == "Loop"), len(body.sink.inputs) - len(node.outputs)
    inputs = {leading + position for position in positions if position < carried}
    results = {skipped + position for position in positions}
    set_inputs(editor, node, _without(node.inputs, inputs))
    set_inputs(editor, body.sink, _without(body.sink.inputs, results))
    body.inputs = _without(body.inputs, inputs)
    for position in sorted(results, reverse=True):
        del body.proto.output[position]
    for dropped in filter(None, (node.outputs[position] for position in positions)):
        dropped.producer = None
    node.outputs = _without(node.outputs, positions)
    for position, value in enumerate(node.outputs):
        if value:
            value.position = position
    editor.suspect(filter(None, node.outputs))
    old, named = node.operation, tuple(value is not None for value in node.outputs)
    node.operation = node.graph.operations.get(old.domain, old.op_type, old.protos, named)


def _without(items: Sequence[Item], positions: Collection[int]) -> list[Item]:
    return [item for position, item in enumerate(items) if position not in positions]


def copy_nodes(editor: Editor, graph: Graph, before: Node, copies: dict[Value, Value]) -> None:
    """Copy the nodes of a graph, with their subgraphs. `copies` has what stands for its inputs, and gains the rest.

    The copies read the very constants that the originals do: see `share_stored`. They are named briefly and
    have no notes, since names are most of what a node takes in the file. They get their facts from the next sweep.
    """
    for node in graph:
        copy = Node(node.operation, before.graph)
        copy.frozen = node.frozen
        copy.inputs = [value and copies.get(value, value) for value in node.inputs]
        for position, value in enumerate(node.outputs):
            copy.outputs.append(value and Value(_stem(value), copy.graph, copy, position))
        copies.update((value, own) for value, own in zip(node.outputs, copy.outputs) if value and own)
        overload = callee_of(node)[2]
        if node.subgraphs or overload:
            op_type, domain, protos = node.operation.op_type, node.operation.domain, node.operation.protos
            copy.proto = NodeProto(op_type=op_type, domain=domain or None, overload=overload or None, attribute=protos)
            copy.subgraphs = {
                attribute.name: _copy_graph(editor, node.subgraphs[attribute.name], attribute.g, copy, copies)
                for attribute in copy.proto.attribute
                if attribute.type == AttributeProto.GRAPH
            }
            rehome(copy, before.graph)
        editor.insert(copy, before)
        if copy.proto:  # the budget weighs a node by its proto
            copy.proto.input.extend(value.name if value else "" for value in copy.inputs)
            copy.proto.output.extend(value.name if value else "" for value in copy.outputs)


def _copy_graph(editor: Editor, graph: Graph, proto: GraphProto, owner: Node, copies: dict[Value, Value]) -> Graph:
    assert isinstance(graph.proto, GraphProto)
    copy = Graph(proto, graph.operations, owner)
    proto.name = "body"
    declared = {info.name: info for info in graph.proto.input}
    for value in graph.inputs:
        copies[value] = Value(editor.module.fresh_name(_stem(value)), copy)
        copy.inputs.append(copies[value])
        proto.input.add(name=copies[value].name, type=declared[value.name].type)
    copies.update((value, editor.add_constant(copy, value.fact, "constant")) for value in graph.stored)
    copy_nodes(editor, graph, copy.sink, copies)
    copy.sink.inputs = [value and copies.get(value, value) for value in graph.sink.inputs]
    copy.sink.start_reading()
    for info, result in zip(graph.proto.output, copy.sink.inputs):
        proto.output.add(name=result and result.name, type=info.type if info.HasField("type") else None)
    editor.name_growth += proto.ByteSize() + 8
    return copy


def _stem(value: Value) -> str:
    return value.producer.operation.op_type.lower() if value.producer else "input"


def copy_bytes(graph: Graph) -> int:
    """Give an upper bound on the bytes that a copy of the graph's nodes takes in the file."""
    inner = set(graph.graphs())

    def name_bytes(value: Value | None) -> int:
        if value is None:
            return 2
        is_copied = value.graph in inner and not value.tensor
        return 2 + (len(_stem(value)) + _NUMBER if is_copied else len(value.name.encode()))

    total = 0
    for node in graph.walk():
        total += 6 + len("".join(callee_of(node))) + sum(proto.ByteSize() + 2 for proto in node.operation.protos)
        total += sum(map(name_bytes, node.inputs + node.outputs))
        for subgraph in node.subgraphs.values():
            assert isinstance(subgraph.proto, GraphProto)
            total += 16 + sum(info.type.ByteSize() + 4 for info in (*subgraph.proto.input, *subgraph.proto.output))
            total += sum(map(name_bytes, subgraph.inputs + subgraph.sink.inputs))
            total += sum(v.tensor.nbytes + _CONSTANT for v in subgraph.stored if v.tensor and v.is_output)
    return total
