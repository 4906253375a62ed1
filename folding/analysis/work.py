"""Count the elements and the arithmetic of a node, with every dynamic axis at one size. `at` is that size."""

from contextlib import suppress
from math import prod

from folding.analysis.arguments import optional, result
from folding.errors import NotChanged
from folding.graph.ir import Graph, Node
from folding.kernels.linear import einsum_labels
from folding.ops.traits import COPIES, FILLS, FREE, INDEXED, PRODUCTS, figures_of
from folding.shapes.dims import NOMINAL_SIZE, nominal
from folding.shapes.facts import Fact


def sizes_of(fact: Fact, at: int = NOMINAL_SIZE) -> list[int]:
    """List the size of each axis. A tensor of unknown rank counts as a matrix."""
    if fact.shape is None:
        return [at, at]
    return [size if type(size) is int else abs(nominal(size, at)) for size in fact.shape]


def elements_of(fact: Fact, at: int = NOMINAL_SIZE) -> int:
    if fact.shape is None and fact.items is not None:
        return sum(elements_of(item, at) for item in fact.items)
    return prod(sizes_of(fact, at))


def does_no_work(node: Node) -> bool:
    """Tell whether a node touches no data: it makes a view, a constant or a shape value."""
    if node.kind not in FREE:
        for value in node.outputs:
            if value and not (value.fact.constant or value.fact.symbols):
                return False
    return True


def arithmetic_of(node: Node, at: int = NOMINAL_SIZE) -> int:
    """Count the multiply-adds of a node, or else its operations on one element."""
    kind, attributes = node.kind, node.operation.attributes
    if does_no_work(node) or ((kind in COPIES or kind in FILLS) and kind != "Gather"):
        return 0
    facts = [value.fact for value in (*node.inputs, *node.outputs) if value]
    counts = [elements_of(fact, at) for fact in facts]
    if kind == "Gather":
        return max(counts[1] - 1, 0) if len(facts) == 3 else 0  # a Slice looks up one position, a Gather each
    if len(facts) < 3 or not node.outputs[0]:  # also a node that lacks an operand
        return max(counts)
    made = elements_of(result(node).fact, at)
    if kind in INDEXED:
        return max(counts[1], 1) + (counts[2] if attributes.get("reduction", "none") != "none" else 0)
    if (position := figures_of(kind).weights) and (weights := facts[min(position, len(facts) - 1)]).shape:
        return (counts[0] if kind == "ConvTranspose" else made) * prod(sizes_of(weights, at)[1:])
    if kind == "Attention" and len(keys := sizes_of(facts[1], at)) > 2:
        past = optional(node, 4)
        return (counts[0] + made) * (keys[-2] + (sum(sizes_of(past.fact, at)[2:3]) if past else 0))
    if kind == "Einsum" and all(fact.shape is not None for fact in facts):
        sizes: dict[str, int] = {}
        with suppress(NotChanged):
            labels = einsum_labels(attributes["equation"], [len(fact.shape or ()) for fact in facts[:-1]])[0]
            for own, fact in zip(labels, facts):
                sizes |= {label: max(size, sizes.get(label, 0)) for label, size in zip(own, sizes_of(fact, at))}
            return prod(sizes.values())
    if kind in PRODUCTS:
        if facts[0].shape:
            return made * sizes_of(facts[0], at)[0 if attributes.get("transA") else -1]
        return made * prod(sizes_of(facts[1], at)[-1 if attributes.get("transB") else -2 :][:1])
    return max(counts)


def runs_of(graph: Graph) -> int:
    """Count how often a graph runs. Both branches of an If count, and a Loop of unknown length once."""
    owner = graph.owner
    if owner is None:
        return 1
    first = owner.inputs[0].fact if owner.kind == "Loop" and owner.inputs and owner.inputs[0] else None
    trips = first and (first.symbols or first.integers())
    is_counted = trips and 0 <= nominal(trips[0]) < 2**31  # a while loop is given the largest count
    return runs_of(owner.graph) * (nominal(trips[0]) if trips and is_counted else 1)
