"""Find the sizes of the axes that `--input-value mask=1` has left open, since no other input shares their names.

The mask is then taken to be as large as what it is applied to. In `Add(scores[n, past + new], mask[?, ?])`, its axes
are `n` and `past + new`, which other inputs give. An axis that meets nothing may still go with the mask itself.
"""

from folding.analysis.arguments import result
from folding.errors import NotChanged
from folding.graph.annotations import InputAxis
from folding.ops.traits import BROADCASTING
from folding.shapes.dims import Dim, Expr
from passes.engine.committing import Policy, commit
from passes.engine.proposal import Proposal
from passes.engine.sizes import Places, size_vector
from passes.run import Run


def close_axes(run: Run) -> None:
    graph, stand_ins = run.module.graph, run.interface.stand_ins
    readers = [node for value in graph.inputs if value.name in stand_ins for node in value.uses if node.kind == "Shape"]
    if not readers:
        return
    places = Places(*(value for value in graph.inputs if value.name not in stand_ins))
    met = _sizes_met(run)
    for node in readers:
        for own in result(node).fact.symbols or ():
            for size in (own, *met.get(own, ())):
                proposal = Proposal(run, node)
                try:
                    proposal.replace(result(node), size_vector(proposal, (size,), places.get))
                except NotChanged:
                    continue
                if commit(proposal, "open_axes", Policy.ANY_PRICE) is not None:
                    break
    if not all(node.alive for node in readers):  # the facts still speak of the open axes
        run.sweep.run()


def _sizes_met(run: Run) -> dict[Dim, dict[Dim, None]]:
    """List, for the size of each open axis, those that it is broadcast against."""
    met: dict[Dim, dict[Dim, None]] = {}
    for node in run.module.graph:
        shapes = [value.fact.shape or () for value in node.inputs if value] if node.kind in BROADCASTING else []
        for shape in shapes:
            for other in shapes:
                for size, partner in zip(shape[::-1], other[::-1]):
                    if partner != 1 and _is_open(run, size):
                        atom = partner.atom if isinstance(partner, Expr) else None
                        members = atom.arguments if atom and atom.kind == "broadcast" else (partner,)
                        met.setdefault(size, {}).update(dict.fromkeys(members))
    return met


def _is_open(run: Run, size: Dim) -> bool:
    origin = size.atom.origin if isinstance(size, Expr) and size.atom else None
    return isinstance(origin, InputAxis) and origin.input in run.interface.stand_ins
