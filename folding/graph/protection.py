"""Values that look constant but are not, and nodes that no pass may touch, whatever the options say."""

from onnx import FunctionProto, NodeProto, TensorProto

from folding.errors import Kept, NotChanged, Reason
from folding.graph.functions import default_nodes
from folding.graph.ir import Graph, Module, Node, Value
from folding.storage.model import nodes_of


def protect(module: Module) -> None:
    _protect_trained(module)
    opset = module.graph.opset
    for body in module.functions.values():
        _protect_read_by_defaults(body)
        # Constant holds only floats before opset 9, and each op must have one version in the function and the model.
        if body.opset < 9 or opset not in (0, body.opset):
            detail = f"its function imports opset {body.opset or 'none'}, in which a new node might be invalid"
            for node in body.walk():
                node.frozen = node.frozen or NotChanged(Reason.UNSUPPORTED_OPSET, detail)


def _make_variable(value: Value, why: Kept) -> None:
    value.pinned, value.tensor = True, None
    if value.producer:
        value.producer.frozen = why


def _protect_trained(module: Module) -> None:
    """Pin the values that training reads by name, and take the initializers among them for variables."""
    graph, named = module.graph, set[str]()
    for info in module.model.proto.training_info:
        named.update(binding.key for binding in (*info.initialization_binding, *info.update_binding))
        named.update(name for node in nodes_of(info.algorithm.node) for name in node.input)
    for value in (*graph.stored, *(v for node in graph for v in node.outputs if v)) if named else ():
        if value.name in named:
            value.pinned = True
            value.tensor = value.tensor if isinstance(value.proto, NodeProto) else None


def _protect_read_by_defaults(body: Graph) -> None:
    """Pin the values of a function that a graph in an attribute's default reads by name."""
    assert isinstance(body.proto, FunctionProto)
    named = {name for node in default_nodes(body.proto) for name in node.input}
    for graph in body.graphs() if named else ():
        for value in (*graph.inputs, *graph.stored, *(v for node in graph for v in node.outputs if v)):
            value.pinned |= value.name in named


def protect_statistics(node: Node) -> None:
    """Freeze a BatchNormalization in training mode, and take its running statistics for variables.

    onnxruntime writes the new statistics over these inputs.
    """
    if node.operation.attributes.get("training_mode") or len(node.outputs) > 1:
        node.frozen = why = Kept(Reason.RANDOM, "it makes or updates running statistics, which each run overwrites")
        for value in filter(None, node.inputs[3:]):
            _make_variable(value, why)


def protect_shadowed(node: Node) -> None:
    """Freeze a node if an initializer of one subgraph hides an outer value that another subgraph reads.

    In onnxruntime the initializer then does not hide that value, so neither counts as a constant.
    """
    own = [value for graph in node.subgraphs.values() for value in graph.stored if isinstance(value.proto, TensorProto)]
    outer = {v.name: v for v in node.reads() if v not in node.inputs} if own and len(node.subgraphs) > 1 else {}
    for value in own:
        if value.name in outer:
            node.frozen = why = Kept(
                Reason.RUNTIMES_DISAGREE, f'runtimes differ on which "{value.name}" a branch reads'
            )
            _make_variable(value, why)
            _make_variable(outer[value.name], why)
