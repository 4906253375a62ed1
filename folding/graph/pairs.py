"""Make two models of one, of which the first hands values to the second, and join such a pair. This edits protos."""

from collections.abc import Collection, Mapping, Sequence

from onnx import GraphProto, ModelProto, ValueInfoProto

from folding.graph.cutting import keep_needed_nodes, names_read
from folding.graph.functions import default_nodes
from folding.graph.interface import remove_inputs, retain, value_names
from folding.storage.model import StoredModel, nodes_of, subgraphs_in


def first_half(model: ModelProto, inputs: Collection[str], passed: Sequence[ValueInfoProto]) -> None:
    """Keep only these inputs, and what it takes to compute the passed values from them."""
    graph = model.graph
    del graph.output[:]
    graph.output.extend(passed)
    keep_needed_nodes(graph)
    remove_inputs(graph, {info.name for info in graph.input if info.name not in inputs})
    _drop_leftovers(model, passed)


def second_half(
    model: ModelProto, inputs: Collection[str], passed: Sequence[ValueInfoProto], gone: Collection[str]
) -> None:
    """Take the passed values in the place of these inputs, and remove the nodes whose results are `gone`."""
    graph = model.graph
    retain(graph.node, lambda node: not any(name in gone for name in node.output))
    remove_inputs(graph, inputs)
    graph.input.extend(passed)
    _drop_leftovers(model, passed)


def _drop_leftovers(model: ModelProto, passed: Sequence[ValueInfoProto]) -> None:
    """Remove the weights, functions and annotations that only the other half needs."""
    graph = model.graph
    used = names_read(graph).union((info.name for info in graph.input), *(node.output for node in graph.node))
    retain(graph.quantization_annotation, lambda note: note.tensor_name in used)
    used.update(entry.value for note in graph.quantization_annotation for entry in note.quant_parameter_tensor_names)
    retain(graph.initializer, lambda tensor: tensor.name in used)
    retain(graph.sparse_initializer, lambda tensor: tensor.values.name in used)
    inner = value_names(graph) - {info.name for info in passed}
    retain(graph.value_info, lambda info: info.name in inner)
    uncalled = {(function.domain, function.name, function.overload): function for function in model.functions}
    nodes = list(nodes_of(graph.node)) if uncalled else []
    for node in nodes:
        if function := uncalled.pop((node.domain, node.op_type, node.overload), None):
            nodes += (*nodes_of(function.node), *default_nodes(function))
    retain(model.functions, lambda function: (function.domain, function.name, function.overload) not in uncalled)


def rename_values(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Give values other names wherever they appear, except in the lists of the graph's own inputs and outputs."""
    for node in nodes_of(graph.node):
        for field in (node.input, node.output):
            if not names.keys().isdisjoint(field):
                field[:] = [names.get(name, name) for name in field]
    for each in (graph, *subgraphs_in(graph)):
        interface = () if each is graph else (*each.input, *each.output)
        for info in (*each.value_info, *interface):
            info.name = names.get(info.name, info.name)
        for tensor in (*each.initializer, *(sparse.values for sparse in each.sparse_initializer)):
            tensor.name = names.get(tensor.name, tensor.name)


def as_one(models: Sequence[StoredModel], like: GraphProto) -> ModelProto:
    """Describe one model, or a pair, as a whole. The inputs of a pair are in the order that they have in `like`."""
    if len(models) == 1:
        return models[0].proto
    first, model = models[0].proto.graph, models[1].copied().proto
    graph, places = model.graph, {info.name: place for place, info in enumerate(like.input)}
    remove_inputs(graph, {info.name for info in first.output})
    inputs = sorted([*first.input, *graph.input], key=lambda info: places.get(info.name, len(places)))
    nodes = [*first.node, *graph.node]
    del graph.input[:], graph.node[:]
    graph.MergeFrom(GraphProto(input=inputs, node=nodes, initializer=first.initializer))
    return model
