"""How a rule is registered, and what it works with.

A rule is given its root node and a `Rewriter`. It checks all its conditions before it emits anything. Then it gives
the value that replaces the root's only output, or True if it has rewired the graph itself. If it does not apply it
gives None; a refusal that it raises counts as that too.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from folding.errors import Reason, required
from folding.graph.ir import Node, Value
from folding.storage.tensors import ArrayTensor, Tensor
from passes.run import Run

RuleFunction = Callable[[Node, "Rewriter"], Value | bool | None]

# Reasons for not folding a node that say nothing against its being valid.
_HARMLESS = (Reason.RUNTIME_INPUT, Reason.GROWTH, Reason.INEXACT, Reason.TOO_LARGE, Reason.NOT_STORABLE, Reason.RANDOM)
# The opset from which a list is an input instead of an attribute.
_LIST_AS_INPUT_FROM = {"Squeeze": 13, "Unsqueeze": 13, "Split": 13, "Slice": 10, "Pad": 11}


class Rule(NamedTuple):
    name: str
    family: str
    roots: tuple[str, ...]
    exact: bool  # whether every bit of every result stays
    function: RuleFunction


RULES: list[Rule] = []


def rule(family: str, *roots: str, exact: bool = True) -> Callable[[RuleFunction], RuleFunction]:
    def register(function: RuleFunction) -> RuleFunction:
        RULES.append(Rule(function.__name__, family, roots, exact, function))
        return function

    return register


class Rewriter:
    def __init__(self, run: Run, root: Node) -> None:
        self.run = run
        self.editor = run.editor
        self.root = root
        self.opset = root.graph.opset
        self.emitted: list[Node] = []
        self.before = root  # new nodes go in front of this one

    def source(self, value: Value, *kinds: str) -> Node | None:
        """The producer of a value, if it is of one of these kinds and may be rewritten with the root.

        One in an outer scope does not count: its work must not move into a loop.
        """
        node = value.producer
        return node if node and node.kind in kinds and node.graph is self.root.graph and is_open(node) else None

    def sole_source(self, value: Value, *kinds: str) -> Node | None:
        """Likewise, if it would also go once its one reader no longer needs it."""
        return self.source(value, *kinds) if len(value.uses) == 1 and not value.pinned else None

    def emit_all(self, op_type: str, inputs: Sequence[Value | None], count: int, **attributes: Any) -> list[Value]:
        operation = self.root.graph.operations.standard(op_type, attributes, count)
        node = self.editor.add_node(self.before, operation, inputs, op_type.lower())
        outputs = [value for value in node.outputs if value]
        self.editor.suspect(outputs)
        self.emitted.append(node)
        return outputs

    def emit(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.emit_all(op_type, inputs, 1, **attributes)[0]

    def inheriting(self, original: Node, value: Value) -> Value:
        """Give the node emitted for this value the name and notes of another node than the root."""
        self.editor.inherit(required(value.producer), original)
        return value

    def lists(self, op_type: str, **lists: Sequence[int]) -> tuple[list[Value], dict[str, Any]]:
        """Integer lists for an op, as the inputs or else the attributes that the opset wants."""
        if self.opset >= _LIST_AS_INPUT_FROM[op_type]:
            return [self.integers(values) for values in lists.values()], {}
        return [], {name: list(values) for name, values in lists.items()}

    def emit_with_lists(self, op_type: str, data: Value, **lists: Sequence[int]) -> Value:
        inputs, attributes = self.lists(op_type, **lists)
        return self.emit(op_type, data, *inputs, **attributes)

    def constant(self, tensor: Tensor, stem: str = "constant") -> Value:
        return self.run.pool.get(self.run.sweep.facts.constant(tensor), self.root.graph, stem)

    def integers(self, values: Sequence[int] | int) -> Value:
        return self.constant(ArrayTensor(np.array(values, np.int64)), "ints")

    def replace(self, old: Value, new: Value) -> bool:
        """Make `old`, an output of the root or of a node like it, the equal value `new`."""
        if new.producer in self.emitted and not new.uses:
            self.editor.redefine(old, new)
            return True
        return self.editor.forward(old, new)


def is_open(node: Node) -> bool:
    """Whether rules may touch a node: the user allows it, and nothing is known to be wrong with it."""
    return not node.frozen and (node.refusal is None or node.refusal.reason in _HARMLESS)


def operand(node: Node, position: int = 0) -> Value:
    """An input that the schema requires."""
    value = node.inputs[position]
    assert value
    return value


def optional(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def result(node: Node) -> Value:
    value = node.outputs[0]
    assert value
    return value


def constant_of(value: Value | None) -> Tensor | None:
    tensor = value.fact.tensor if value else None
    return tensor if tensor and tensor.poison is None else None


def list_of(node: Node, position: int, name: str) -> list[int] | None:
    """A constant list, from an input or from the attribute that older opsets have instead. None if it is omitted."""
    if value := optional(node, position):
        return required(value.fact.integers())
    attributes = node.operation.attributes
    return list(attributes[name]) if name in attributes else None
