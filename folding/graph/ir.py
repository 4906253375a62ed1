"""Values, nodes and graphs, linked by reference. Names matter only when a model is read and written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from types import MappingProxyType

from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from folding.errors import NotChanged
from folding.graph.annotations import NamedSizes
from folding.ops.operations import Operation, Operations
from folding.shapes.facts import Fact
from folding.storage.model import StoredModel
from folding.storage.tensors import Tensor

FunctionKey = tuple[str, str, str]  # domain, name and overload

_NAME_TRIES = 40
UNSWEPT = Fact()
_SINK = Operation("", "", None, (), ())
_NO_SUBGRAPHS: Mapping[str, Graph] = MappingProxyType({})


class Value:
    __slots__ = ("depth", "fact", "graph", "info", "name", "pinned", "position", "producer", "proto", "tensor", "uses")

    def __init__(self, name: str, graph: Graph, producer: Node | None = None, position: int = 0) -> None:
        self.name = name
        self.graph = graph
        self.producer = producer  # None for an input, and for a value that is stored
        self.position = position  # among the outputs of its producer
        self.uses: dict[Node, list[int]] = {}  # the nodes that read it, in any scope, each with the positions where
        self.fact = UNSWEPT
        self.depth = 0  # the longest chain of nodes that leads to it, as of the last sweep
        self.tensor: Tensor | None = None  # of a stored constant
        self.proto: TensorProto | SparseTensorProto | NodeProto | None = None  # how the input file stored it
        self.info: ValueInfoProto | None = None
        self.pinned = False  # something outside the graph refers to it by name, so it stays and keeps that name

    @property
    def is_output(self) -> bool:
        return self.graph.sink in self.uses


class Node:
    __slots__ = (
        "alive",
        "frozen",
        "graph",
        "inputs",
        "kind",
        "name",
        "next",
        "operation",
        "outputs",
        "previous",
        "proto",
        "refusal",
        "remark",
        "subgraphs",
        "template",
    )

    def __init__(self, operation: Operation, graph: Graph, name: str = "", proto: NodeProto | None = None) -> None:
        self.operation = operation
        self.kind = operation.kind
        self.graph = graph
        self.name = name
        self.proto = proto  # None for a node that a rule made
        self.template: NodeProto | None = None  # for such a node, the one whose notes it inherits
        self.inputs: list[Value | None] = []
        self.outputs: list[Value | None] = []
        self.subgraphs = _NO_SUBGRAPHS
        self.previous = self.next = self
        self.alive = True
        self.frozen: NotChanged | None = None  # why no pass may touch it
        self.refusal: NotChanged | None = None  # why it could not be folded
        self.remark: NotChanged | None = None  # why a rule left it, if a user could act on that

    @property
    def is_sink(self) -> bool:
        return self.operation is _SINK

    def add_output(self, name: str) -> Value:
        value = Value(name, self.graph, self, len(self.outputs))
        self.outputs.append(value)
        return value

    def start_reading(self) -> None:
        """Enter the node among the uses of its inputs."""
        for position, value in enumerate(self.inputs):
            if value:
                value.uses.setdefault(self, []).append(position)

    def inherit(self, original: Node) -> None:
        """Take the name and notes of a node that this one stands for."""
        self.name, self.template = original.name, original.proto or original.template

    def link_before(self, other: Node) -> None:
        self.previous, self.next = other.previous, other
        other.previous.next = other.previous = self  # assigned left to right

    def unlink(self) -> None:
        """Leave the graph's order. `next` is kept, so that a walk which stands here can go on."""
        self.previous.next, self.next.previous = self.next, self.previous

    def reads(self) -> list[Value]:
        """List the node's inputs, and the outer values that its subgraphs read."""
        values = [value for value in self.inputs if value]
        for graph in self.subgraphs.values():
            values += (v for node in (*graph, graph.sink) for v in node.reads() if v.graph is not graph)
        return values


class Graph:
    """The main graph, a subgraph, or the body of a function."""

    def __init__(self, proto: GraphProto | FunctionProto, operations: Operations, owner: Node | None) -> None:
        self.proto = proto
        self.operations = operations
        self.opset = operations.opsets.get("", 0)
        self.owner = owner  # the node whose subgraph it is
        self.root: Graph = owner.graph.root if owner else self
        self.inputs: list[Value] = []
        self.stored: dict[Value, None] = {}  # initializers and dense Constant nodes
        self.sink = Node(_SINK, self)  # reads the graph's outputs, and closes the ring of its nodes

    def __iter__(self) -> Iterator[Node]:
        node = self.sink.next
        while node is not self.sink:
            if node.alive:
                yield node
            node = node.next

    def walk(self) -> Iterator[Node]:
        """Yield the graph's nodes, each followed by those of its subgraphs."""
        node = self.sink.next  # not by way of `__iter__`: every pass walks, and a second generator doubles the cost
        while node is not self.sink:
            if node.alive:
                yield node
                if node.subgraphs:
                    for graph in node.subgraphs.values():
                        yield from graph.walk()
            node = node.next

    def graphs(self) -> Iterator[Graph]:
        """Yield this graph and all graphs inside it."""
        yield self
        for node in self.walk():
            if node.subgraphs:
                yield from node.subgraphs.values()

    def sees(self, value: Value) -> bool:
        """Tell whether a value belongs to this graph or to one around it."""
        graph: Graph | None = self
        while graph and graph is not value.graph:
            graph = graph.owner.graph if graph.owner else None
        return graph is not None


class Module:
    """A whole model."""

    graph: Graph

    def __init__(self, model: StoredModel) -> None:
        self.model = model
        self.functions: dict[FunctionKey, Graph] = {}
        self.names: set[str] = set()  # of values, in any scope, now or before
        self.reordered = False  # whether the file's nodes were out of order
        self.node_counts: dict[str, int] = {}  # as read, by op type, without Constant
        self.named_sizes: NamedSizes = {}  # what the names of the input axes stand for, as of the last sweep
        self.is_kept: Callable[[str], bool] = lambda name: False  # whether an option keeps the nodes of this name
        self._suffix = 0

    def roots(self) -> list[Graph]:
        return [self.graph, *self.functions.values()]

    def nodes(self) -> Iterator[Node]:
        return chain.from_iterable(root.walk() for root in self.roots())

    def fresh_name(self, stem: str) -> str:
        """Give a name that no value has had and, if that can be had, that a later run would not take for a kept one."""
        name, tries = stem, 0
        while not name or name in self.names or (tries < _NAME_TRIES and self.is_kept(name)):
            self._suffix, tries = self._suffix + 1, tries + 1
            name = f"{stem if tries < _NAME_TRIES // 2 else 'value'}_{self._suffix}"
        self.names.add(name)
        return name


def input_facts(node: Node) -> list[Fact | None]:
    return [value.fact if value else None for value in node.inputs]


def note_depth(node: Node) -> None:
    """Work out the depth of a node's results from that of its inputs."""
    depth = 0
    for given in node.inputs:
        if given and given.depth > depth:
            depth = given.depth
    for value in node.outputs:
        if value:
            value.depth = depth + 1


def computed_constants(values: Sequence[Value | None]) -> list[Value]:
    return [value for value in values if value and value.producer and value.fact.constant]


def callee_of(node: Node) -> FunctionKey:
    return node.operation.domain, node.operation.op_type, node.proto.overload if node.proto else ""


def label_of(node: Node) -> str:
    """Give what a message calls a node: its name, or else that of its first output."""
    return node.name or next((value.name for value in node.outputs if value), node.operation.op_type)
