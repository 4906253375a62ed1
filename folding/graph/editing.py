"""Every change to a graph goes through the editor, which keeps uses and order right and remembers what it did."""

from collections.abc import Sequence

from onnx import NodeProto, TensorProto

from folding.errors import Kept
from folding.graph.indexing import constant_tensor
from folding.graph.ir import FunctionKey, Graph, Module, Node, Value
from folding.ops.operations import Operation
from folding.shapes.facts import Fact


class Editor:
    def __init__(self, module: Module, allowance: int) -> None:
        self.module = module
        self.allowance = allowance  # for growth, in bytes
        self.edits = 0
        self.removed: list[Node] = []
        self.dropped: list[Value] = []  # stored values
        self.rewired: list[Node] = []  # nodes that got another input; a pass that cares takes them out
        self.lost_readers: list[Value] = []  # values that lost a reader, likewise
        self._suspects: list[Value] = []  # values that may have lost their last reader
        self._ledger: list[tuple[Node | Value, int]] = []  # what came (1) and went (-1) since `growth` was last asked
        self._growth = 0

    def add_node(self, before: Node, operation: Operation, inputs: Sequence[Value | None], stem: str) -> Node:
        node = Node(operation, before.graph)
        node.inputs = list(inputs)
        node.outputs = [Value(self.module.fresh_name(stem), node.graph, node) for _ in operation.outputs]
        for value in filter(None, inputs):
            value.uses[node] = None
        node.link_before(before)
        self._record(node, 1)
        return node

    def add_constant(self, graph: Graph, fact: Fact, stem: str) -> Value:
        value = Value(self.module.fresh_name(stem), graph)
        value.fact = fact
        self.store(value)
        self._suspects.append(value)
        return value

    def store(self, value: Value) -> None:
        """Turn a value whose fact is a constant into a stored one, under the same name."""
        self._disown(value)
        value.tensor = value.fact.tensor
        value.graph.stored[value] = None
        self._record(value, 1)

    def move_to_root(self, value: Value) -> None:
        """Let every scope see a stored value."""
        del value.graph.stored[value]
        value.graph = value.graph.root
        value.graph.stored[value] = None

    def set_input(self, node: Node, position: int, value: Value) -> None:
        old, node.inputs[position] = node.inputs[position], value
        value.uses[node] = None
        self._growth += max(len(value.name.encode()) - len(old.name.encode() if old else ""), 0)
        if old and old not in node.inputs:
            self._release(old, node)
        self.rewired.append(node)
        self.edits += 1

    def redefine(self, old: Value, new: Value) -> None:
        """Let the node just added for `new` define `old` instead, and inherit the name and notes of its producer."""
        node, former = new.producer, old.producer
        assert node and not new.uses
        if former and not node.template and len(former.outputs) == 1:
            self.inherit(node, former)
        self._disown(old)
        node.outputs[node.outputs.index(new)], old.producer = old, node
        self.edits += 1

    def inherit(self, node: Node, original: Node) -> None:
        node.name, node.template = original.name, original.proto or original.template

    def forward(self, old: Value, new: Value) -> bool:
        """Make the readers of `old` read the equal value `new`. The answer is whether anything changed.

        An output of the graph keeps its name: it passes to `new`, or failing that is copied by an Identity.
        """
        if old.pinned or old is new:
            return False
        if not old.is_output:
            if not self._pays_for_name(new.name, old):
                return False
            self._move_uses(old, new)
            return True
        if self._take_over(old, new):
            return True
        producer, opset = old.producer, old.graph.opset
        copies = opset >= 14 if new.fact.items else opset and new.fact.dtype  # Identity takes no maps
        if producer is None or producer.kind == "Identity" or not copies:
            return False
        self._copy(old, new, producer)
        return True

    def _pays_for_name(self, name: str, value: Value) -> bool:
        """Book what the readers of a value grow by under this name, if the allowance has room for it."""
        longer = len(name.encode()) - len(value.name.encode())
        if longer > 0:
            price = longer * sum(reader.inputs.count(value) for reader in value.uses)
            if price > 2 * len(value.name) and not self.affords(price):  # so much goes with the old name's producer
                return False
            self._growth += price
        return True

    def _take_over(self, old: Value, new: Value) -> bool:
        """Give `new` the name and the readers of `old`, if it is free to be renamed."""
        if not new.producer or new.graph is not old.graph or new.pinned or new.is_output:
            return False
        if not self._pays_for_name(old.name, new):
            return False
        new.name, new.info, new.pinned = old.name, old.info, old.pinned
        old.name, old.pinned = self.module.fresh_name(old.name), False
        self._move_uses(old, new)
        return True

    def _copy(self, target: Value, source: Value, after: Node) -> None:
        copy = self.add_node(
            after.next, target.graph.operations.standard("Identity", {}), [source], target.name
        ).outputs[0]
        assert copy
        self.redefine(target, copy)
        self.rewired.append(after.next)

    def _move_uses(self, old: Value, new: Value) -> None:
        for node in old.uses:
            position = -1
            for _ in range(node.inputs.count(old)):
                position = node.inputs.index(old, position + 1)
                node.inputs[position] = new
        new.uses.update(old.uses)
        self.rewired += old.uses
        old.uses = {}
        self._suspects.append(old)
        self.edits += 1

    def _disown(self, value: Value) -> None:
        """Part a value from its producer, which gets an output that nothing reads in its place."""
        if node := value.producer:
            spare = node.outputs[node.outputs.index(value)] = Value(value.name, node.graph, node)
            spare.fact = value.fact
            if len(node.outputs) > 1 or not _is_removable(node):
                spare.name = self.module.fresh_name(value.name)
            value.producer = None
            self._suspects.append(spare)

    def inline(self, node: Node, branch: Graph) -> None:
        """Put the nodes of one branch in the place of an If."""
        graph = node.graph
        for inner in list(branch):
            inner.unlink()
            inner.link_before(node)
            inner.graph = graph
            for value in filter(None, inner.outputs):
                value.graph = graph
        for value in branch.stored:
            value.graph = graph
        graph.stored |= branch.stored
        branch.stored = {}
        for position, outer in enumerate(list(node.outputs)):
            result = branch.sink.inputs[position]
            if outer and result and not self._take_over(outer, result) and not self.forward(outer, result):
                self._copy(outer, result, node)
        self.remove(node)

    def remove(self, node: Node) -> None:
        """Take a node out, with all in its subgraphs. Nothing may read its outputs, or only what goes too."""
        node.unlink()
        for reader in _readers_in(node):
            for value in reader.inputs:
                if value:
                    self._release(value, reader)
            if reader is not reader.graph.sink:
                reader.alive = False
                self.removed.append(reader)
                self._record(reader, -1)

    def drop_function(self, key: FunctionKey) -> None:
        for node in self.module.functions.pop(key):
            self.remove(node)
        self.edits += 1

    def _release(self, value: Value, reader: Node) -> None:
        value.uses.pop(reader, None)
        (self.lost_readers if value.uses else self._suspects).append(value)

    def suspect(self, values: Sequence[Value]) -> None:
        self._suspects += values

    def collect(self, forced: bool = False) -> None:
        """Remove what the edits so far have left unread. `forced` overrides the op filters and randomness."""
        while self._suspects:
            value = self._suspects.pop()
            if value.uses or value.pinned:
                continue
            node = value.producer
            if node is None:
                if value.graph.stored.pop(value, True) is None:
                    self.dropped.append(value)
                    self._record(value, -1)
            elif node.alive and (_is_removable(node) or (forced and not isinstance(node.frozen, Kept))):
                if not any(output.uses or output.pinned for output in node.outputs if output):
                    self.remove(node)

    def freed_by(self, values: Sequence[Value], keeping: Sequence[Value] = ()) -> list[Node | Value]:
        """The nodes and stored values that would go if these values no longer needed their producers."""
        unread = set(values)
        gone: dict[Node | Value, None] = {}
        lost: dict[Value, int] = {}
        pending = [value.producer for value in values]
        while pending:
            node = pending.pop()
            if not node or node in gone or not _is_removable(node):
                continue
            if any(value and value not in unread and (value.uses or value.pinned) for value in node.outputs):
                continue
            for reader in _readers_in(node):
                if reader is not reader.graph.sink:
                    gone[reader] = None
                for value in dict.fromkeys(filter(None, reader.inputs)):
                    lost[value] = lost.get(value, 0) + 1
                    if lost[value] == len(value.uses) and not value.pinned and value not in keeping:
                        unread.add(value)
                        if value.tensor:
                            gone[value] = None
                        pending.append(value.producer)
        return list(gone)

    def _record(self, item: Node | Value, sign: int) -> None:
        self._ledger.append((item, sign))
        self.edits += 1

    def affords(self, price: int) -> bool:
        """Whether the result may be this many bytes larger than it is now. What was saved so far counts."""
        return price <= 0 or self.growth() + price <= self.allowance

    def growth(self) -> int:
        """By how many bytes the edits so far have grown the model, or a little more."""
        self._growth += sum(sign * self.bytes_of(item) for item, sign in self._ledger)
        self._ledger.clear()
        return self._growth

    def bytes_of(self, item: Node | Value) -> int:
        """What a node or a stored value takes in the file, subgraphs apart."""
        if isinstance(item, Value):
            if item.proto is None:
                return storage_bytes(item)
            tensor = constant_tensor(item.proto.attribute[0]) if isinstance(item.proto, NodeProto) else item.proto
            return self.module.model.bytes_of(tensor) if isinstance(tensor, TensorProto) else 0
        if item.proto and not item.subgraphs:
            return item.proto.ByteSize() + 2
        names = sum(len(value.name.encode()) + 2 for value in item.inputs + item.outputs if value)
        return names + len(item.kind) + 4 + sum(proto.ByteSize() + 2 for proto in item.operation.protos)


def storage_bytes(value: Value) -> int:
    """At most what it takes to store a constant value."""
    tensor = value.fact.tensor
    assert tensor
    in_function = not hasattr(value.graph.root.proto, "initializer")
    return tensor.nbytes + len(value.name.encode()) + 4 * len(tensor.shape) + (48 if in_function else 16)


def _readers_in(node: Node) -> list[Node]:
    """A node, and all that reads values inside its subgraphs."""
    readers = [node]
    for graph in node.subgraphs.values():
        readers += (reader for inner in graph for reader in _readers_in(inner))
        readers.append(graph.sink)
    return readers


def _is_removable(node: Node) -> bool:
    """Random ops stay even if unread: with a shared generator, they decide what the others draw."""
    signature = node.operation.signature
    return not node.frozen and not (signature and signature.random and node.kind != "Dropout")
