"""An estimate of what a node costs on each run, with every dynamic axis at one nominal size."""

from collections.abc import Iterable
from math import prod

from folding.analysis.arguments import optional, result
from folding.dtypes import NUMPY
from folding.graph.ir import Node, Value
from folding.ops.traits import COPIES, FILLS, FREE, INDEXED, PRODUCTS, figures_of
from folding.shapes.dims import NOMINAL_SIZE, nominal
from folding.shapes.facts import Fact

_BYTES_PER_BLOCK = 128  # measured in onnxruntime, where a Gather of single elements is far slower than a Transpose
_FEW_BLOCKS = 1024  # they take about as long as a few nodes take to start


def elements_of(fact: Fact) -> int:
    if fact.nominal_count is None:
        if fact.shape is not None:
            fact.nominal_count = abs(prod(map(nominal, fact.shape)))
        else:
            fact.nominal_count = NOMINAL_SIZE**2 if fact.items is None else sum(map(elements_of, fact.items))
    return fact.nominal_count


def bytes_of(values: Iterable[Value | None]) -> int:
    """Of the values that are made on each run."""
    facts = [value.fact for value in values if value and not value.fact.constant]
    return sum([elements_of(fact) * (NUMPY[fact.dtype].itemsize if fact.dtype in NUMPY else 4) for fact in facts])


def _is_free(node: Node) -> bool:
    """Constants and shape values are: a runtime computes the first when it loads, and the second are tiny."""
    if node.kind not in FREE:
        for value in node.outputs:
            if value and not (value.fact.constant or value.fact.symbols):
                return False
    return True


def block_bytes(blocks: float) -> int:
    """The bytes that could be moved in the time that it takes to start on each of this many separate copies."""
    return _BYTES_PER_BLOCK * max(int(blocks) - _FEW_BLOCKS, 0)


def _gathered_blocks(node: Node) -> int:
    """None are counted for a single index, as for the Slice that does the same."""
    data, indices = optional(node, 0), optional(node, 1)
    if not (data and data.fact.shape and indices) or elements_of(indices.fact) < 2:
        return 0
    return elements_of(indices.fact) * prod(map(nominal, data.fact.shape[: node.operation.attributes["axis"]]))


def bytes_moved(node: Node) -> int:
    if _is_free(node):
        return 0
    if node.kind in COPIES:
        return 2 * bytes_of(node.outputs) + (block_bytes(_gathered_blocks(node)) if node.kind == "Gather" else 0)
    return bytes_of(node.inputs[1:] if node.kind in ("GatherElements", "GatherND") else node.inputs) + bytes_of(
        node.outputs
    )


def arithmetic_of(node: Node) -> int:
    """In multiply-adds, or else in operations on one element."""
    kind, attributes = node.kind, node.operation.attributes
    if _is_free(node):
        return 0
    if kind == "Gather" and len(node.inputs) == 2 and (indices := node.inputs[1]):
        return max(elements_of(indices.fact) - 1, 0)  # a Slice looks up one position, a Gather each
    if kind in COPIES or kind in FILLS:
        return 0
    facts = [value.fact for value in (*node.inputs, *node.outputs) if value]
    if len(facts) < 3 or not node.outputs[0]:  # also a node that lacks an operand
        return max(map(elements_of, facts))
    if kind in INDEXED:
        combines = attributes.get("reduction", "none") != "none"
        return max(elements_of(facts[1]), 1) + (elements_of(facts[2]) if combines else 0)
    if (position := figures_of(kind).weights) and (weights := facts[min(position, len(facts) - 1)].shape):
        positions = elements_of(facts[0] if kind == "ConvTranspose" else result(node).fact)
        return positions * prod(map(nominal, weights[1:]))
    if kind == "Attention" and (keys := facts[1].shape) and len(keys) > 2:
        past = optional(node, 4)
        cached = sum(map(nominal, (past.fact.shape or ())[2:3])) if past else 0
        return (elements_of(facts[0]) + elements_of(result(node).fact)) * (nominal(keys[-2]) + cached)
    if kind in PRODUCTS:
        left, right = facts[0].shape, facts[1].shape
        if left:
            summed = left[0 if attributes.get("transA") else -1]
        else:
            summed = right[-1 if attributes.get("transB") else -2 :][0] if right else NOMINAL_SIZE
        return elements_of(result(node).fact) * nominal(summed)
    return max(map(elements_of, facts))
