"""Trace every value of the result back to the root causes that keep it from being constant."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial, reduce
from operator import or_
from shlex import quote

from onnx import FunctionProto

from folding.analysis.loops import Scan, loop_of
from folding.errors import NotChanged, Reason
from folding.graph.annotations import InputAxis, axis_name, declared_dims, fixed_size
from folding.graph.ir import Graph, Module, Node, Value, callee_of, input_facts
from folding.ops.traits import figures_of
from folding.shapes.dims import Atom, Expr, Shape
from folding.shapes.facts import Fact
from folding.shapes.registry import SHAPE_RULES
from onnxfold.reporting.causes import (
    Cause,
    axis_cause,
    decider_cause,
    named,
    own_refusal,
    shape_subject,
    variable_cause,
    way_out,
)
from onnxfold.reporting.controls import controls_of, deciding_inputs


class Causes:
    """The causes behind each node and value. A set of causes is an integer, with one bit for each."""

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
        """Yield the first cause of each family in this set, with the set's causes of that family.

        A chain of refusals has thousands of causes in one family.
        """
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

    def of_shapes(self, values: Iterable[Value]) -> int:
        return reduce(or_, (self._of_shape.get(value, 0) for value in values), 0)

    def _graph(self, graph: Graph) -> None:
        for value in (*graph.inputs, *(value for value in graph.stored if value.tensor is None)):
            cause = decider_cause(value) if value in self._deciding else variable_cause(value, graph)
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
        option = way_out(refusal.reason)
        if refusal.reason == Reason.DYNAMIC_AXIS:
            ways = dict.fromkeys(cause.way_out for cause in self.listed(self.of_shapes(node.reads())))
            option = " ".join(ways) if all(ways) else ""
        return self.bit(Cause(refusal.reason, named(node), option, refusal.detail, node))

    def _keeping(self, node: Node, refusal: NotChanged | None) -> int:
        """Give the causes that keep a node on data from being rewritten, inlined or unrolled, if they can be lifted."""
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
        """Give the causes why the shape of a result has a size that no earlier value has, or is not known at all."""
        inherited = reduce(or_, (self._of_shape.get(read, 0) for read in node.reads()), 0)
        positions = figures_of(node.kind).sizing
        arguments = self._controls(node) | self.of_values(v for i, v in enumerate(node.inputs) if i in positions)
        if node.kind == "If":
            results = (result for branch in node.subgraphs.values() for result in branch.sink.inputs if result)
            inherited = reduce(or_, (self._of_shape.get(result, 0) for result in results), 0)
        inferred = node.kind in SHAPE_RULES or node.subgraphs or callee_of(node) in self._module.functions
        if data := arguments & self.run_time:
            if isinstance(node.graph.root.proto, FunctionProto):
                return data
            detail = f"it depends on {next(self.listed(data)).subject}"
            causes = self.bit(Cause(Reason.RUNTIME_INPUT, shape_subject(node), "", detail, node))
            self._uninferred |= causes
        elif inferred and inherited | arguments:
            causes = inherited | arguments
        elif not node.operation.known or causes & self.run_time or not causes:
            causes = self._unknown_shape(node)
        return self._by_annotation(value, causes) if causes & self._uninferred else causes

    def _unknown_shape(self, node: Node) -> int:
        detail = "onnxfold cannot infer it" if node.operation.known else "onnxfold does not know the op"
        cause = self.bit(Cause(Reason.UNKNOWN_SHAPE, shape_subject(node), "", detail, node))
        self._uninferred |= cause
        return cause

    def _by_annotation(self, value: Value, causes: int) -> int:
        """Give the causes that would be left if the value's annotation were believed, where that says enough."""
        dims = declared_dims(value.info) if value.info else None
        names = [axis_name(dim) for dim in dims or () if fixed_size(dim) is None]
        if dims is None or not all(name in self._axes for name in names):
            return causes
        cause = next(self.listed(causes & self._uninferred))
        trusted = self.bit(cause._replace(way_out="--trust-shapes"))
        return reduce(or_, (self.bit(axis_cause(self._axes[name])) for name in names), trusted)

    def _sizes(self, sizes: Shape, behind: Callable[[], int], node: Node | None = None) -> int:
        """Give the causes behind the sizes of axes.

        `behind` gives those of an unknown that is met for the first time.
        """

        def of_unknown(atom: Atom) -> int:
            if node and atom.arguments:  # it follows from fixed sizes, so no other axis is to blame
                return self._unknown_shape(node)
            return self.bit(axis_cause(atom.origin)) if isinstance(atom.origin, InputAxis) else behind()

        return _gathered(sizes, self._of_size, of_unknown)

    def _symbols(self, symbols: Shape, given: int) -> int:
        """Give the causes behind the elements of a small tensor, which may be fewer than those of its sources."""
        reads_data = bool(given & self.run_time)

        def of_unknown(atom: Atom) -> int:
            if isinstance(atom.origin, Fact) and (reads_data or atom not in self._of_size):
                return self._of_fact.get(atom.origin, given)
            return self._of_size.get(atom, given)

        return _gathered(symbols, self._of_symbol[reads_data], of_unknown)

    def path(self, node: Node, cause: Cause) -> list[Node]:
        """List a chain of nodes along which the cause reaches this one, which comes last."""
        bit, chain = self.bit(cause), [node]
        while chain[-1] is not cause.node and chain[-1].kind not in ("Shape", "Size"):
            carrier = next((value for value in chain[-1].reads() if self.of_value.get(value, 0) & bit), None)
            if carrier is None or carrier.producer is None:
                break
            chain.append(carrier.producer)
        return chain[::-1]


def _gathered(dims: Shape, found: dict[Atom, int], of_unknown: Callable[[Atom], int]) -> int:
    """Give the causes behind all that these dims depend on. Each atom is looked into once, and kept in `found`."""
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


def _input_axes(graph: Graph) -> Iterator[InputAxis]:
    for size in (size for value in graph.inputs for size in value.fact.shape or ()):
        if isinstance(size, Expr) and size.atom and isinstance(size.atom.origin, InputAxis):
            yield size.atom.origin
