"""What a proposal would change: the work of each run, and the bytes of the file."""

from collections.abc import Iterable
from typing import NamedTuple

from folding.descriptions.work import arithmetic_of, bytes_moved
from folding.graph.editing import freed_by, lengthening
from folding.graph.ir import Node, Value
from passes.budget import storage_bytes
from passes.engine.proposal import Proposal

_SUFFIX = 6  # bytes that make a new name unique


class Price(NamedTuple):
    """Compared in this order. No sum of these can fall for ever, which is why the driver ends."""

    arithmetic: int = 0
    bytes_moved: int = 0
    nodes: int = 0
    # These two break ties. A node that reads an earlier value lets go of a later one, which goes once all have.
    depth: int = 0
    reads: int = 0


class Quote(NamedTuple):
    """A proposal, with its unread nodes left out, against all that would go with it."""

    nodes: list[Node]
    dying: list[Node]
    price: Price  # the difference: negative is cheaper
    growth: int  # bytes

    @property
    def is_tie(self) -> bool:
        return self.price[:3] == (0, 0, 0)


def quote(proposal: Proposal) -> Quote:
    replacements, run = proposal.replacements, proposal.run
    needed = set(replacements.values())
    nodes = []
    for node in reversed(proposal.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(filter(None, node.inputs))
    nodes.reverse()
    growth = 0
    for fact, value in proposal.constants.items():
        if value in needed and (holder := run.pool.holder(fact, proposal.graph)):
            needed.add(holder)
            value.name = holder.name
        elif value in needed:
            growth += storage_bytes(value) + _SUFFIX
    for old, new in replacements.items():
        growth += _take_place(proposal, old, new)
    freed = freed_by(replacements, needed)
    dying = [item for item in freed if isinstance(item, Node)]
    for node in nodes:
        fresh = sum(not value.uses for value in node.inputs + node.outputs if value)
        growth += run.budget.bytes_of(node) + _SUFFIX * fresh
    growth -= sum(map(run.budget.bytes_of, freed))
    price = Price(*(new - old for new, old in zip(_price_of(nodes), _price_of(dying))))
    return Quote(nodes, dying, price, growth)


def _take_place(proposal: Proposal, old: Value, new: Value) -> int:
    """Ready a new value for the place of an old one, and give the bytes that their names add."""
    node = new.producer
    if node and node in proposal.nodes:
        if not new.fact.constant:
            new.fact = old.fact  # so that a node has one price, whether it comes or goes
        if old.producer and not node.template and len(old.producer.outputs) == 1:
            node.inherit(old.producer)
        new.name = old.name
        return lengthening(old, new.name) - _SUFFIX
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
