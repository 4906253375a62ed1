"""The terms in which proposals are compared with what they replace."""

from typing import NamedTuple

from folding.graph.ir import Node


class Price(NamedTuple):
    """What nodes cost. Prices are compared field by field, and none can fall for ever, which is why the driver ends."""

    ticks: int = 0  # the time of one run, by the cost model
    nodes: int = 0
    # These two break ties. A node that reads an earlier value lets go of a later one, which goes once all have.
    depth: int = 0
    reads: int = 0


class Quote(NamedTuple):
    """The new nodes of a proposal, the nodes that would die, and how the two differ."""

    nodes: list[Node]
    dying: list[Node]
    price: Price  # the difference: negative is cheaper
    growth: int  # bytes

    @property
    def is_tie(self) -> bool:
        return not (self.price.ticks or self.price.nodes)
