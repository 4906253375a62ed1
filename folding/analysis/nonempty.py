"""The shapes that values have in the runs that matter to some result: those in which it is not empty.

A cache and the new tokens that a Concat joins must have one batch size only if there are new tokens. So no fact says
that they have. But without new tokens attention has no result, and then nothing that it computes can be wrong.
"""

from collections.abc import Sequence
from itertools import zip_longest

from folding.analysis.numbering import Numbering
from folding.analysis.sweep import Sweep, facts_of_inputs, until_proved
from folding.errors import required
from folding.graph.annotations import InputAxis
from folding.graph.ir import Value
from folding.shapes.dims import Dim, Expr, Shape
from folding.shapes.facts import Fact


def axes_that_empty(shape: Shape) -> frozenset[InputAxis]:
    """Give the input axes that leave a tensor of this shape empty if they are 0."""
    axes, seen, pending = set(), set[Dim](), list(shape)
    while pending:
        if isinstance(size := pending.pop(), Expr) and size not in seen and len(size.terms) == 1:
            seen.add(size)
            for atom in size.atoms():
                if isinstance(atom.origin, InputAxis):
                    axes.add(atom.origin)
                elif atom.kind == "broadcast":
                    pending += atom.arguments
    return frozenset(axes)


class NonEmptyShapes:
    """The shapes in the main graph if some input axes are at least 1. They have a table and an algebra of their own.

    So these sizes can be compared only with each other. A rewrite never changes what a value holds, so a shape stays
    true for the whole run, and the table is filled again only for a value that it lacks.
    """

    def __init__(self, sweep: Sweep, positive: frozenset[InputAxis]) -> None:
        self._module, self._positive = sweep.indexer.module, positive
        self._numbering = Numbering(sweep.settings, self._module.model.size)
        self._numbering.certain = True
        self._algebra = self._numbering.facts.algebra
        self._facts: dict[Value, Fact] = {}

    def of(self, *values: Value) -> list[Shape]:
        if not all(value in self._facts for value in values):
            until_proved(self._algebra, self._sweep)
        return [required(self._facts[value].shape) for value in values]

    def _sweep(self, stops_early: bool) -> None:
        graph, algebra = self._module.graph, self._algebra
        self._facts = facts = dict(zip(graph.inputs, facts_of_inputs(self._module, self._numbering.settings, algebra)))
        for size in (size for fact in facts.values() for size in fact.shape or ()):
            if isinstance(size, Expr) and size.atom and size.atom.origin in self._positive:
                algebra.learn_positive(size)
        proved = algebra.proved
        for node in graph:
            inferred: Sequence[Fact] = ()
            if node.operation.known and not node.subgraphs:
                inputs = [facts.get(value, value.fact) if value else None for value in node.inputs]
                inferred = self._numbering.inferred(node.operation, inputs)[0]
            for value, fact in zip_longest(node.outputs, inferred):
                if value:
                    facts[value] = self._best(value.fact, fact)
            if stops_early and algebra.proved != proved:
                return

    def _best(self, general: Fact, inferred: Fact | None) -> Fact:
        """Choose between the fact that holds in all runs and the inferred one. Only fixed sizes carry over."""
        if general.constant:
            return general
        if inferred and (inferred.shape is not None or general.shape is None):
            return inferred
        sizes = general.shape and tuple(
            size if isinstance(size, int) else self._algebra.fresh() for size in general.shape
        )
        return Fact(general.dtype, sizes)
