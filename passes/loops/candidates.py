"""The loops that passes may rewrite."""

from collections.abc import Iterator

from folding import limits
from folding.analysis.loops import Loop, loop_of
from folding.errors import Reason
from folding.graph.ir import Node, input_facts
from passes.run import Run

_IMPURE = (Reason.RANDOM, Reason.UNKNOWN_OP, Reason.NO_KERNEL)


def open_loops(run: Run) -> Iterator[Loop]:
    """Yield the loops that may be rewritten, inner ones and later ones first.

    In that order, rewriting a loop leaves the facts of those still to come as they were.
    """
    for node in [node for node in run.module.nodes() if node.subgraphs][::-1]:
        if node.alive and not node.frozen and node.graph.opset >= limits.OLDEST_OPSET:
            loop = loop_of(node, input_facts(node))
            # An optional state may be given a plain value, which the body's nodes could not read in its place.
            if loop and not any(info.type.HasField("optional_type") for info in loop.declared.input):
                yield loop


def is_repeatable(node: Node) -> bool:
    """Tell whether the node itself gives the same results however often, and in whichever place, it runs."""
    if node.operation.known:
        return node.operation.pure
    return node.refusal is None or (node.refusal.reason not in _IMPURE and not node.operation.has_subgraphs)
