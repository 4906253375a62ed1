"""The sweep's way into If, Loop, Scan and calls of local functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from onnx import FunctionProto, GraphProto

from folding import limits, loops
from folding.errors import NotChanged, OnnxFoldError, Reason, refusal_from
from folding.facts import Fact
from folding.graph.functions import specialised
from folding.graph.ir import Graph, Node, callee_of, input_facts

if TYPE_CHECKING:
    from folding.sweep import Outcome, Sweep

_SPECULATION_DEPTH = 2  # deeper loops are not swept twice to find which shapes stay the same


class Control:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.taken: dict[Node, Graph] = {}  # for each If whose condition is known, the branch that runs
        self.spent = 0  # visits that the graph's own size does not account for
        self._bodies: dict[Hashable, Graph | None] = {}
        self._active: list[Graph] = []
        self._loop_depth = 0

    def reset(self) -> None:
        self.taken.clear()
        self._bodies.clear()
        self.spent = 0

    def outcome(self, node: Node) -> Outcome:
        sweep = self.sweep
        inputs = input_facts(node)
        outer, sweep.impure = sweep.impure, None
        facts: Sequence[Fact]
        if branch := self._decided(node, inputs):
            self.taken[node] = branch
            facts = sweep.graph(branch, [])
            sweep.impure = sweep.impure or outer
            return facts, None
        self.taken.pop(node, None)
        with self._uncertain():
            facts, refusal = self._enter(node, inputs)
        inner = sweep.impure
        sweep.impure = inner or outer
        if inner or node.frozen:
            return [fact.opaque() for fact in facts], node.frozen or inner
        return facts, refusal

    @contextmanager
    def _uncertain(self) -> Iterator[None]:
        before, self.sweep.certain = self.sweep.certain, False
        try:
            yield
        finally:
            self.sweep.certain = before

    def _decided(self, node: Node, inputs: Sequence[Fact | None]) -> Graph | None:
        if not _is_well_formed_if(node) or node.frozen or not self.sweep.policy.decide_branches or not inputs[0]:
            return None
        condition = None if _needs_missing_copy(node) else loops.flag_of(inputs[0])
        return None if condition is None else node.subgraphs["then_branch" if condition else "else_branch"]

    def _enter(self, node: Node, inputs: Sequence[Fact | None]) -> Outcome:
        if _is_well_formed_if(node):
            return self._either(node, inputs[0]), None
        if loop := loops.loop_of(node, inputs):
            return self._loop(node, loop)
        for graph in node.subgraphs.values():
            self.sweep.graph(graph, [Fact() for _ in graph.inputs])
        if not node.subgraphs and (outcome := self._call(node, inputs)):
            return outcome
        detail = f"onnxfold cannot evaluate this {node.operation.op_type}"
        self.sweep.impure = self.sweep.impure or node.operation.fault or NotChanged(Reason.NO_KERNEL, detail)
        return [Fact() for _ in node.outputs], None

    def _numbered(self, key: Hashable, facts: Sequence[Fact]) -> Sequence[Fact]:
        return self.sweep.numbers.setdefault(key, (facts, None))[0]

    def _either(self, node: Node, condition: Fact | None) -> Sequence[Fact]:
        then, otherwise = (self.sweep.graph(node.subgraphs[name], []) for name in ("then_branch", "else_branch"))
        facts = [a if a is b else self._common(a, b) for a, b in zip(then, otherwise)]
        return self._numbered(("If", condition, *then, *otherwise), facts)

    def _common(self, a: Fact, b: Fact) -> Fact:
        """What holds of a value that has either fact."""
        dtype = a.dtype if a.dtype == b.dtype else 0
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return Fact(dtype)
        return Fact(dtype, tuple(x if x == y else self.sweep.facts.algebra.fresh() for x, y in zip(a.shape, b.shape)))

    def _loop(self, node: Node, loop: loops.Loop) -> Outcome:
        sweep = self.sweep
        results, refusal = None, None
        self._loop_depth += 1
        if not node.frozen and all(value.fact.constant for value in node.inputs if value):
            try:
                results = loops.run(loop, self)
            except Exception as error:
                refusal = refusal_from(error)
        # This comes last, as the body must be left with facts that hold in every step.
        key = (node.operation, self._loop_depth, *input_facts(node))
        state = [fact.opaque() if self._loop_depth <= _SPECULATION_DEPTH else Fact(fact.dtype) for fact in loop.state]
        for attempt in range(3):
            given = loop.any_step(state)
            outputs = sweep.graph(loop.body, self._numbered((*key, *((f.dtype, f.shape) for f in given)), given))
            following = loop.state_after(outputs)
            if all(a.shape is None or a.shape == b.shape for a, b in zip(state, following)):
                break
            state = [
                Fact(a.dtype) if attempt else self._widened(a, b, key, i)
                for i, (a, b) in enumerate(zip(state, following))
            ]
        self._loop_depth -= 1
        if results is not None:
            return results, None
        return self._numbered((*key, *outputs), loop.results(state, outputs, sweep.facts.algebra)), refusal

    def _widened(self, before: Fact, after: Fact, key: Hashable, position: int) -> Fact:
        if before.shape is None or after.shape is None or len(before.shape) != len(after.shape):
            return Fact(before.dtype)
        size = self.sweep.facts.algebra.size
        pairs = enumerate(zip(before.shape, after.shape))
        return Fact(
            before.dtype, tuple(a if a == b else size("unknown", key=(key, position, i)) for i, (a, b) in pairs)
        )

    def step(self, body: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        """Sweep a body once more, at the expense of the run's budget."""
        if self.spent > limits.BODY_VISITS:
            raise NotChanged(Reason.TOO_MUCH_WORK, f"loops and calls have used up {limits.BODY_VISITS:,} node visits")
        before = self.sweep.visits - self.spent
        outputs = self.sweep.graph(body, inputs)
        self.spent = self.sweep.visits - before + 1
        return outputs

    def _call(self, node: Node, inputs: Sequence[Fact | None]) -> Outcome | None:
        """The facts that a function's body gives for these arguments."""
        function = self.sweep.indexer.module.functions.get(callee_of(node))
        attributes = node.operation.protos
        if not function or function in self._active or len(self._active) >= limits.CALL_DEPTH:
            return None
        assert isinstance(function.proto, FunctionProto)
        if len(inputs) > len(function.inputs) or len(node.outputs) > len(function.sink.inputs):
            return None
        given = tuple(fact is not None for fact in inputs)
        key = (function, node.operation, given)
        if key not in self._bodies:
            try:
                self._bodies[key] = self.sweep.indexer.function(specialised(function.proto, attributes, given))
            except OnnxFoldError:
                self._bodies[key] = None
        if (body := self._bodies[key]) is None:
            return None
        self._active.append(function)
        try:
            facts = self.step(body, [fact for fact in inputs if fact])
            return facts, None if all(fact.constant for fact in facts) else loops.obstacle(body)
        except NotChanged as refusal:
            self.sweep.impure = refusal_from(refusal)
            return None
        finally:
            self._active.pop()


def _needs_missing_copy(node: Node) -> bool:
    """At opset 13 an If can give one sequence under two names, but Identity cannot yet."""
    for branch in node.subgraphs.values() if node.graph.opset == 13 else ():
        assert isinstance(branch.proto, GraphProto)
        for info, value in zip(branch.proto.output, branch.sink.inputs):
            own = value and value.producer and value.graph is branch and branch.sink.inputs.count(value) == 1
            if not own and info.type.HasField("sequence_type"):
                return True
    return False


def _is_well_formed_if(node: Node) -> bool:
    branches = node.subgraphs.values()
    fits = all(not branch.inputs and len(branch.sink.inputs) == len(node.outputs) for branch in branches)
    return node.kind == "If" and len(node.inputs) == 1 and len(branches) == 2 and fits
