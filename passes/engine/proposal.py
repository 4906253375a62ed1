"""A replacement that is built beside the graph. Nothing in the graph knows of it until the driver applies it."""

from collections.abc import Callable, Collection, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

from folding.analysis.arguments import axis_of, constant_of, operand, shape_of
from folding.analysis.modelled import HARMLESS, is_open
from folding.dtypes import INT64, NUMPY, STRING
from folding.errors import Declined, NotChanged, Reason, require
from folding.graph.editing import can_copy, can_rename
from folding.graph.ir import Node, Value, note_depth
from folding.kernels.registry import OWN_DOMAINS
from folding.ops.operations import Operation
from folding.ops.traits import figures_of, runtime_takes
from folding.shapes.facts import Fact
from folding.storage.tensors import Tensor
from passes.engine.price import Policy, Quote
from passes.engine.verifying import require_allowed, require_consistent
from passes.run import Run

_HARMLESS_IF_NEW = (*HARMLESS, Reason.QUANTIZED, Reason.TOO_MUCH_WORK, Reason.NO_KERNEL)
_CAST_TO_ITSELF = NUMPY.keys() - {STRING}
_MOST_SOURCES = 16  # in a row; a rule on each node of a longer chain would take quadratic time
_SMALL = 1024  # bytes; a constant result this small is always stored


class Proposal:
    """New nodes and constants, and the values of the graph that they would replace."""

    def __init__(
        self, run: Run, root: Node, policy: Policy = Policy.CHEAPER, visited: set[Value] | None = None
    ) -> None:
        self.run = run
        self.root = root
        self.graph = root.graph
        self.opset = root.graph.opset  # in which new nodes are spelled
        self.nodes: dict[Node, None] = {}  # the new ones, in order
        self.constants: dict[Fact, Value] = {}  # the constants that the new nodes may read
        self.replacements: dict[Value, Value] = {}  # for a value of the graph, the one that replaces it
        self.conditions: list[Callable[[Quote], None]] = []  # costly or remarking checks, run only if it pays
        self.on_success: list[Callable[[], None]] = []  # work that is worth doing only once it is accepted
        self.credits: dict[Node, str] = {}  # for a node that it removes on behalf of another rule, that rule's name
        self.policy = policy
        self.made_constant: Collection[Node] = ()  # the nodes whose work it leaves to folding
        self.if_slower = ""  # what to tell users if it would be slower; most proposals are dropped without a word
        self.refusal: NotChanged | None = None  # why `commit` did not apply it
        self.rounds_anew = False  # whether it may change the last bits of what it replaces
        self._visited = set() if visited is None else visited  # what its rule has visited in this round
        self._results: dict[Fact, Value] = {}
        self._named: set[Value] = set()  # values that take the name of one that they replace
        self._lowering: list[str] = []  # the avoided ops that are being spelled out, each within the one before

    def source(self, value: Value, *kinds: str) -> Node | None:
        """Give the producer of a value, if it is of one of these kinds and may be rewritten with the root.

        A producer in an outer scope does not count: its work must not move into a loop.
        """
        node = value.producer
        return node if node and node.kind in kinds and node.graph is self.graph and is_open(node) else None

    def sole_source(self, value: Value, *kinds: str) -> Node | None:
        """Give the producer as `source` does, but only if the value has one reader and is not pinned.

        Such a producer goes once that reader no longer needs it.
        """
        return self.source(value, *kinds) if len(value.uses) == 1 and not value.pinned else None

    def sole_sources(self, value: Value, *kinds: str) -> tuple[Value, list[Node]]:
        """Follow a value back through the first inputs of a few sole sources. Give its origin, and them in order."""
        nodes: list[Node] = []
        while len(nodes) < _MOST_SOURCES and (node := self.sole_source(value, *kinds)):
            nodes.append(node)
            value = operand(node)
        return value, nodes[::-1]

    def sole_reader(self, value: Value, *kinds: str) -> Node | None:
        """Give the one reader of a value, if it is of one of these kinds and may be rewritten with the root."""
        node = next(iter(value.uses)) if len(value.uses) == 1 and not value.pinned else None
        return node if node and node.kind in kinds and node.graph is self.graph and is_open(node) else None

    def visit(self, value: Value) -> bool:
        """Mark the value as visited by this rule in this round, and return False if it already was.

        This keeps wide fan-outs linear: otherwise each of a thousand readers would look at all the others.
        """
        is_first = value not in self._visited
        self._visited.add(value)
        return is_first

    def visit_readers(self, value: Value, *kinds: str) -> list[Node]:
        """Visit the value, and list its readers of these kinds that may be rewritten with the root.

        This is for a rule that takes all readers at once. On a second visit the list is empty.
        """
        if not self.visit(value):
            return []
        return [node for node in value.uses if node.kind in kinds and node.graph is self.graph and is_open(node)]

    @contextmanager
    def at(self, opset: int) -> Iterator[None]:
        """Spell new nodes as in this opset for a while. Each is converted to the graph's opset when it is emitted."""
        before, self.opset = self.opset, opset
        try:
            yield
        finally:
            self.opset = before

    def emit(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Emit a standard op and give its result, with its fact. That is a constant if one can replace the node."""
        return self.emit_all(op_type, inputs, 1, **attributes)[0]

    def emit_all(self, op_type: str, inputs: Sequence[Value | None], count: int, **attributes: Any) -> list[Value]:
        """Emit a standard op with `count` results. Refuse a dtype that runtimes lack for it."""
        data = inputs[1 if op_type == "Where" else 0] if inputs else None
        if data and not runtime_takes(op_type, self.opset, data.fact.dtype):
            is_proven = op_type == self.root.kind and any(
                v and v.fact.dtype == data.fact.dtype for v in self.root.inputs
            )
            is_last_resort = self.root.operation.domain in OWN_DOMAINS  # no runtime knows the root either
            require(is_proven or is_last_resort, Reason.DTYPE_MISMATCH, "runtimes lack {} for this dtype", op_type)
        return self.add(self.graph.operations.at(self.opset).standard(op_type, attributes, count), inputs)

    def emit_with_lists(self, op_type: str, data: Value, **lists: Sequence[int]) -> Value:
        """Emit an op whose integer lists, such as `axes`, are attributes in old opsets and inputs in new ones."""
        inputs, attributes = self.lists(op_type, **lists)
        return self.emit(op_type, data, *inputs, **attributes)

    def lists(self, op_type: str, **lists: Sequence[int]) -> tuple[list[Value], dict[str, Any]]:
        """Give an op's integer lists as a pair of inputs and attributes. The opset decides which holds them."""
        if self.opset >= figures_of(op_type).lists_from:
            return [self.integers(values) for values in lists.values()], {}
        return [], {name: list(values) for name, values in lists.items()}

    def copy(self, node: Node, *inputs: Value | None, **changes: Any) -> Value:
        """Emit a node's op on other inputs of the same dtypes, with `changes` to its attributes.

        Give its first result.
        """
        return self.copy_all(node, inputs, **changes)[0]

    def copy_all(self, node: Node, inputs: Sequence[Value | None], **changes: Any) -> list[Value]:
        operations = self.graph.operations.at(self.opset)
        operation = operations.changed(node.operation, changes) if changes else node.operation
        return self.add(operation, inputs, node)

    def forget(self, value: Value) -> None:
        """Let the next node that computes this value be emitted, where it would give way to the earlier one."""
        self._results.pop(value.fact, None)

    def inheriting(self, original: Node, value: Value) -> Value:
        """Make the new node that produces a value take the name and notes of `original`, and give the value.

        Otherwise it would take those of the node that it replaces.
        """
        if value.producer in self.nodes:
            value.producer.inherit(original)
        return value

    def constant(self, tensor: Tensor, stem: str = "constant") -> Value:
        return self._constant(self.run.sweep.facts.constant(tensor), stem)

    def integers(self, values: Sequence[int] | int) -> Value:
        shape, elements = (
            ((len(values),), tuple(map(int, values))) if isinstance(values, Sized) else ((), (int(values),))
        )
        return self._constant(self.run.sweep.facts.symbolic(INT64, shape, elements), "ints")

    def replace(self, old: Value, new: Value) -> None:
        """Propose to replace a value of the root's graph by the equal value `new`, which must not depend on it."""
        new = new if new.producer in self.nodes else self.replacements.get(new, new)
        if new is old:
            return
        require_consistent(old, new)
        is_new = new.producer in self.nodes
        keeps_name = is_new or old.pinned or old.is_output
        if keeps_name and not self.is_constant(new):
            if (old.pinned and not is_new) or new in self._named or not can_rename(new, old):
                new = self._copied(new) if old.pinned or old.is_output else new
            self._named.add(new)
        self.replacements[old] = new

    def finish(self) -> None:
        """Drop the new nodes that no replacement needs, and give each new value the name and fact of the old one."""
        needed, kept = set(self.replacements.values()), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(filter(None, node.inputs))
        self.nodes = dict.fromkeys(reversed(kept))
        for fact, value in self.constants.items():
            if value in needed and (holder := self.run.pool.holder(fact, self.graph)):
                value.name = holder.name
        for old, new in self.replacements.items():
            if new.producer in self.nodes:
                if not new.fact.constant:
                    new.fact = old.fact  # so that a node has one price, whether it comes or goes
                if old.producer and not new.producer.template and len(old.producer.outputs) == 1:
                    new.producer.inherit(old.producer)
                new.name = old.name

    def is_constant(self, value: Value) -> bool:
        """Tell whether a value is one of the proposal's constants."""
        return self.constants.get(value.fact) is value

    def _copied(self, value: Value) -> Value:
        """Emit a copy of a value that can take another name: an Identity, or a Cast if Identity is avoided."""
        require(can_copy(value, self.graph), Reason.DTYPE_MISMATCH, "no Identity can copy it")
        node = Node(self.graph.operations.standard("Identity", {}), self.graph)
        if self.run.avoids(node):
            casts = value.fact.dtype in _CAST_TO_ITSELF and "Cast" not in self.run.options.avoid_ops
            require(casts, Reason.NO_LOWERING, "an output needs a node to give it its name, and no Cast can")
            node = Node(self.graph.operations.standard("Cast", {"to": value.fact.dtype}), self.graph)
        node.inputs = [value]
        self.nodes[node] = None
        copy = node.add_output("identity")
        copy.fact, copy.depth = value.fact, value.depth + 1
        return copy

    def _constant(self, fact: Fact, stem: str) -> Value:
        if fact not in self.constants:
            value = self.constants[fact] = Value(stem, self.graph)
            value.fact, value.tensor = fact, fact.tensor
        return self.constants[fact]

    def add(self, operation: Operation, inputs: Sequence[Value | None], original: Node | None = None) -> list[Value]:
        """Check a new node, infer its facts and give its results.

        A node that folds gives constants, and one of an avoided op is lowered. A result that equals an input or an
        earlier result is given as that value.
        """
        if operation.fault:
            raise operation.fault.with_traceback(None)
        node = Node(operation, self.graph)
        node.inputs = list(inputs)
        if original:
            node.inherit(original)
        outputs = [node.add_output(operation.op_type.lower()) for _ in operation.outputs]
        node.outputs = [value if is_named else None for value, is_named in zip(outputs, operation.outputs)]
        if node.kind == "Gather" and (data := operand(node)).fact.dtype == STRING:
            is_single = set(shape_of(data)[axis_of(node) + 1 :]) <= {1}
            require(is_single, Reason.RUNTIMES_DISAGREE, "onnxruntime gathers only the first string of each block")
        require_allowed(node, original)
        facts, node.refusal = self.run.sweep.results(node)
        self.rounds_anew |= node in self.run.sweep.approximate
        inherited = original.refusal.reason if original and original.refusal else None
        if node.refusal and node.refusal.reason not in (*_HARMLESS_IF_NEW, inherited):
            raise node.refusal.with_traceback(None)
        note_depth(node)
        for value, fact in zip(outputs, facts):
            value.fact = fact
        if self._folds(node):
            stem = next((value.name for value in inputs if value and value.fact.tensor), "constant")
            return [self._constant(fact, stem) for fact in facts]
        given = {value.fact: value for value in inputs if value}
        is_foreign = not operation.domain and operation.opset != self.graph.opset
        if is_foreign or self.run.avoids(node):
            if all(value.fact in given for value in outputs):
                return [given[value.fact] for value in outputs]
            return self._converted(node) if is_foreign else self._without_avoided(node)
        self.nodes[node] = None
        return [given.get(value.fact) or self._results.setdefault(value.fact, value) for value in outputs]

    def _converted(self, node: Node) -> list[Value]:
        """Emit a node of another opset. Its results keep the facts of that form, which often tell more."""
        assert self.run.convert
        values = self.run.convert(node, self)
        for own, value in zip(node.outputs, values):
            if own and value.producer in self.nodes and not (value.fact.constant or value.fact.symbols):
                value.fact = own.fact
        return values

    def _without_avoided(self, node: Node) -> list[Value]:
        detail = f"rewriting it needs {node.operation.op_type}, which is in --avoid-ops too"
        require(node.kind in self.run.lowerings and node.kind not in self._lowering, Reason.NO_LOWERING, "{}", detail)
        try:
            return self.lowered(node)
        except Declined as refusal:  # a remark is up to the rule that asked
            raise NotChanged(refusal.reason, f"{detail} and could not be replaced: {refusal.detail}") from None

    def lowered(self, node: Node) -> list[Value]:
        """Emit the lowering of a node in its place, and give the results. Refuse one that leads back here."""
        require(node.kind not in self._lowering, Reason.NO_LOWERING, "its lowering needs {} again", node.kind)
        lowering = self.run.lowerings[node.kind]
        self._lowering.append(node.kind)
        try:
            with self.at(self.opset if node.operation.domain else node.operation.opset):
                values = lowering(node, self)
        finally:
            self._lowering.pop()
        assert isinstance(values, list)
        return values[: len(node.outputs)]

    def _folds(self, node: Node) -> bool:
        """Tell whether to store a new node's results as constants at once.

        They must be small, or no larger than the constants that go with the node, unless its op is avoided. Others are
        left to the size rule.
        """
        tensors = [constant_of(value) for value in node.outputs]
        if not all(tensors) or "fold" in self.run.skipped or not self.run.options.allows(node.operation.op_type):
            return False
        if self.run.avoids(node):
            return True
        own = sum(value.tensor.nbytes for value in node.inputs if value and value.tensor and len(value.uses) <= 1)
        return sum(tensor.nbytes for tensor in tensors if tensor) <= max(own, _SMALL)
