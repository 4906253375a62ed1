"""The costs by which a proposal is compared with the nodes that it replaces."""

from enum import Enum, auto
from typing import NamedTuple

from folding.graph.ir import Node


class Policy(Enum):
    """What a proposal must achieve to be applied. Any but the first is only for a form that no rule undoes."""

    CHEAPER = auto()  # It lowers the price, and takes away no node of a pattern that is held.

    # These are like the first, but may cost a little time. `pricing.spare_ticks` says how much.
    PORTABLE = auto()  # It removes a scatter or a similar op, which many tools lack.
    LONG_ROWS = auto()  # It loses on short rows of attention scores, and gains with their square on long ones.
    LONG_CACHE = auto()  # It loses only on a cache of a few tokens, which soon grows.
    LONG_OUTPUT = auto()  # It serves `--output-slice`, and loses only where that option cuts nothing away.
    AS_AT_LOAD = auto()  # Runtimes make the same change when they load the model, whatever it costs.

    ANY_PRICE = auto()  # It fits the size budget.
    AVOIDING = auto()  # Its root goes, which the next tool lacks. It grows the file from an allowance of its own.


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
