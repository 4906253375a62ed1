"""What a proposal would change: the work of each run, and the bytes of the file."""

from collections.abc import Iterable

from folding.analysis.work import arithmetic_of, bytes_moved
from folding.graph.editing import freed_by, lengthening
from folding.graph.ir import Node, Value
from passes.engine.budget import storage_bytes
from passes.engine.price import Price, Quote
from passes.engine.proposal import Proposal

_SUFFIX = 6  # bytes that make a new name unique


def quote(proposal: Proposal) -> Quote:
    """Compare a finished proposal with all that would go with it. Nothing is changed."""
    run, nodes = proposal.run, list(proposal.nodes)
    needed = {*proposal.replacements.values(), *(value for node in nodes for value in node.inputs if value)}
    growth = sum(_naming_bytes(proposal, old, new) for old, new in proposal.replacements.items())
    for fact, value in proposal.constants.items():
        if value in needed and (holder := run.pool.holder(fact, proposal.graph)):
            needed.add(holder)
        elif value in needed:
            growth += storage_bytes(value) + _SUFFIX
    freed = freed_by(proposal.replacements, needed)
    dying = [item for item in freed if isinstance(item, Node)]
    for node in nodes:
        fresh = sum(not value.uses for value in node.inputs + node.outputs if value)
        growth += run.budget.bytes_of(node) + _SUFFIX * fresh
    growth -= sum(map(run.budget.bytes_of, freed))
    price = Price(*(new - old for new, old in zip(_price_of(nodes), _price_of(dying))))
    return Quote(nodes, dying, price, growth)


def _naming_bytes(proposal: Proposal, old: Value, new: Value) -> int:
    """Give the bytes that names add to the file when the new value takes the place of the old one."""
    if new.producer in proposal.nodes:
        return -_SUFFIX  # it has the old name, which is unique already
    if proposal.is_constant(new) and (old.pinned or old.is_output):
        return storage_bytes(new) + len(old.name.encode())
    return lengthening(new, old.name) if old.is_output else lengthening(old, new.name)


def _price_of(nodes: Iterable[Node]) -> Price:
    arithmetic = moved = count = depth = reads = 0
    for node in nodes:
        arithmetic, moved, count = arithmetic + arithmetic_of(node), moved + bytes_moved(node), count + 1
        if node.kind != "Identity":  # it is what merging leaves, so nothing may win a tie against it
            depth += sum(value.depth for value in node.inputs if value and not value.fact.constant)
        reads += sum(value is not None for value in node.inputs)
    return Price(arithmetic, moved, count, depth, reads)
