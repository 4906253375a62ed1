"""One real example of each kind of rewrite, which the report draws.

The graph goes on changing, so an example is noted as plain text at the moment of the rewrite.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from typing import Literal, NamedTuple

from folding.dtypes import FLOATS, NAMES
from folding.graph.annotations import InputAxis
from folding.graph.ir import Node, Value
from folding.shapes.dims import Dim, Expr

_MOST_NODES, _MOST_RESULTS = 10, 4  # that are drawn on each side
_MOST_TRIES = 20  # rewrites of one kind, among which a good example is looked for
_MOST_NUMBERS = 6  # of a constant that is spelled out


class Box(NamedTuple):
    kind: Literal["node", "value", "constant"]
    title: str
    note: str  # a value's type, or the constants that a node reads
    inputs: tuple[int, ...] = ()  # the positions of earlier boxes


Sketch = list[Box]  # each box comes after those that it reads


class Example(NamedTuple):
    before: Sketch
    after: Sketch


class Examples(dict[str, Example]):
    """The examples by rule. A good one is small, and shows nodes that the user's own model has."""

    def __init__(self) -> None:
        self._tries = Counter[str]()

    def wants(self, rule: str) -> bool:
        return self._tries[rule] < _MOST_TRIES

    def offer(
        self, rule: str, old: Collection[Node], new: Collection[Node], results: Mapping[Value, Value | None]
    ) -> None:
        """Note a rewrite that is about to be made. `results` has the value that replaces each old one, if any does."""
        is_good = 2 <= len(old) <= _MOST_NODES and len(new) <= _MOST_NODES and all(node.proto for node in old)
        if self.wants(rule) and (is_good or rule not in self):
            before = sketch(old, [(value.name, value) for value in results])
            self[rule] = Example(before, sketch(new, [(a.name, b) for a, b in results.items() if b]))
        self._tries[rule] += _MOST_TRIES if is_good else 1


def sketch(
    nodes: Collection[Node], results: Sequence[tuple[str, Value]], most: int = _MOST_NODES, with_sizes: bool = False
) -> Sketch:
    """Describe those of the nodes that are nearest to these named results, and the values that they read."""
    are_sizes = with_sizes or all(value.fact.symbols or value.fact.constant for _, value in results)
    results = [pair for pair in results if are_sizes or not pair[1].fact.symbols][:_MOST_RESULTS]
    shown = _nearest(set(nodes), [value for _, value in results], most, are_sizes)
    boxes: Sketch = []
    places: dict[object, int] = {}

    def place(key: object, box: Box) -> int:
        boxes.append(box)
        places[key] = len(boxes) - 1
        return places[key]

    def is_given(value: Value) -> bool:
        is_size = bool(value.fact.symbols) and not are_sizes  # beside data, the nodes that compute sizes are left out
        return is_size or (value.fact.constant and value.producer not in nodes)

    def box_of(value: Value) -> int:
        node = value.producer
        key = node if node in shown else "rest" if node in nodes else value
        if key in places:
            return places[key]
        if node and node in shown:
            reads = [read for read in node.inputs[: 2 * most] if read]
            inputs = tuple(dict.fromkeys(box_of(read) for read in reads if not is_given(read)))
            return place(
                key, Box("node", node.operation.op_type, "  ".join(map(_constant, filter(is_given, reads))), inputs)
            )
        if key == "rest":
            return place(key, Box("node", f"{len(nodes) - len(shown):,} more nodes", ""))
        if is_given(value):
            return place(key, Box("constant", "constant", _constant(value)))
        return place(key, Box("value", value.name, _type(value)))

    for name, value in results:
        source = box_of(value)
        place(None, Box("value", name, _type(value), (source,)))
    return boxes


def _nearest(nodes: set[Node], values: Iterable[Value | None], most: int, with_sizes: bool) -> set[Node]:
    found, pending = set[Node](), list(values)
    for value in pending:
        if value and (node := value.producer) and node in nodes and node not in found and len(found) < most:
            found.add(node)
            pending += (read for read in node.inputs if read and (with_sizes or not read.fact.symbols))
    return found


def _type(value: Value) -> str:
    shape = value.fact.shape
    sizes = "" if shape is None else f"[{', '.join(map(_size, shape))}]"
    return (NAMES.get(value.fact.dtype, "") if value.fact.dtype else "") + sizes


def _size(size: Dim) -> str:
    if not isinstance(size, Expr):
        return str(size)
    axis = size.atom and size.atom.origin
    return axis.name if isinstance(axis, InputAxis) and axis.name else "?"


def _constant(value: Value) -> str:
    tensor = value.fact.tensor
    if tensor is None and value.fact.symbols:
        return "(computed shape)"
    if not (
        tensor
        and tensor.at_hand
        and tensor.poison is None
        and len(tensor.shape) < 2
        and prod(tensor.shape) <= (1 if tensor.dtype in FLOATS else _MOST_NUMBERS)
    ):
        return _type(value)
    numbers = tensor.array().ravel().tolist()
    text = ", ".join(
        f"{n:.3g}" if isinstance(n, float) or (isinstance(n, int) and n > 2**30) else str(n) for n in numbers
    )
    return f"[{text}]" if tensor.shape else text
