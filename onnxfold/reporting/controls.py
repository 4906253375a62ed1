"""Find the small inputs of a model that decide an If or the length of a Loop."""

from folding.analysis.loops import While, loop_of
from folding.analysis.trips import deciding_part
from folding.dtypes import BOOL, FLOATS, INTEGERS
from folding.graph.ir import Graph, Node, Value, input_facts
from folding.shapes.facts import static_size

_FEW = 8  # integers or flags that a user could type


def controls_of(node: Node) -> list[Value]:
    """List the values which, if they were constant, would let an If or a Loop give way to the nodes in it."""
    if node.kind == "If":
        return [value for value in node.inputs if value]
    loop = loop_of(node, input_facts(node)) if node.kind == "Loop" else None
    if not isinstance(loop, While):
        return []
    given = [value for value in node.inputs[:2] if value]
    return given if loop.never_breaks() else given + deciding_part(loop)[1]


def deciding_inputs(graph: Graph) -> set[Value]:
    """Find the small inputs that, with constants and shapes, are all that some If or Loop goes by."""
    controlled = [controls for node in graph.walk() if node.subgraphs and (controls := controls_of(node))]
    if not controlled:
        return set()
    data = {value for value in graph.inputs if not _is_small(value) and value.proto is None}
    data.update(value for inner in graph.graphs() if inner.owner for value in inner.inputs)
    _spread(graph, data)
    seen, pending = set[Value](), [value for controls in controlled if data.isdisjoint(controls) for value in controls]
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += value.producer.reads() if value.producer and not _reads_only_shape(value.producer) else ()
    return {value for value in graph.inputs if value in seen and value.proto is None}


def _spread(graph: Graph, data: set[Value]) -> None:
    for node in graph:
        if not _reads_only_shape(node) and not data.isdisjoint(node.reads()):
            data.update(filter(None, node.outputs))
        for subgraph in node.subgraphs.values():
            _spread(subgraph, data)


def _reads_only_shape(node: Node) -> bool:
    return node.kind in ("Shape", "Size")


def _is_small(value: Value) -> bool:
    dtype, size = value.fact.dtype, static_size(value.fact.shape)
    return size is not None and size <= (_FEW if dtype in INTEGERS or dtype == BOOL else 1 if dtype in FLOATS else -1)
