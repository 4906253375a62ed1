"""Every change to a graph goes through the editor, which keeps uses right and remembers what it did."""

from collections.abc import Callable, Collection, Iterable

from onnx import GraphProto

from folding.errors import Kept
from folding.graph.annotations import tensor_type_of
from folding.graph.ir import FunctionKey, Graph, Module, Node, Value
from folding.ops.traits import runtime_takes
from folding.shapes.facts import Fact

NameCheck = Callable[[str, Value], bool]  # whether the readers of the value may read it by this name instead


class Editor:
    def __init__(self, module: Module, copies: bool = True) -> None:
        self.module = module
        self._copies = copies  # whether a node may give way to an Identity
        self.edits = 0
        self.removed: list[Node] = []
        self.dropped: list[Value] = []  # stored values
        self.lost_readers: list[Value] = []  # values that still have others; a pass that cares takes them out
        self.came: list[Node | Value] = []  # nodes and stored values that were added; the budget takes them out
        self.went: list[Node | Value] = []  # nodes and stored values that were removed; the budget takes them out
        self.name_growth = 0  # bytes, from readers that were given a longer name
        self._suspects: list[Value] = []  # values that may have lost their last reader

    def insert(self, node: Node, before: Node) -> None:
        """Put a new node into the graph. Its outputs' names are only stems until now."""
        for value in filter(None, node.outputs):
            value.name = self.module.fresh_name(value.name)
            self._suspects.append(value)
        node.start_reading()
        node.link_before(before)
        self._record(node, self.came)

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
        self._record(value, self.came)

    def make_input(self, value: Value) -> None:
        """Turn a node's result into an input of its graph."""
        self._disown(value)
        value.graph.inputs.append(value)

    def move_to_root(self, value: Value) -> None:
        """Let every scope see a stored value."""
        del value.graph.stored[value]
        value.graph = value.graph.root
        value.graph.stored[value] = None

    def redefine(self, old: Value, new: Value) -> None:
        """Let the node just inserted for `new` define `old` instead."""
        node = new.producer
        assert node
        self._disown(old)
        node.outputs[new.position], old.producer, old.position = old, node, new.position
        new.producer = None
        self._move_uses(new, old)

    def forward(self, old: Value, new: Value, affordable: NameCheck) -> bool:
        """Make the readers of `old` read the equal value `new`. The answer is whether anything changed.

        An output of the graph keeps its name: it passes to `new`, or failing that is copied by an Identity.
        """
        if old.pinned or old is new:
            return False
        if not old.is_output:
            if not affordable(new.name, old):
                return False
            self._move_uses(old, new)
        elif can_rename(new, old) and affordable(old.name, new):
            self._take_over(old, new)
        elif self._copies and (node := old.producer) and node.kind != "Identity" and can_copy(new, old.graph):
            if any(other is not old and (other.uses or other.pinned) for other in _outputs_from(old)):
                return False  # its node would stay, and the Identity be one more
            self._copy(old, new, node)
        else:
            return False
        return True

    def _take_over(self, old: Value, new: Value) -> None:
        """Give `new` the name and the readers of `old`."""
        self.name_growth += lengthening(new, old.name)
        new.name, new.info, new.pinned = old.name, old.info, old.pinned
        old.pinned = False
        self._move_uses(old, new)
        old.name = self.module.fresh_name(old.name)

    def _copy(self, target: Value, source: Value, after: Node) -> None:
        node = Node(target.graph.operations.standard("Identity", {}), target.graph)
        node.inputs = [source]
        if target.producer and len(target.producer.outputs) == 1:
            node.inherit(target.producer)
        copy = node.add_output(target.name)
        self.insert(node, after.next)
        self.redefine(target, copy)

    def _move_uses(self, old: Value, new: Value) -> None:
        self.name_growth += lengthening(old, new.name)
        for node, positions in old.uses.items():
            for position in positions:
                node.inputs[position] = new
            new.uses.setdefault(node, []).extend(positions)
        old.uses = {}
        self._suspects.append(old)
        self.edits += 1

    def _disown(self, value: Value) -> None:
        """Part a value from its producer, which gets an output that nothing reads in its place."""
        if node := value.producer:
            spare = node.outputs[value.position] = Value(value.name, node.graph, node, value.position)
            spare.fact = value.fact
            if len(node.outputs) > 1 or not _is_removable(node):
                spare.name = self.module.fresh_name(value.name)
            value.producer = None
            self._suspects.append(spare)

    def inline(self, node: Node, branch: Graph, affordable: NameCheck) -> None:
        """Put the nodes of one branch in the place of an If."""
        graph = node.graph
        for inner in list(branch):
            inner.unlink()
            inner.link_before(node)
            rehome(inner, graph)
        for value in branch.stored:
            value.graph = graph
        graph.stored |= branch.stored
        branch.stored = {}
        for outer, position in zip(list(node.outputs), range(len(branch.sink.inputs))):
            result = branch.sink.inputs[position]  # an earlier step may have changed it
            if outer is None or result is None:
                continue
            if can_rename(result, outer) and affordable(outer.name, result):
                self._take_over(outer, result)
            elif not self.forward(outer, result, affordable):
                self._copy(outer, result, node)
        self.remove(node)

    def remove(self, node: Node) -> None:
        """Take a node out, with all in its subgraphs. Nothing may read its outputs, or only what goes too."""
        node.unlink()
        for reader in _readers_in(node):
            for value in reader.inputs:
                if value and value.uses.pop(reader, None):
                    (self.lost_readers if value.uses else self._suspects).append(value)
            if not reader.is_sink:
                reader.alive = False
                self.removed.append(reader)
                self._record(reader, self.went)

    def drop_function(self, key: FunctionKey) -> None:
        for node in self.module.functions.pop(key):
            self.remove(node)
        self.edits += 1

    def suspect(self, values: Iterable[Value]) -> None:
        self._suspects += values

    def collect(self, forced: bool = False) -> None:
        """Remove what the edits so far have left unread. `forced` overrides the op filters and randomness."""
        read: dict[Node, Value] = {}  # an output that was found to keep its node, which may have thousands
        while self._suspects:
            value = self._suspects.pop()
            if value.uses or value.pinned:
                continue
            node = value.producer
            if node is None:
                if value.graph.stored.pop(value, True) is None:
                    self.dropped.append(value)
                    self._record(value, self.went)
            elif node.alive and (_is_removable(node) or (forced and not isinstance(node.frozen, Kept))):
                if node in read and read[node].uses:
                    continue
                if keeper := next((other for other in _outputs_from(value) if other.uses or other.pinned), None):
                    read[node] = keeper
                else:
                    self.remove(node)

    def _record(self, item: Node | Value, ledger: list[Node | Value]) -> None:
        ledger.append(item)
        self.edits += 1


def rehome(node: Node, graph: Graph) -> None:
    """Make a node that was moved or copied part of this graph.

    A name in an annotation stood for one size in the old scope, or in one step. Runtimes would take it for the size
    of that name in the new scope, and reuse a buffer that does not fit. So the names go, in its subgraphs too.
    """
    node.graph = graph
    for value in filter(None, node.outputs):
        value.graph = graph
    infos = [value.info for value in node.outputs if value]
    for inner in (each for subgraph in node.subgraphs.values() for each in subgraph.graphs()):
        assert isinstance(inner.proto, GraphProto)
        infos += (*inner.proto.input, *inner.proto.output, *(value.info for value in inner.inputs))
        infos += (value.info for each in inner for value in each.outputs if value)
    for info in filter(None, infos):
        for dim in tensor_type_of(info.type).shape.dim:
            if dim.dim_param:
                dim.ClearField("dim_param")


def freed_by(values: Collection[Value], keeping: Collection[Value] = ()) -> list[Node | Value]:
    """List the nodes and stored values that would go if these values no longer needed their producers."""
    unread = set(values)
    gone: dict[Node | Value, None] = {}
    lost: dict[Value, int] = {}
    pending = list(values)
    while pending:
        node = (first := pending.pop()).producer
        if not node or node in gone or not _is_removable(node):
            continue
        if any(v not in unread and (v.uses or v.pinned or v in keeping) for v in _outputs_from(first)):
            continue
        for reader in _readers_in(node):
            if not reader.is_sink:
                gone[reader] = None
            for value in dict.fromkeys(filter(None, reader.inputs)):
                lost[value] = lost.get(value, 0) + 1
                if lost[value] == len(value.uses) and not value.pinned and value not in keeping:
                    unread.add(value)
                    pending.append(value)
                    if value.tensor:
                        gone[value] = None
    return list(gone)


def lengthening(value: Value, name: str) -> int:
    """Count the bytes that the readers of a value would grow by if they read it by this name."""
    longer = len(name.encode()) - len(value.name.encode())
    return longer * sum(map(len, value.uses.values())) if longer > 0 else 0


def can_rename(value: Value, like: Value) -> bool:
    """Tell whether a value is free to take the name of another."""
    return bool(value.producer) and value.graph is like.graph and not value.pinned and not value.is_output


def can_copy(value: Value, graph: Graph) -> bool:
    """Tell whether an Identity takes this value. It takes no maps, and a value of unknown type may be one."""
    if value.fact.items is not None:
        return graph.opset >= 14
    return bool(graph.opset and value.fact.dtype) and runtime_takes("Identity", graph.opset, value.fact.dtype)


def _outputs_from(value: Value) -> Iterable[Value]:
    """Give the outputs of a value's producer, those nearest to the value first.

    Where thousands go one by one, the next is still read, so a search for one that is read ends early.
    """
    assert value.producer
    outputs = value.producer.outputs
    if len(outputs) == 1:
        return (value,)
    spread = (value.position + (step // 2 if step % 2 else -step // 2) for step in range(1, len(outputs) + 1))
    return filter(None, (outputs[position % len(outputs)] for position in spread))


def _readers_in(node: Node) -> list[Node]:
    """List a node, and all that reads values inside its subgraphs."""
    readers = [node]
    for graph in node.subgraphs.values():
        readers += (reader for inner in graph for reader in _readers_in(inner))
        readers.append(graph.sink)
    return readers


def _is_removable(node: Node) -> bool:
    """Tell whether a node may go once nothing reads it.

    Frozen nodes stay, and so do random ops: with a shared generator, they decide what the others draw.
    """
    signature = node.operation.signature
    return not node.frozen and not (signature and signature.random and node.kind != "Dropout")
