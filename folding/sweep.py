"""The forward sweep: visit each node once, in order, and give each value a fact. It edits nothing."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import NamedTuple

from onnx import GraphProto, SparseTensorProto, TensorProto

from folding import control
from folding.dtypes import FLOAT16, NUMPY
from folding.errors import NotChanged, Reason, refusal_from, require
from folding.evaluation import Constant, Evaluator
from folding.facts import Fact, FactTable
from folding.graph.annotations import believed, input_fact
from folding.graph.indexing import Indexer
from folding.graph.ir import UNSWEPT, Graph, Node, Value, input_facts
from folding.kernels.checks import Terms
from folding.operations import Operation
from folding.shapes.dims import independent_atoms
from folding.shapes.inference import infer

QUANTIZERS = frozenset({"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})

# Their rules give the very value, so they have no kernel.
_BY_RULE = frozenset({"Shape", "Size", "Identity", "OptionalHasElement", "OptionalGetElement"})
_BY_RULE |= {f"Sequence{name}" for name in ("Construct", "Empty", "Insert", "Erase", "At", "Length")}

Outcome = tuple[Sequence[Fact], NotChanged | None]


class Policy(NamedTuple):
    terms: Terms = Terms()
    fold_quantized: bool = False
    decide_branches: bool = True
    trust_shapes: bool = False
    distinct_dims: bool = False


class Sweep:
    def __init__(self, indexer: Indexer, policy: Policy, tick: Callable[[int], None] | None = None) -> None:
        self.indexer = indexer
        self.policy = policy
        self.facts = FactTable()
        self.evaluator = Evaluator(policy.terms)
        self.control = control.Control(self)
        self.numbers: dict[Hashable, Outcome] = {}  # by operation and input facts
        self.certain = False  # whether the node being visited runs whenever the model does
        self.impure: NotChanged | None = None  # why the nodes visited since it was reset cannot be folded or merged
        self.visits = 0
        self.seconds: dict[str, float] = defaultdict(float)  # by op type
        self._tick = tick

    def run(self) -> None:
        module = self.indexer.module
        self.numbers.clear()
        self.control.reset()
        for body in module.functions.values():
            self.graph(body, [Fact() for _ in body.inputs])
        proto = module.graph.proto
        assert isinstance(proto, GraphProto)
        declared = {info.name: info for info in proto.input}
        algebra, distinct = self.facts.algebra, self.policy.distinct_dims
        self.certain = True
        self.graph(module.graph, [input_fact(declared[v.name], algebra, distinct) for v in module.graph.inputs])
        self.certain = False

    def graph(self, graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        """Sweep a graph whose inputs have these facts, and give those of its outputs."""
        for value in graph.stored:
            value.fact = self.facts.constant(value.tensor) if value.tensor else _variable(value)
        for value, fact in zip(graph.inputs, inputs):
            value.fact = fact
        for node in graph:
            facts, node.refusal = self.outcome(node)
            for output, fact in zip(node.outputs, facts):
                if output:
                    output.fact = self._believed(node, output, fact) if self.policy.trust_shapes else fact
            self.visits += 1
            if self._tick and not self.visits % 256:
                self._tick(self.visits)
        return [value.fact for value in graph.sink.inputs if value]

    def revisit(self, node: Node) -> bool:
        """Look at a node that a rule made or rewired. New values get facts; the others keep theirs.

        The answer is whether it now repeats another node or is known better, which only a new sweep would spread.
        """
        if node.subgraphs or not node.kind:
            return True
        key, atoms = self.key(node), len(self.facts.algebra.atoms)
        repeats = key in self.numbers
        facts, node.refusal = self.outcome(node)
        news = any(fact.constant for fact in facts)
        for value, fact in zip(node.outputs, facts):
            if value and value.fact is UNSWEPT:
                value.fact = fact
                news |= repeats or fact in key
            elif value and value.fact is not fact:
                news |= repeats or fact in key or _says_more(fact, value.fact, atoms)
        if key in self.numbers:
            self.numbers[key] = (
                [value.fact if value else fact for value, fact in zip(node.outputs, facts)],
                node.refusal,
            )
        return news

    def key(self, node: Node) -> tuple[Operation, *tuple[Fact | None, ...]]:
        """What numbers a node's results."""
        operation, inputs = node.operation, input_facts(node)
        if node.kind == "CastLike" and len(inputs) == 2 and inputs[1] and inputs[1].dtype in NUMPY:
            return node.graph.operations.standard("Cast", operation.given() | {"to": inputs[1].dtype}), inputs[0]
        return operation, *inputs

    def outcome(self, node: Node) -> Outcome:
        """The facts of a node's outputs, and why it could not be evaluated if that was tried."""
        operation = node.operation
        if node.subgraphs or not operation.kind:
            return self.control.outcome(node)
        key = self.key(node)
        if node.frozen or not operation.pure:
            if not operation.pure:
                self.impure = NotChanged(Reason.RANDOM, f"{operation.op_type} gives other values on each run")
            facts = infer(key[0], key[1:], self.facts, self.certain)[0]
            return [fact.opaque() for fact in facts], node.frozen or self.impure
        outcome = self.numbers.get(key)
        if outcome is None:
            start = perf_counter()
            outcome = self.numbers[key] = self._apply(key[0], key[1:])
            self.seconds[operation.op_type] += perf_counter() - start
        if self.policy.terms.exact and key[0].kind == "Cast" and _skips_rounding(node, outcome[0][0]):
            detail = "runtimes that widen float16 skip this rounding before the next node"
            return [outcome[0][0].opaque()], NotChanged(Reason.INEXACT, detail)
        return outcome

    def _apply(self, operation: Operation, inputs: Sequence[Fact | None]) -> Outcome:
        refusal = None
        if operation.kind not in _BY_RULE and all(fact is None or fact.constant for fact in inputs):
            try:
                allowed = self.policy.fold_quantized or operation.kind not in QUANTIZERS
                require(allowed, Reason.QUANTIZED, "runtimes pick their integer kernels by this node")
                results = self.evaluator.evaluate(operation, [_constant(fact) if fact else None for fact in inputs])
                return [self._fact(result) for result in results], None
            except Exception as error:
                refusal = refusal_from(error)
        facts, fault = infer(operation, inputs, self.facts, self.certain)
        if refusal:  # a rule takes for granted that the node is valid, which the kernel may just have denied
            return [fact.opaque() for fact in facts], refusal
        return facts, fault

    def _fact(self, result: Constant) -> Fact:
        if isinstance(result, list):
            return Fact(items=[self.facts.constant(tensor) for tensor in result])
        return self.facts.constant(result)

    def _believed(self, node: Node, value: Value, fact: Fact) -> Fact:
        info = value.info
        if info is None or fact.constant or fact.symbols or any(v and v.fact is fact for v in node.inputs):
            return fact
        dtype, shape = believed(fact, info, self.facts.algebra, self.policy.distinct_dims)
        if (dtype, shape) == (fact.dtype, fact.shape):
            return fact
        return self.numbers.setdefault((fact, dtype, shape), ([Fact(dtype, shape)], None))[0][0]


def _says_more(new: Fact, old: Fact, atoms: int) -> bool:
    """Whether a second inference found what the first did not. An unknown that it has just made up is no find."""
    if new.symbols or (new.dtype and not old.dtype):
        return True
    if new.shape is None or old.shape is None:
        return new.shape is not None
    return any(
        a != b and all(atom.number < atoms for atom in independent_atoms(a)) for a, b in zip(new.shape, old.shape)
    )


def _constant(fact: Fact) -> Constant:
    return fact.tensor or [item.tensor for item in fact.items or () if item.tensor]


def _variable(value: Value) -> Fact:
    """A stored value that is no constant: sparse, trained, or a default whose input then gives the fact."""
    proto = value.proto
    if isinstance(proto, SparseTensorProto):
        return Fact(proto.values.data_type, tuple(proto.dims))
    return Fact(proto.data_type, tuple(proto.dims)) if isinstance(proto, TensorProto) else Fact()


def _skips_rounding(node: Node, result: Fact) -> bool:
    """Whether a Cast rounds a constant to float16 for a node that may get the unrounded value instead."""
    source = input_facts(node)[0] if node.inputs else None
    if result.dtype != FLOAT16 or not (result.tensor and source and source.tensor and node.outputs[0]):
        return False
    feeds_node = any(reader.kind for reader in node.outputs[0].uses)
    before, after = source.tensor.array(), result.tensor.array()
    return feeds_node and before.dtype != object and bool(((before != after) & (after == after)).any())
