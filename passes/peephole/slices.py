"""Rules for Slice and Split on run-time data."""

from contextlib import suppress
from itertools import pairwise

from folding.analysis.arguments import operand, result, shape_of
from folding.analysis.windows import cuts_of
from folding.errors import NotChanged
from folding.graph.ir import Node, Value
from folding.shapes.calculus import at_most
from folding.shapes.dims import Dim
from folding.shapes.facts import static_shape
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.next_tools import quirks
from passes.peephole.cuts import cut_from_concat, cut_from_slice, ends_of


@rule("movement", "Slice", after=["Slice"])
def slice_chain(node: Node, proposal: Proposal) -> Value | None:
    """Slice(Slice(x)) -> Slice(x)"""
    return cut_from_slice(proposal, operand(node), cuts_of(node))


@rule("movement", "Slice", after=["Concat"])
def slice_of_concat(node: Node, proposal: Proposal) -> Value | None:
    """Slice(Concat(a, b, ...)) that stays within one input, or takes whole ones -> Slice(a), or a shorter Concat"""
    return cut_from_concat(proposal, operand(node), cuts_of(node))


def _may_split(slices: list[Node]) -> bool:
    """Tell whether these Slices may become a Split: the next tool takes one, or a Concat would remove it again."""
    parts = list(map(result, slices))
    return quirks.takes_split_for(slices) or any(
        node.kind == "Concat" and node.inputs == parts for node in parts[0].uses
    )


@rule("movement", "Slice")
def slices_to_split(node: Node, proposal: Proposal) -> bool:
    """Slice(x), Slice(x), ... that share out one axis between them -> Split(x)"""
    data = operand(node)
    if len(data.uses) < 2 or data.fact.constant:
        return False
    starting: dict[tuple[int, Dim], list[tuple[Dim, Node]]] = {}  # by axis and start: the end, and the Slice
    for reader in proposal.visit_readers(data, "Slice"):
        with suppress(NotChanged):
            cuts = cuts_of(reader)
            for axis, cut in cuts.items():
                start, end = ends_of(cut, shape_of(data)[axis])
                if len(cuts) == 1 and cut.step == 1 and at_most(start + 1, end):
                    starting.setdefault((axis, start), []).append((end, reader))
    for axis, size in enumerate(shape_of(data)):
        for first in starting.get((axis, 0), ()):
            parts = [first]
            while following := starting.pop((axis, parts[-1][0]), None):  # a dead end is not walked twice
                parts.append(following[0])
            sizes = static_shape(tuple(end - start for start, end in pairwise((0, *(end for end, _ in parts)))))
            if parts[-1][0] == size and sizes and _may_split([part for _, part in parts]):
                inputs, attributes = proposal.lists("Split", split=sizes)
                pieces = proposal.emit_all("Split", [data, *inputs], len(parts), axis=axis, **attributes)
                for (_, part), piece in zip(parts, pieces):
                    proposal.replace(result(part), piece)
                return True
    return False
