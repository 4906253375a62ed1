"""Emit a copy of a node for data whose axes were permuted or merged."""

from collections.abc import Sequence

from folding.analysis.arguments import axis_of, list_of
from folding.analysis.axis_maps import has_one_scale, reduced_by
from folding.analysis.modelled import is_open
from folding.analysis.windows import cuts_of
from folding.errors import Reason, required
from folding.graph.ir import Node, Value
from folding.kernels.padding import margins
from folding.ops.traits import ALONG_AXIS, ELEMENTWISE, QUANTIZATION, REDUCTIONS
from passes.engine.builder import sliced
from passes.engine.proposal import Proposal

ON_ANY_AXES = ELEMENTWISE | ALONG_AXIS | REDUCTIONS | {"Slice", "Pad"}


def may_move_axes(node: Node) -> bool:
    """Tell whether a node is open, or is a quantization node that only stays for the sake of integer kernels."""
    return is_open(node) or (not node.frozen and node.refusal is not None and node.refusal.reason == Reason.QUANTIZED)


def data_of(node: Node) -> list[Value]:
    """List the inputs whose axes follow the node's."""
    many = node.kind in ("Concat", "MatMul") or (node.kind in ELEMENTWISE and node.kind != "Clip")
    return [value for value in (node.inputs if many else node.inputs[:1]) if value]


def on_axes(proposal: Proposal, node: Node, data: Sequence[Value], places: Sequence[int]) -> list[Value]:
    """Emit a node on new data. `places` has, for each axis of the old data, the axis that holds it now."""
    inputs = [*data, *node.inputs[len(data) :]]
    if node.kind == "Slice":
        return [sliced(proposal, data[0], {places[axis]: cut for axis, cut in cuts_of(node).items()})]
    if node.kind == "Pad":
        widths = margins(required(list_of(node, 1, "pads")), list_of(node, 3, "axes"), len(places))
        moved = {place: width for place, width in zip(places, widths) if width != (0, 0)}
        pads = [moved.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(max(places) + 1)]
        return _with_list(proposal, node, inputs[:3], "pads", pads)
    if node.kind in REDUCTIONS and list_of(node, 1, "axes"):
        return _with_list(proposal, node, inputs, "axes", sorted({places[axis] for axis in reduced_by(node)}))
    if "axis" in node.operation.attributes and not (node.kind in QUANTIZATION and has_one_scale(node)):
        return proposal.copy_all(node, inputs, axis=places[axis_of(node)])
    return proposal.copy_all(node, inputs)


def _with_list(proposal: Proposal, node: Node, inputs: list[Value | None], name: str, values: list[int]) -> list[Value]:
    if name in node.operation.attributes:
        return proposal.copy_all(node, inputs, **{name: values})
    return proposal.copy_all(node, [inputs[0], proposal.integers(values), *inputs[2:]])
