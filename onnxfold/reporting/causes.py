"""Trace every value of the result back to the root causes that keep it from being constant."""

from collections.abc import Iterator
from shlex import quote
from typing import NamedTuple

from onnx import FunctionProto, SparseTensorProto

from folding.errors import NotChanged, Reason
from folding.graph.annotations import InputAxis
from folding.graph.ir import Graph, Module, Node, Value, label_of
from folding.shapes.dims import Atom, Shape, independent_atoms
from folding.shapes.facts import Fact

# The shape of their result depends on the values of their first input too, not just on its shape.
_SIZED_BY_FIRST = ("NonZero", "Unique", "Range", "ConstantOfShape", "NonMaxSuppression", "If", "Loop")
_WAYS_OUT = {
    Reason.OVERRIDABLE_INITIALIZER: "--freeze-initializers",
    Reason.QUANTIZED: "--fold-quantized",
    Reason.GROWTH: "--max-growth SIZE",
    Reason.TOO_LARGE: "--max-growth SIZE",
    Reason.NEEDS_RANK: "--rank R",
    Reason.INEXACT: "a run without --exact",
    Reason.EXCLUDED: "a run that does not exclude it",
}


class Cause(NamedTuple):
    reason: Reason
    subject: str  # a noun phrase: the input, axis or node
    way_out: str = ""  # the option that lifts it, if any does
    detail: str = ""
    node: Node | None = None

    def __str__(self) -> str:
        return f"{self.subject} ({self.detail})" if self.detail else self.subject


def way_out(reason: Reason) -> str:
    return _WAYS_OUT.get(reason, "")


def own_refusal(node: Node) -> NotChanged | None:
    """What would keep a node even if all that it reads were constant."""
    refusal = node.frozen or node.refusal
    if refusal and refusal.reason == Reason.RUNTIME_INPUT and not node.operation.fault:
        refusal = None
    refusal = refusal or node.remark
    if refusal is None and all(value.fact.constant for value in node.reads()):
        if all(value.fact.constant for value in node.outputs if value):
            return NotChanged(Reason.EXCLUDED, "the pass that folds it is in --skip-passes")
        return NotChanged(Reason.NO_KERNEL, f"onnxfold cannot evaluate this {node.operation.op_type}")
    return refusal


class Causes:
    """A set of causes is an integer, with one bit for each."""

    def __init__(self, module: Module) -> None:
        self.all: list[Cause] = []
        self.of_value: dict[Value, int] = {}
        self.of_node: dict[Node, int] = {}
        self.run_time = 0  # the causes that nothing can lift: the values that callers feed
        self._bits: dict[Cause, int] = {}
        self._of_shape: dict[Value, int] = {}
        self._of_origin: dict[Atom | Fact, int] = {}
        self._of_sizes: dict[Shape, int] = {}
        for root in module.roots():
            self._graph(root)

    def listed(self, causes: int) -> Iterator[Cause]:
        while causes:
            lowest = causes & -causes
            yield self.all[lowest.bit_length() - 1]
            causes ^= lowest

    def bit(self, cause: Cause) -> int:
        if cause not in self._bits:
            self._bits[cause] = 1 << len(self.all)
            self.all.append(cause)
            self.run_time |= self._bits[cause] * (cause.reason == Reason.RUNTIME_INPUT)
        return self._bits[cause]

    def _graph(self, graph: Graph) -> None:
        for value in (*graph.inputs, *(value for value in graph.stored if value.tensor is None)):
            self.of_value[value] = self._of_origin[value.fact] = own = self.bit(_variable(value, graph))
            if not graph.owner and value.fact.shape is None and value.fact.dtype:
                subject = f'the shape of "{value.name}", which is not declared'
                own = self.bit(Cause(Reason.DYNAMIC_AXIS, subject, f"--input-shape {value.name}:SHAPE"))
            self._note_shape(value, own)
        for node in graph:
            for subgraph in node.subgraphs.values():
                self._graph(subgraph)
            self._node(node)

    def _node(self, node: Node) -> None:
        reads, refusal = node.reads(), own_refusal(node)
        given = [self.of_value.get(value, 0) for value in reads]
        causes = sizing = 0
        for position, (value, bits) in enumerate(zip(reads, given)):
            causes |= bits
            is_argument = position or node.kind in _SIZED_BY_FIRST or not node.operation.known
            sizing |= self._of_shape.get(value, 0) | (bits if is_argument else 0)
        if node.kind in ("Shape", "Size") and reads:
            causes = self._of_shape.get(reads[0], 0)
        own = 0
        if refusal and not (node.operation.known and causes & self.run_time):
            subject = f'{node.operation.op_type} "{label_of(node)}"'
            own = self.bit(Cause(refusal.reason, subject, way_out(refusal.reason), refusal.detail, node))
        whole = 0
        for value in filter(None, node.outputs):
            self._note_shape(value, (sizing | own) or causes)
            symbols = value.fact.symbols
            self.of_value[value] = bits = (self._sizes(symbols, causes) if symbols else causes) | own
            self._of_origin.setdefault(value.fact, bits)
            whole |= bits
        self.of_node[node] = whole

    def _note_shape(self, value: Value, fallback: int) -> None:
        shape = value.fact.shape
        self._of_shape[value] = fallback if shape is None else self._sizes(shape, fallback)

    def _sizes(self, sizes: Shape, fallback: int) -> int:
        """The causes behind symbolic sizes. An unknown that is met for the first time is put down to the fallback."""
        if sizes not in self._of_sizes:
            causes = 0
            for atom in (atom for size in sizes for atom in independent_atoms(size)):
                if isinstance(atom.origin, InputAxis):
                    causes |= self.bit(_axis(atom.origin))
                else:
                    causes |= self._of_origin.setdefault(
                        atom.origin if isinstance(atom.origin, Fact) else atom, fallback
                    )
            self._of_sizes[sizes] = causes
        return self._of_sizes[sizes]

    def path(self, node: Node, cause: Cause) -> list[Node]:
        """A chain of nodes along which the cause reaches this one, which comes last."""
        bit, chain = self.bit(cause), [node]
        while chain[-1] is not cause.node and not (chain[-1].kind in ("Shape", "Size") and cause.node is None):
            carrier = next((value for value in chain[-1].reads() if self.of_value.get(value, 0) & bit), None)
            if carrier is None or carrier.producer is None:
                break
            chain.append(carrier.producer)
        return chain[::-1]


def _variable(value: Value, graph: Graph) -> Cause:
    if isinstance(value.proto, SparseTensorProto):
        return Cause(Reason.NO_KERNEL, f'the sparse initializer "{value.name}"', detail="it is kept sparse")
    if graph.owner:
        return Cause(Reason.RUNTIME_INPUT, f'"{value.name}", which differs in each step of "{label_of(graph.owner)}"')
    if isinstance(graph.proto, FunctionProto):
        return Cause(Reason.RUNTIME_INPUT, f'the argument "{value.name}" of the function "{graph.proto.name}"')
    if value.proto is None:
        return Cause(Reason.RUNTIME_INPUT, f'the input "{value.name}"')
    if value not in graph.inputs:
        return Cause(Reason.RUNTIME_INPUT, f'the initializer "{value.name}", which training changes')
    subject = f'the initializer "{value.name}", which is also an input that callers may feed'
    return Cause(Reason.OVERRIDABLE_INITIALIZER, subject, way_out(Reason.OVERRIDABLE_INITIALIZER))


def _axis(axis: InputAxis) -> Cause:
    subject = f'axis {axis.axis} of "{axis.input}"'
    if axis.name:
        return Cause(Reason.DYNAMIC_AXIS, f'{subject}, named "{axis.name}"', f"--dim {quote(f'{axis.name}=N')}")
    return Cause(Reason.DYNAMIC_AXIS, subject, f"--input-shape {quote(f'{axis.input}:SHAPE')}")
