"""The forward sweep: visit each node once, in order, and give each value a fact. It edits nothing.

It goes into the branches of If, the bodies of Loop and Scan, and the local functions that are called.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from onnx import FunctionProto, GraphProto, SparseTensorProto, TensorProto

from folding import limits
from folding.analysis import loops
from folding.analysis.numbering import Numbering, Results, SweepSettings, random_refusal
from folding.errors import NotChanged, OnnxFoldError, Reason, refusal_from
from folding.graph.annotations import believed, input_fact, sizes_by_name
from folding.graph.functions import specialised, yields_to_runtime
from folding.graph.indexing import Indexer
from folding.graph.ir import Graph, Module, Node, Value, callee_of, input_facts, note_depth
from folding.shapes.dims import Algebra
from folding.shapes.facts import Fact

_SPECULATION_DEPTH = 2  # deeper loops are not swept twice to find which shapes stay the same
_EARLY_STOPS = 4  # passes that stop at their first proof. As a rule that comes near the inputs.
_MOST_PASSES = 12  # real models need two or three whole ones


def until_proved(algebra: Algebra, sweep_once: Callable[[bool], None]) -> None:
    """Sweep again as long as a pass proves something about sizes, so that the facts before the proof gain by it too.

    `sweep_once` is told whether to stop at its first proof, since the rest would have to be worked out again anyway.
    The algebra keeps its proofs for the whole run, so after the first round a single pass is the rule.
    """
    for attempt in range(_MOST_PASSES):
        proved = algebra.proved
        sweep_once(attempt < _EARLY_STOPS)
        if algebra.proved == proved:
            return


def facts_of_inputs(module: Module, settings: SweepSettings, algebra: Algebra) -> list[Fact]:
    declared = {info.name: info for info in module.model.proto.graph.input}
    infos = (declared[value.name] for value in module.graph.inputs)
    return [input_fact(info, algebra, settings.trust_dim_names, settings.same_axes) for info in infos]


class Sweep(Numbering):
    def __init__(self, indexer: Indexer, settings: SweepSettings, tick: Callable[[int], None] | None = None) -> None:
        super().__init__(settings, indexer.module.model.size)
        self.indexer = indexer
        self.taken: dict[Node, Graph] = {}  # for each If whose condition is known, the branch that runs
        self.impure: NotChanged | None = None  # why the nodes visited since it was reset cannot be folded or merged
        self.visits = 0
        self._bodies: dict[Hashable, Graph | None] = {}
        self._active: list[Graph] = []
        self._loop_depth = 0
        self._tick = tick

    def run(self) -> None:
        until_proved(self.facts.algebra, self._once)

    def _once(self, stops_early: bool) -> None:
        module = self.indexer.module
        self.certain = False
        self.numbers.clear()
        self.taken.clear()
        self.approximate.clear()
        self._bodies.clear()
        for body in module.functions.values():
            self.graph(body, [Fact() for _ in body.inputs])
        inputs = facts_of_inputs(module, self.settings, self.facts.algebra)
        declared = {info.name: info for info in module.model.proto.graph.input}
        module.named_sizes = sizes_by_name([declared[value.name] for value in module.graph.inputs], inputs)
        self.certain = True
        self.graph(module.graph, inputs, stops_early)
        self.certain = False

    def graph(self, graph: Graph, inputs: Sequence[Fact], stops_early: bool = False) -> list[Fact]:
        """Sweep a graph whose inputs have these facts, and give those of its outputs."""
        for value in graph.stored:
            value.fact = self.facts.constant(value.tensor) if value.tensor else _variable(value)
            value.depth = 0  # it may have been computed in the round before
        for value, fact in zip(graph.inputs, inputs):
            value.fact, value.depth = fact, 1
        algebra = self.facts.algebra
        proved = algebra.proved
        for node in graph:
            if node.subgraphs or not node.operation.known:
                facts, node.refusal = self._nested(node)
            else:
                facts, node.refusal = self.results(node)
                if not node.operation.pure:
                    self.impure = random_refusal(node.operation)
            node.remark = None
            note_depth(node)
            for output, fact in zip(node.outputs, facts):
                if output:
                    output.fact = self._believed(node, output, fact) if self.settings.trust_shapes else fact
            self.visits += 1
            if stops_early and algebra.proved != proved:
                break
            if self._tick and not self.visits % 256:
                self._tick(self.visits)
        return [value.fact for value in graph.sink.inputs if value]

    def _believed(self, node: Node, value: Value, fact: Fact) -> Fact:
        info = value.info
        if info is None or fact.constant or fact.symbols or any(v and v.fact is fact for v in node.inputs):
            return fact
        dtype, shape = believed(fact, info, self.facts.algebra, self.indexer.module.named_sizes)
        if (dtype, shape) == (fact.dtype, fact.shape):
            return fact
        return self.numbers.setdefault((fact, dtype, shape), ([Fact(dtype, shape)], None))[0][0]

    def _nested(self, node: Node) -> Results:
        """Give the results of a node with subgraphs, of a call, or of an unknown op."""
        inputs = input_facts(node)
        outer, self.impure = self.impure, None
        facts: Sequence[Fact]
        if branch := self._decided(node, inputs):
            self.taken[node] = branch
            facts = self.graph(branch, [])
            self.impure = self.impure or outer
            return facts, None
        self.taken.pop(node, None)
        approximations = self.approximations
        with self._uncertain():
            facts, refusal = self._enter(node, inputs)
        inner = self.impure
        self.impure = inner or outer
        is_approximate = self.approximations > approximations
        if obstacle := node.frozen or inner or (self.left_to_runtime.get(node) if is_approximate else None):
            return [fact.opaque() for fact in facts], obstacle
        if is_approximate:
            self.approximate[node] = None
        return facts, refusal

    @contextmanager
    def _uncertain(self) -> Iterator[None]:
        before, self.certain = self.certain, False
        try:
            yield
        finally:
            self.certain = before

    def _decided(self, node: Node, inputs: Sequence[Fact | None]) -> Graph | None:
        if not _is_well_formed_if(node) or node.frozen or not self.settings.decide_branches or not inputs[0]:
            return None
        condition = None if _needs_missing_copy(node) else loops.flag_of(inputs[0])
        return None if condition is None else node.subgraphs["then_branch" if condition else "else_branch"]

    def _enter(self, node: Node, inputs: Sequence[Fact | None]) -> Results:
        if _is_well_formed_if(node):
            return self._either(node, inputs[0]), None
        if loop := loops.loop_of(node, inputs):
            return self._loop(node, loop)
        for graph in node.subgraphs.values():
            self.graph(graph, [Fact() for _ in graph.inputs])
        if not node.subgraphs and (results := self._call(node, inputs)):
            return results
        detail = f"onnxfold cannot evaluate this {node.operation.op_type}"
        self.impure = self.impure or node.operation.fault or NotChanged(Reason.NO_KERNEL, detail)
        return [Fact() for _ in node.outputs], None

    def _numbered(self, key: Hashable, facts: Sequence[Fact]) -> Sequence[Fact]:
        return self.numbers.setdefault(key, (facts, None))[0]

    def _either(self, node: Node, condition: Fact | None) -> Sequence[Fact]:
        then, otherwise = (self.graph(node.subgraphs[name], []) for name in ("then_branch", "else_branch"))
        facts = [a if a is b else self._common(a, b) for a, b in zip(then, otherwise)]
        return self._numbered(("If", condition, *then, *otherwise), facts)

    def _common(self, a: Fact, b: Fact) -> Fact:
        """Give what holds of a value that has one of these two facts."""
        dtype = a.dtype if a.dtype == b.dtype else 0
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return Fact(dtype)
        return Fact(dtype, tuple(x if x == y else self.facts.algebra.fresh() for x, y in zip(a.shape, b.shape)))

    def _loop(self, node: Node, loop: loops.Loop) -> Results:
        results, refusal = None, None
        self._loop_depth += 1
        if not node.frozen and all(value.fact.constant for value in node.inputs if value):
            try:
                results = loops.run(loop, self.facts, self._step)
            except Exception as error:
                refusal = refusal_from(error)
        # This comes last, as the body must be left with facts that hold in every step.
        key = (node.operation, self._loop_depth, *input_facts(node))
        state = [fact.opaque() if self._loop_depth <= _SPECULATION_DEPTH else Fact(fact.dtype) for fact in loop.state]
        for attempt in range(3):
            given = loop.any_step(state)
            outputs = self.graph(loop.body, self._numbered((*key, *((f.dtype, f.shape) for f in given)), given))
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
        return self._numbered((*key, *outputs), loop.results(state, outputs, self.facts.algebra)), refusal

    def _widened(self, before: Fact, after: Fact, key: Hashable, position: int) -> Fact:
        if before.shape is None or after.shape is None or len(before.shape) != len(after.shape):
            return Fact(before.dtype)
        size = self.facts.algebra.size
        pairs = enumerate(zip(before.shape, after.shape))
        return Fact(
            before.dtype, tuple(a if a == b else size("unknown", key=(key, position, i)) for i, (a, b) in pairs)
        )

    def _step(self, body: Graph, inputs: Sequence[Fact]) -> list[Fact]:
        """Sweep a body once more, at the expense of the run's budget."""
        self.evaluator.budget.spend(limits.VISIT_WORK * (1 + sum(1 for _ in body.walk())))
        return self.graph(body, inputs)

    def _call(self, node: Node, inputs: Sequence[Fact | None]) -> Results | None:
        """Give the facts that a function's body gives for these arguments, or None if it cannot be swept."""
        function = self.indexer.module.functions.get(callee_of(node))
        attributes = node.operation.protos
        if not function or function in self._active or len(self._active) >= limits.CALL_DEPTH:
            return None
        assert isinstance(function.proto, FunctionProto)
        if yields_to_runtime(function.proto):
            return None
        if len(inputs) > len(function.inputs) or len(node.outputs) > len(function.sink.inputs):
            return None
        given = tuple(fact is not None for fact in inputs)
        key = (function, node.operation, given)
        if key not in self._bodies:
            try:
                self._bodies[key] = self.indexer.function(specialised(function.proto, attributes, given))
            except OnnxFoldError:
                self._bodies[key] = None
        if (body := self._bodies[key]) is None:
            return None
        self._active.append(function)
        try:
            facts = self._step(body, [fact for fact in inputs if fact])
            return facts, None if all(fact.constant for fact in facts) else loops.obstacle(body)
        except NotChanged as refusal:
            self.impure = refusal_from(refusal)
            return None
        finally:
            self._active.pop()


def _variable(value: Value) -> Fact:
    """Give the fact of a stored value that is no constant: a sparse one, a trained one, or a default.

    A default then gets the fact of its input.
    """
    proto = value.proto
    if isinstance(proto, SparseTensorProto):
        return Fact(proto.values.data_type, tuple(proto.dims))
    return Fact(proto.data_type, tuple(proto.dims)) if isinstance(proto, TensorProto) else Fact()


def _needs_missing_copy(node: Node) -> bool:
    """Tell whether inlining an If may need an Identity of a sequence, which opset 13 lacks.

    An If can already give one sequence under two names there.
    """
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
