"""A node whose result has the number of an earlier value in scope gives way to that value.

This removes repeats, shape values that are computed again by another route, and nodes that provably do nothing.
"""

from collections import ChainMap

from folding.graph.ir import Graph, Value
from folding.shapes.facts import Fact
from passes.run import Run

_FOLDED_ANYWAY = 1024  # bytes; for a smaller constant it is quicker to let the frontier take each copy


def merge(run: Run) -> None:
    for root in run.module.roots():
        _merge(run, root, ChainMap())
    run.collect("unused")


def _merge(run: Run, graph: Graph, outer: ChainMap[Fact, Value]) -> None:
    own = {value.fact: value for value in (*reversed(graph.stored), *graph.inputs)}
    scope = outer.new_child(own)
    for node in graph:
        for subgraph in node.subgraphs.values():
            _merge(run, subgraph, scope)
        for value in list(node.outputs):
            if value is None:
                continue
            fact = value.fact
            if fact.tensor and fact.tensor.nbytes < _FOLDED_ANYWAY and fact.tensor.poison is None:
                continue
            leader = own.get(fact) or (outer.get(fact) if graph.owner else None)
            if leader is None:
                own[fact] = value
            elif value.uses:
                rule = "no_op" if any(given and given.fact is fact for given in node.inputs) else "repeat"
                # A constant output is the frontier's: storing it may be cheaper than an Identity.
                if (
                    rule not in run.skipped
                    and not (fact.tensor and value.is_output)
                    and run.editor.forward(value, leader, run.budget.affords_name)
                ):
                    run.credit(node, rule)
