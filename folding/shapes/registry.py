"""How a shape rule is registered, and what it is given.

A rule takes the site and the facts of the node's inputs. For each output it gives a shape (None if not even the
rank is known) or a whole fact; several outputs come as a list, and those left out are unknown. To give an input's
own fact says that the node does nothing. A rule may assume that the node runs without an error, and refuses like a
kernel where it cannot tell.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from folding.errors import required
from folding.ops.operations import Operation
from folding.shapes.dims import Dim, Expr, Shape, low
from folding.shapes.equalities import learn_equal, learn_positive
from folding.shapes.facts import Fact, FactTable

ShapeOrFact = Shape | Fact | None
ShapeRule = Callable[..., ShapeOrFact | list[ShapeOrFact]]
Function = TypeVar("Function", bound=ShapeRule)

SHAPE_RULES: dict[str, ShapeRule] = {}


class Site:
    """One application of an operation."""

    __slots__ = ("algebra", "attributes", "certain", "dtypes", "facts", "operation", "version")

    def __init__(self, operation: Operation, dtypes: Sequence[int], facts: FactTable, certain: bool) -> None:
        self.operation = operation
        self.attributes: dict[str, Any] = operation.attributes
        self.version = operation.version
        self.dtypes = dtypes  # of the outputs, where the schema fixes them
        self.facts = facts
        self.algebra = facts.algebra
        self.certain = certain  # whether it runs whenever the model does

    def unknown(self, rank: int) -> Shape:
        return tuple(self.algebra.fresh() for _ in range(rank))

    def needs_positive(self, size: Dim) -> None:
        """Note that the node fails if this size is 0. If it always runs, the size is positive from now on."""
        if self.certain:
            learn_positive(size)

    def needs_equal(self, a: Dim, b: Dim) -> None:
        """Note that the node fails if these sizes differ. If it always runs, they are equal from now on."""
        if self.certain and a != b:
            learn_equal(a, b)

    def needs_at_most(self, a: Dim, b: Dim) -> None:
        """Note that the node fails if a is larger than b. If it always runs, a <= b holds from now on."""
        if self.certain and isinstance(margin := b - a, Expr) and low(margin) < 0:
            self.algebra.raise_floor(margin, 0)

    def needs_shape(self, shape: Shape | None, wanted: Shape | None) -> None:
        """Note that the node fails unless these two shapes are equal."""
        if shape and wanted and len(shape) == len(wanted):
            for sizes in zip(shape, wanted):
                self.needs_equal(*sizes)

    def elements(self, fact: Fact) -> Shape:
        return required(self.facts.elements(fact))

    def integers(self, name: str, fact: Fact | None) -> list[int] | None:
        """Read a list that is an attribute in older opsets and an input in newer ones. Give None if it is omitted."""
        if fact is not None:
            return required(fact.integers())
        return list(self.attributes[name]) if name in self.attributes else None


def shape_rule(*kinds: str) -> Callable[[Function], Function]:
    def register(rule: Function) -> Function:
        SHAPE_RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register
