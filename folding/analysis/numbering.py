"""Work out the facts of one node without subgraphs. Equal ops on equal facts are worked out only once."""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from time import perf_counter
from types import MappingProxyType
from typing import NamedTuple

from folding.analysis.half_precision import skipped_cast
from folding.dtypes import FLOAT16, FLOATS, NUMPY
from folding.errors import NotChanged, Reason, refusal_from, require
from folding.graph.annotations import SameAxes
from folding.graph.ir import Node, computed_constants, input_facts
from folding.kernels.checks import KernelSettings
from folding.kernels.evaluation import Constant, Evaluator
from folding.ops.operations import Operation
from folding.ops.traits import MOVING, QUANTIZATION, REDUCTIONS, STRETCHING
from folding.shapes.facts import Fact, FactTable
from folding.shapes.inference import infer
from folding.storage.tensors import Tensor

# Their rules give the very value, so they have no kernel.
_BY_RULE = frozenset({"Shape", "Size", "Identity", "OptionalHasElement", "OptionalGetElement"})
_BY_RULE |= {f"Sequence{name}" for name in ("Construct", "Empty", "Insert", "Erase", "At", "Length")}


# The shapes of their results follow from the shapes of their float inputs, whatever the values.
_BY_SHAPE_ALONE = MOVING | STRETCHING | REDUCTIONS | {"Conv", "Softmax"}

Results = tuple[Sequence[Fact], NotChanged | None]


class SweepSettings(NamedTuple):
    kernels: KernelSettings = KernelSettings()
    folded_quantizers: Container[str] = ()
    decide_branches: bool = True
    trust_shapes: bool = False
    trust_dim_names: bool = False
    same_axes: SameAxes = MappingProxyType({})


class Numbering:
    def __init__(self, settings: SweepSettings, model_bytes: int) -> None:
        self.settings = settings
        self.facts = FactTable()
        self.evaluator = Evaluator(settings.kernels, model_bytes)
        self.numbers: dict[Hashable, Results] = {}  # by operation and input facts
        self._outlines: dict[Hashable, Fact] = {}
        self.certain = False  # whether the node being visited runs whenever the model does
        self.seconds: dict[str, float] = defaultdict(float)  # by op type
        self.approximate: dict[Node, None] = {}  # nodes whose constants a runtime may compute with other last bits
        self.approximations = 0  # how often such a node was visited
        self.left_to_runtime: dict[Node, NotChanged] = {}  # those of them that are not evaluated, since that would show
        self._approximate_keys: set[Hashable] = set()
        self._skipped_casts: dict[Fact, NotChanged | None] = {}

    def evaluate_again(self, node: Node) -> bool:
        """Give a node constant results, if a rewrite has made all its inputs constant. The answer is whether it did."""
        if node.subgraphs or not node.operation.pure or node.frozen or computed_constants(node.outputs):
            return False
        if not all(value is None or value.fact.constant for value in reversed(node.inputs)):
            return False
        facts, node.refusal = self.results(node)
        if not all(fact.constant for fact in facts) or node in self.approximate:  # that waits for the next sweep
            return False
        for value, fact in zip(node.outputs, facts):
            if value:
                value.fact = fact
        return True

    def key(self, node: Node) -> tuple[Operation, *tuple[Fact | None, ...]]:
        """Give the key under which a node's results are remembered. Nodes with equal keys have equal results."""
        operation, inputs = node.operation, input_facts(node)
        if node.kind == "CastLike" and len(inputs) == 2 and inputs[1] and inputs[1].dtype in NUMPY:
            return node.graph.operations.standard("Cast", operation.given() | {"to": inputs[1].dtype}), inputs[0]
        return operation, *inputs

    def results(self, node: Node) -> Results:
        """Give the facts of a known node's outputs, and why it could not be evaluated if that was tried."""
        operation, key = node.operation, self.key(node)
        if node.frozen or not operation.pure:
            facts = infer(key[0], key[1:], self.facts, self.certain)[0]
            return [fact.opaque() for fact in facts], node.frozen or random_refusal(operation)
        results = self.numbers.get(key)
        if results is None:
            start = perf_counter()
            results = self.numbers[key] = self._apply(key[0], key[1:])
            self.seconds[operation.op_type] += perf_counter() - start
        if self._approximate_keys and key in self._approximate_keys:
            if refusal := self.left_to_runtime.get(node):  # equal nodes still get equal facts
                return self.numbers.setdefault(("inexact", key), ([fact.opaque() for fact in results[0]], refusal))
            self.approximate[node] = None
            self.approximations += 1
        if key[0].kind == "Cast" and (refusal := self._skipped_cast(node, results[0][0])):
            return [results[0][0].opaque()], refusal
        return results

    def _skipped_cast(self, node: Node, result: Fact) -> NotChanged | None:
        source = input_facts(node)[0] if result.dtype == FLOAT16 and result.tensor else None
        readers = node.outputs[0].uses if node.outputs[0] else ()
        feeds_node = not readers or any(reader.operation.known for reader in readers)  # a proposed one has none yet
        if not (source and source.tensor and feeds_node):
            return None
        if source not in self._skipped_casts:
            self._skipped_casts[source] = skipped_cast(source.tensor, self.settings.kernels.exact)
        return self._skipped_casts[source]

    def _apply(self, operation: Operation, inputs: Sequence[Fact | None]) -> Results:
        refusal = None
        if operation.kind not in _BY_RULE and not [fact for fact in inputs if fact and not fact.constant]:
            try:
                allowed = operation.kind not in QUANTIZATION or operation.kind in self.settings.folded_quantizers
                require(allowed, Reason.QUANTIZED, "runtimes pick their integer kernels by this node")
                results = self.evaluator.evaluate(operation, [_constant(fact) if fact else None for fact in inputs])
                if any(isinstance(result, Tensor) and result in self.evaluator.approximate for result in results):
                    self._approximate_keys.add((operation, *inputs))
                return [self._fact(result) for result in results], None
            except Exception as error:
                refusal = refusal_from(error)
        facts, fault = self.inferred(operation, inputs)
        if refusal:  # a rule takes for granted that the node is valid, which the kernel may just have denied
            return [fact.opaque() for fact in facts], refusal
        return facts, fault

    def inferred(self, operation: Operation, inputs: Sequence[Fact | None]) -> Results:
        """Infer the facts of an operation's results, and reuse the answer where only the shapes of floats matter.

        Each layer of a model asks the same of other floats.
        """
        if operation.kind not in _BY_SHAPE_ALONE:
            return infer(operation, inputs, self.facts, self.certain)
        algebra = self.facts.algebra
        outlines = [(f.dtype, f.shape) if f and f.dtype in FLOATS and f.rounded is None else f for f in inputs]
        key = (operation, self.certain, algebra.epoch, *outlines)
        if (known := self._outlines.get(key)) is not None:
            return [known.opaque()], None
        atoms = len(algebra.atoms)
        facts, fault = infer(operation, inputs, self.facts, self.certain)
        is_plain = len(facts) == 1 and facts[0].dtype in FLOATS and facts[0].rounded is None and facts[0] not in inputs
        if is_plain and not fault and len(algebra.atoms) == atoms:  # an unknown size belongs to one node alone
            self._outlines[key] = facts[0]
        return facts, fault

    def _fact(self, result: Constant) -> Fact:
        if isinstance(result, list):
            return Fact(items=[self.facts.constant(tensor) for tensor in result])
        return self.facts.constant(result)


def random_refusal(operation: Operation) -> NotChanged:
    return NotChanged(Reason.RANDOM, f"{operation.op_type} gives other values on each run")


def _constant(fact: Fact) -> Constant:
    return fact.tensor or [item.tensor for item in fact.items or () if item.tensor]
