"""Rules for gathers whose indices are known."""

from folding.descriptions.arguments import RESHAPES, operand, result, shape_of
from folding.descriptions.selection import GATHERS, selection_of
from folding.errors import Declined, Reason
from folding.graph.ir import Node, Value
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.rules.layout import reshaped
from passes.rules.sizes import constant_cuts, window
from passes.rules.slices import cut_from_concat, cut_from_slice


def _as_slice(node: Node, proposal: Proposal) -> Value | None:
    data = operand(node)
    # Quantizers and fusions know a table by its Gather, and shape values have a pass of their own.
    if data.fact.constant or data.fact.symbols:
        return None
    try:
        spans, _, axes = selection_of(node)
    except Declined as refusal:
        if node.kind == "Gather" and refusal.reason != Reason.OUT_OF_BOUNDS:
            return None  # such as `x[:, 0]` on a dynamic axis, which is at its best as it is
        raise
    kept = [axis for axis in axes if axis is not None]
    if kept != sorted(kept) or any(span.step < 0 for span in spans):
        return None
    cuts = constant_cuts(spans, shape_of(data))
    earlier = cuts and (cut_from_concat(proposal, data, cuts) or cut_from_slice(proposal, data, cuts))
    return earlier or window(proposal, data, shape_of(data), spans)


@rule("indices", *GATHERS)
def gather_to_slice(node: Node, proposal: Proposal) -> bool:
    """Gather(x, a window) -> Slice(x), with a reshape that follows it, as in Unsqueeze(Gather(x, 4))"""
    reader = proposal.sole_reader(result(node), *RESHAPES)
    if (taken := _as_slice(node, proposal)) is None:
        return False
    for old in (result(reader), result(node)) if reader and operand(reader) is result(node) else (result(node),):
        if old.fact.shape is not None and (new := reshaped(proposal, taken, old.fact.shape)):
            proposal.replace(old, new)
            return True
    return False
