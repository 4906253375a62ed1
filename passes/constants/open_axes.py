"""Find the sizes of the axes that `--input-value mask=1` has left open. Their names prove nothing.

The mask is then taken to be as large as what it is applied to. In `Add(scores[n, past + new], mask[?, ?])`, its axes
are `n` and `past + new`, which other inputs give. An axis that meets nothing is removed with the mask.
"""

from contextlib import suppress
from functools import reduce

from folding.analysis.arguments import operand, result
from folding.errors import NotChanged, Reason, require, required
from folding.graph.annotations import InputAxis
from folding.ops.traits import BROADCASTING
from folding.shapes.calculus import broadcast
from folding.shapes.dims import Atom, Dim, Expr, independent_atoms, product
from passes.engine.committing import commit
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.engine.sizes import Places, broadcast_of, size_vector
from passes.run import Run


def close_axes(run: Run) -> None:
    graph, stand_ins = run.module.graph, run.interface.stand_ins
    readers = [node for value in graph.inputs if value.name in stand_ins for node in value.uses if node.kind == "Shape"]
    if not readers:
        return
    places = Places(*(value for value in graph.inputs if value.name not in stand_ins))
    met = _sizes_met(run)
    for node in readers:
        with suppress(NotChanged):  # the graph may have fixed the size already
            [own], proposal = required(result(node).fact.symbols), Proposal(run, node, Policy.ANY_PRICE)
            sizes = list(met.get(own, ())) if _is_open(run, own) else [own]
            require(sizes, Reason.DYNAMIC_AXIS, "it meets no other axis")
            vectors = [size_vector(proposal, (size,), places.get) for size in sizes]
            proposal.replace(result(node), broadcast_of(proposal, vectors))
            name, axis, _ = stand_ins[operand(node).name]
            if commit(proposal, "open_axes") is not None:
                run.interface.closed[name, axis] = reduce(broadcast, sizes)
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
                    if _is_open(run, size):
                        met.setdefault(size, {}).update(dict.fromkeys(_members(run, partner)))
    return met


def _members(run: Run, size: Dim) -> list[Dim]:
    """List the sizes that this one is a broadcast of, as far as the other inputs give them.

    A member that comes from the mask itself is taken to be as large as the others. That of a cache is left out, since
    it equals the new tokens'.
    """
    atom = size.atom if isinstance(size, Expr) else None
    if atom and atom.kind == "broadcast":
        parts = [
            part for part in atom.arguments if not (isinstance(part, Expr) and part.atom and part.atom.kind == "joined")
        ]
        return [member for part in parts for member in _members(run, part)]
    if isinstance(size, Expr) and not atom:  # a sum or a product, such as the cache plus the new tokens
        factors = {each.number: _members(run, size.algebra.polynomial({(each.number,): 1})) for each in size.atoms()}
        if not all(factors.values()):
            return []
        terms = size.terms.items()
        return [sum(scale * product(tuple(reduce(broadcast, factors[n]) for n in term)) for term, scale in terms)]
    from_mask = any(_is_stand_in(run, each) for each in independent_atoms(size))
    return [] if size == 1 or from_mask else [size]


def _is_open(run: Run, size: Dim) -> bool:
    return isinstance(size, Expr) and size.atom is not None and _is_stand_in(run, size.atom)


def _is_stand_in(run: Run, atom: Atom) -> bool:
    return isinstance(atom.origin, InputAxis) and atom.origin.input in run.interface.stand_ins
