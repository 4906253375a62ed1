"""Trace every value of the result back to the root causes that keep it from being constant."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial, reduce
from operator import or_
from shlex import quote
from typing import NamedTuple

from onnx import FunctionProto, SparseTensorProto

from folding.analysis.loops import Scan, loop_of
from folding.errors import NotChanged, Reason, Stopped
from folding.graph.annotations import InputAxis, axis_name, declared_dims, fixed_size
from folding.graph.ir import Graph, Module, Node, Value, callee_of, input_facts, label_of
from folding.shapes.dims import Atom, Expr, Shape
from folding.shapes.facts import Fact
from folding.shapes.registry import SHAPE_RULES
from folding.shapes.sizing import sizing_positions
from onnxfold.reporting.controls import controls_of, deciding_inputs

_TIED = "; its weight is tied to another use, and quantizers pass over a MatMul that reads it through a Transpose"
_WAYS_OUT = {
    Reason.OVERRIDABLE_INITIALIZER: "--freeze-initializers",
    Reason.QUANTIZED: "--fold-quantized",
    Reason.GROWTH: "--max-growth SIZE",
    Reason.TOO_LARGE: "--max-growth SIZE",
    Reason.NEEDS_RANK: "--rank R",
    Reason.INEXACT: "a run without --exact",
    Reason.FUSION_PATTERN: "--skip-passes idioms",
    Reason.UNEVEN_SCALE: "--skip-passes scale_limit",
    Reason.EXCLUDED: "a run that does not exclude it",
}


class Cause(NamedTuple):
    reason: Reason
    subject: str  # a noun phrase: the input, axis or node
    way_out: str = ""  # the option that lifts it, if any does
    detail: str = ""
    node: Node | None = None

    @property
    def family(self) -> Hashable:
        """Refusals of one op for one reason count as one cause, and so do all overridable initializers."""
        if self.node:
            return self.reason, self.node.operation.op_type, self.way_out
        return self.reason if self.reason == Reason.OVERRIDABLE_INITIALIZER else self

    def __str__(self) -> str:
        return f"{self.subject} ({self.detail})" if self.detail else self.subject


def way_out(reason: Reason) -> str:
    return _WAYS_OUT.get(reason, "")


def own_refusal(node: Node) -> NotChanged | None:
    """What would keep a node even if all that it reads were constant."""
    refusal = node.frozen or node.refusal
    if refusal and refusal.reason == Reason.RUNTIME_INPUT and not node.operation.fault:
        refusal = None
    if refusal is None and not isinstance(node.remark, Stopped):
        refusal = node.remark
    if refusal and refusal.reason == Reason.GROWTH and _is_tied(node):
        return NotChanged(Reason.GROWTH, refusal.detail + _TIED)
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
        self.of_node: dict[Node, int] = {}  # what keeps it as it is; for an If or a Loop, not what its nodes read
        self.run_time = 0  # the causes that nothing can lift: the data that callers feed
        self.of_reason: dict[Reason, int] = defaultdict(int)
        self._module = module
        self._deciding = deciding_inputs(module.graph)
        self._axes = {axis.name: axis for axis in _input_axes(module.graph) if axis.name}
        self._bits: dict[Cause, int] = {}
        self._of_shape: dict[Value, int] = {}
        self._of_fact: dict[Fact, int] = {}
        self._of_size: dict[Atom, int] = {}
        self._of_symbol: dict[bool, dict[Atom, int]] = {False: {}, True: {}}  # by whether the node reads data
        self._families: dict[Hashable, int] = defaultdict(int)
        self._uninferred = 0  # the causes that an annotation may lift
        for root in module.roots():
            self._graph(root)

    def listed(self, causes: int) -> Iterator[Cause]:
        while causes:
            lowest = causes & -causes
            yield self.all[lowest.bit_length() - 1]
            causes ^= lowest

    def by_family(self, causes: int) -> Iterator[tuple[Cause, int]]:
        """The first of each family among these causes, and all of that family. A chain of refusals has thousands."""
        while causes:
            first = next(self.listed(causes))
            yield first, causes & self._families[first.family]
            causes &= ~self._families[first.family]

    def bit(self, cause: Cause) -> int:
        if cause not in self._bits:
            self._bits[cause] = 1 << len(self.all)
            self.all.append(cause)
            self._families[cause.family] |= self._bits[cause]
            self.of_reason[cause.reason] |= self._bits[cause]
            if cause.reason == Reason.RUNTIME_INPUT and not (cause.way_out or cause.node):
                self.run_time |= self._bits[cause]
        return self._bits[cause]

    def of_values(self, values: Iterable[Value | None]) -> int:
        return reduce(or_, (self.of_value.get(value, 0) for value in values if value), 0)

    def _graph(self, graph: Graph) -> None:
        for value in (*graph.inputs, *(value for value in graph.stored if value.tensor is None)):
            cause = _decider(value) if value in self._deciding else _variable(value, graph)
            self.of_value[value] = self._of_fact[value.fact] = own = self.bit(cause)
            if not graph.owner and value.fact.shape is None and value.fact.dtype:
                subject = f'the shape of "{value.name}", which is not declared'
                own = self.bit(Cause(Reason.DYNAMIC_AXIS, subject, f"--input-shape {quote(f'{value.name}:SHAPE')}"))
            self._of_shape[value] = (
                own if value.fact.shape is None else self._sizes(value.fact.shape, partial(int, own))
            )
        for node in graph:
            for subgraph in node.subgraphs.values():
                self._graph(subgraph)
            self._node(node)

    def _node(self, node: Node) -> None:
        reads, refusal = node.reads(), own_refusal(node)
        causes = self._of_shape.get(reads[0], 0) if node.kind in ("Shape", "Size") and reads else self.of_values(reads)
        own = self._refusal(node, refusal) if refusal and not (node.operation.known and causes & self.run_time) else 0
        whole = 0
        for value in filter(None, node.outputs):
            shape, symbols = value.fact.shape, value.fact.symbols
            behind = partial(self._behind_shape, node, value, causes | own)
            self._of_shape[value] = behind() if shape is None else self._sizes(shape, behind, node)
            self.of_value[value] = bits = (self._symbols(symbols, causes) if symbols else causes) | own
            self._of_fact.setdefault(value.fact, bits)
            whole |= bits
        self.of_node[node] = (self._keeping(node, refusal) if whole & self.run_time else 0) or whole

    def _refusal(self, node: Node, refusal: NotChanged) -> int:
        return self.bit(Cause(refusal.reason, _named(node), way_out(refusal.reason), refusal.detail, node))

    def _keeping(self, node: Node, refusal: NotChanged | None) -> int:
        """What keeps a node that works on data from being rewritten, inlined or unrolled, if that could be lifted."""
        if node.remark and node.remark.reason != Reason.RUNTIME_INPUT:
            return self._refusal(node, node.remark)
        if not node.subgraphs or node.frozen or (refusal and node.kind != "If"):
            return 0
        causes = self._controls(node)
        return 0 if causes & self.run_time else causes

    def _controls(self, node: Node) -> int:
        loop = loop_of(node, input_facts(node))
        if isinstance(loop, Scan) and (steps := loop.steps()) is not None:
            return self._sizes((steps,), int)
        return self.of_values(controls_of(node))

    def _behind_shape(self, node: Node, value: Value, causes: int) -> int:
        """Why the shape of a result has a size that no earlier value has, or is not known at all."""
        inherited = reduce(or_, (self._of_shape.get(read, 0) for read in node.reads()), 0)
        positions = sizing_positions(node.kind)
        arguments = self._controls(node) | self.of_values(v for i, v in enumerate(node.inputs) if i in positions)
        if node.kind == "If":
            results = (result for branch in node.subgraphs.values() for result in branch.sink.inputs if result)
            inherited = reduce(or_, (self._of_shape.get(result, 0) for result in results), 0)
        inferred = node.kind in SHAPE_RULES or node.subgraphs or callee_of(node) in self._module.functions
        if data := arguments & self.run_time:
            if isinstance(node.graph.root.proto, FunctionProto):
                return data
            detail = f"it depends on {next(self.listed(data)).subject}"
            causes = self.bit(Cause(Reason.RUNTIME_INPUT, _shape_of(node), "", detail, node))
            self._uninferred |= causes
        elif inferred and inherited | arguments:
            causes = inherited | arguments
        elif not node.operation.known or causes & self.run_time or not causes:
            causes = self._unknown_shape(node)
        return self._by_annotation(value, causes) if causes & self._uninferred else causes

    def _unknown_shape(self, node: Node) -> int:
        detail = "onnxfold cannot infer it" if node.operation.known else "onnxfold does not know the op"
        cause = self.bit(Cause(Reason.UNKNOWN_SHAPE, _shape_of(node), "", detail, node))
        self._uninferred |= cause
        return cause

    def _by_annotation(self, value: Value, causes: int) -> int:
        """What would be left to do if the value's annotation were believed, where that says enough."""
        dims = declared_dims(value.info) if value.info else None
        names = [axis_name(dim) for dim in dims or () if fixed_size(dim) is None]
        if dims is None or not all(name in self._axes for name in names):
            return causes
        cause = next(self.listed(causes & self._uninferred))
        trusted = self.bit(cause._replace(way_out="--trust-shapes"))
        return reduce(or_, (self.bit(_axis(self._axes[name])) for name in names), trusted)

    def _sizes(self, sizes: Shape, behind: Callable[[], int], node: Node | None = None) -> int:
        """The causes behind the sizes of axes. Those of an unknown that is met for the first time are asked for."""

        def of_unknown(atom: Atom) -> int:
            if node and atom.arguments:  # it follows from fixed sizes, so no other axis is to blame
                return self._unknown_shape(node)
            return self.bit(_axis(atom.origin)) if isinstance(atom.origin, InputAxis) else behind()

        return _gathered(sizes, self._of_size, of_unknown)

    def _symbols(self, symbols: Shape, given: int) -> int:
        """The causes behind the elements of a small tensor, which may be fewer than those of its sources."""
        reads_data = bool(given & self.run_time)

        def of_unknown(atom: Atom) -> int:
            if isinstance(atom.origin, Fact) and (reads_data or atom not in self._of_size):
                return self._of_fact.get(atom.origin, given)
            return self._of_size.get(atom, given)

        return _gathered(symbols, self._of_symbol[reads_data], of_unknown)

    def path(self, node: Node, cause: Cause) -> list[Node]:
        """A chain of nodes along which the cause reaches this one, which comes last."""
        bit, chain = self.bit(cause), [node]
        while chain[-1] is not cause.node and chain[-1].kind not in ("Shape", "Size"):
            carrier = next((value for value in chain[-1].reads() if self.of_value.get(value, 0) & bit), None)
            if carrier is None or carrier.producer is None:
                break
            chain.append(carrier.producer)
        return chain[::-1]


def _gathered(dims: Shape, found: dict[Atom, int], of_unknown: Callable[[Atom], int]) -> int:
    """The causes behind all that these dims are a function of. Each atom is looked into once, and kept in `found`."""
    atoms = _atoms_of(dims)
    pending = atoms[::-1]
    while pending:
        if (atom := pending.pop()) not in found:
            parts = _atoms_of(atom.arguments)
            if missing := [part for part in parts if part not in found]:
                pending += (atom, *missing[::-1])
            else:  # a size may be open although it follows from fixed ones, as where runtimes count windows differently
                found[atom] = reduce(or_, map(found.__getitem__, parts)) if parts else of_unknown(atom)
    return reduce(or_, map(found.__getitem__, atoms), 0)


def _atoms_of(dims: Shape) -> list[Atom]:
    return [atom for dim in dims if isinstance(dim, Expr) for atom in dim.atoms()]


def _named(node: Node) -> str:
    return f'{node.operation.op_type} "{label_of(node)}"'


def _shape_of(node: Node) -> str:
    return f"the shape of the result of {_named(node)}"


def _is_tied(node: Node) -> bool:
    """Whether it turns a weight that is also read as it is, as an embedding table is, for a MatMul."""
    weight, turned = (node.inputs[0], node.outputs[0]) if node.kind == "Transpose" else (None, None)
    return bool(weight and turned and len(weight.uses) > 1 and any(reader.kind == "MatMul" for reader in turned.uses))


def _decider(value: Value) -> Cause:
    subject = f'the input "{value.name}", which decides an If or the length of a Loop'
    return Cause(Reason.RUNTIME_INPUT, subject, f"--input-value {quote(f'{value.name}=VALUE')}")


def _input_axes(graph: Graph) -> Iterator[InputAxis]:
    for size in (size for value in graph.inputs for size in value.fact.shape or ()):
        if isinstance(size, Expr) and size.atom and isinstance(size.atom.origin, InputAxis):
            yield size.atom.origin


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
