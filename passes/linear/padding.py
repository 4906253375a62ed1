"""Merge a Pad into the Conv or pool after it. A runtime may then add in another order, so this is not exact."""

from folding.analysis.arguments import list_of, operand, optional, result, shape_of
from folding.analysis.ranges import is_all, range_of
from folding.errors import Declined, Reason, matched, required
from folding.graph.ir import Node, Value
from folding.kernels.padding import margins
from folding.kernels.sliding import slides
from folding.shapes.dims import low
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.linear.decoding import is_quantized, windows_fit
from passes.next_tools import quirks

_RULE_OF = {"Conv": "pad_into_conv", "AveragePool": "pad_into_pool"}


def _absorb(node: Node, proposal: Proposal) -> bool:
    """Take a Pad into all its readers, or into none."""
    padded = operand(node)
    cast = proposal.source(padded, "Cast")  # a zero stays a zero
    pad = matched(proposal.sole_source(operand(cast), "Pad") if cast else proposal.source(padded, "Pad"))
    fill, attributes = optional(pad, 2), pad.operation.attributes
    adds_zeros = attributes["mode"] == "constant" and (is_all(fill, 0) if fill else not attributes.get("value"))
    readers = proposal.visit_readers(
        padded, *(kind for kind, name in _RULE_OF.items() if name not in proposal.run.skipped)
    )
    if not adds_zeros or padded.pinned or len(readers) < len(padded.uses) or is_quantized(operand(pad)):
        return False
    widths = margins(required(list_of(pad, 1, "pads")), list_of(pad, 3, "axes"), len(shape_of(result(node))))
    if widths[:2] != [(0, 0), (0, 0)] or min(map(min, widths)) < 0:
        return False
    added = [width[side] for side in (0, 1) for width in widths[2:]]
    data = proposal.copy(cast, operand(pad)) if cast else operand(pad)
    for reader in readers:
        if padded.uses[reader] != [0]:
            return False
        proposal.replace(result(reader), matched(_padding_more(proposal, reader, data, added)))
    return True


def _padding_more(proposal: Proposal, node: Node, data: Value, added: list[int]) -> Value | None:
    attributes = node.operation.attributes
    own = attributes.get("pads") or [0] * len(added)
    if attributes["auto_pad"] not in ("NOTSET", "VALID") or len(own) != len(added):
        return None
    pads = [a + b for a, b in zip(own, added)]
    if not quirks.takes_padding(own, pads):
        return None
    if node.kind == "Conv":
        return proposal.copy(node, data, *node.inputs[1:], pads=pads, auto_pad=None)
    windows = slides({**attributes, "pads": pads, "auto_pad": "NOTSET"}, attributes["kernel_shape"])
    stays_inside = not any(own) and windows_fit(windows, shape_of(data))
    counts_all = (attributes["count_include_pad"] or stays_inside) and not attributes.get("ceil_mode")
    if counts_all and not all(low(size) > 0 for size in shape_of(data)[1:]):
        raise Declined(Reason.DYNAMIC_AXIS, "its input may be empty, which onnxruntime pools only after a Pad")
    if counts_all:
        quirks.require_pool_may_count_padding(proposal.run.options.avoid_ops)
    runs = all(pad < taps for pad, taps in zip(pads, 2 * tuple(attributes["kernel_shape"])))  # in onnxruntime
    return proposal.copy(node, data, pads=pads, auto_pad=None, count_include_pad=1) if counts_all and runs else None


@rule("weights", "Conv", after=["Pad", "Cast"], exact=False)
def pad_into_conv(node: Node, proposal: Proposal) -> bool:
    """Conv(Pad(x) with zeros) -> Conv(x) with more padding, also with a Cast in between"""
    return _absorb(node, proposal)


@rule("weights", "AveragePool", after=["Pad"], exact=False)
def pad_into_pool(node: Node, proposal: Proposal) -> bool:
    """AveragePool(Pad(x) with zeros) -> AveragePool(x) with more padding, which it counts, if Pad is avoided"""
    return _absorb(node, proposal)


@rule("weights", "MaxPool", after=["Pad"], exact=False)
def pad_into_max_pool(node: Node, proposal: Proposal) -> Value | None:
    """MaxPool(Pad(x) with minus infinity) -> MaxPool(x) with more padding"""
    pad, attributes = matched(proposal.sole_source(operand(node), "Pad")), node.operation.attributes
    data, fill = operand(pad), optional(pad, 2)
    number = range_of(fill).number if fill else pad.operation.attributes.get("value", 0)
    is_lowest = number is not None and number <= range_of(data).low and pad.operation.attributes["mode"] == "constant"
    if (
        not is_lowest
        or len(node.outputs) > 1
        or node.operation.settings - {"kernel_shape", "pads", "strides", "dilations"}
    ):
        return None
    widths = margins(required(list_of(pad, 1, "pads")), list_of(pad, 3, "axes"), len(shape_of(data)))
    added = [width[side] for side in (0, 1) for width in widths[2:]]
    own = attributes.get("pads") or [0] * len(added)
    pads = [a + b for a, b in zip(own, added)]
    if widths[:2] != [(0, 0), (0, 0)] or min(added) < 0 or set(attributes.get("dilations", ())) - {1}:
        return None
    if not all(low(size) > 0 for size in shape_of(data)[1:]):
        raise Declined(Reason.DYNAMIC_AXIS, "its input may be empty, which onnxruntime pools only after a Pad")
    runs = all(pad < taps for pad, taps in zip(pads, 2 * tuple(attributes["kernel_shape"])))  # in onnxruntime
    return (
        proposal.copy(node, data, pads=pads)
        if runs and quirks.takes_padding(own, pads) and not is_quantized(data)
        else None
    )
