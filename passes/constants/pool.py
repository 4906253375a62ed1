"""Equal constants are stored once."""

from onnx import TensorProto

from folding.graph.editing import Editor
from folding.graph.ir import Graph, Value
from folding.shapes.facts import Fact
from passes.engine.budget import SizeBudget


class Pool:
    def __init__(self, editor: Editor, budget: SizeBudget) -> None:
        self._editor = editor
        self._budget = budget
        self._holders: dict[tuple[Graph, Fact], Value] = {}  # a function cannot read the main graph's constants

    def holder(self, fact: Fact, graph: Graph) -> Value | None:
        """Give the stored value with this constant that readers in this graph could share, or None."""
        value = self._holders.get((graph.root, fact))
        return value if value and value in value.graph.stored else None

    def get(self, fact: Fact, graph: Graph, stem: str) -> Value:
        """Give a stored value with this constant that the graph can read. Add one, or move one outward, if need be."""
        value = self.holder(fact, graph)
        if value is None:
            value = self._holders[graph.root, fact] = self._editor.add_constant(graph, fact, stem)
        elif not graph.sees(value):
            self._editor.move_to_root(value)
        return value

    def add(self, value: Value) -> None:
        """Merge a stored value with its equal, if there is one and either may go."""
        holder = self.holder(value.fact, value.graph)
        if holder is value:
            return
        if holder is None or (is_tied(value) and not is_tied(holder)):
            if is_tied(value) and value.graph.owner:  # other scopes could not be given it
                return
            self._holders[value.graph.root, value.fact] = value
            holder, value = value, holder or value
        if holder is not value and not is_tied(value):
            self._share(value)

    def place(self, value: Value) -> None:
        """Store a computed constant, or give its readers an equal one."""
        shares = not is_tied(value) and self.holder(value.fact, value.graph)
        if not (shares and self._share(value)):
            self._editor.store(value)
            self.add(value)

    def _share(self, value: Value) -> bool:
        return self._editor.forward(value, self.get(value.fact, value.graph, value.name), self._budget.affords_name)


def is_tied(value: Value) -> bool:
    """Tell whether a constant must stay under its own name, even beside an equal one."""
    proto = value.proto
    has_notes = isinstance(proto, TensorProto) and (proto.doc_string or proto.metadata_props)
    return value.pinned or value.is_output or bool(has_notes)
