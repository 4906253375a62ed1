"""The shapes that values have in the runs that matter to some result: those in which it is not empty.

A cache and the new tokens that a Concat joins must have one batch size only if there are new tokens. So no fact says
that they have. But without new tokens attention has no result, and then nothing that it computes can be wrong.
"""

from folding.analysis.sweep import Sweep
from folding.graph.annotations import InputAxis
from folding.graph.ir import Value
from folding.shapes.dims import Dim, Expr, Shape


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


def shapes_supposing(sweep: Sweep, positive: frozenset[InputAxis]) -> dict[Value, Shape | None]:
    """Sweep the model as if these axes were at least 1, and give the shapes. The graph keeps its facts.

    The sizes belong to another algebra, so they can be compared only with each other.
    """
    module = sweep.indexer.module
    graphs = [graph for root in module.roots() for graph in root.graphs()]
    nodes = [(node, node.refusal, node.remark) for node in module.nodes()]
    values = [value for graph in graphs for value in (*graph.inputs, *graph.stored)]
    values += (value for node, _, _ in nodes for value in node.outputs if value)
    facts, named = [(value, value.fact, value.depth) for value in values], module.named_sizes
    try:
        Sweep(sweep.indexer, sweep.settings._replace(positive_axes=positive)).run()
        return {value: value.fact.shape for value in values}
    finally:
        module.named_sizes = named
        for value, fact, depth in facts:
            value.fact, value.depth = fact, depth
        for node, refusal, remark in nodes:
            node.refusal, node.remark = refusal, remark
