"""Replace a node's result by an earlier value in scope that has the same fact, and so is equal to it.

This removes duplicate nodes, shape values that are computed again by another route, and nodes that provably do nothing.
"""

from collections import ChainMap

from folding.graph.ir import Graph, Node, Value
from folding.shapes.facts import Fact
from passes.next_tools import default_session
from passes.run import HELD, Run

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
            elif value.uses and not (fact.tensor and value.is_output):  # storing that may be cheaper than an Identity
                _give_way(run, node, value, leader)


def _give_way(run: Run, node: Node, value: Value, leader: Value) -> None:
    is_input = any(given and given.fact is value.fact for given in node.inputs)
    rule = "no_op" if is_input else "repeat"
    if rule in run.skipped:
        return
    if node in run.round.held and not value.fact.constant:
        twin = leader.producer
        if not (twin and twin.operation is node.operation and twin.inputs == node.inputs):
            node.remark = HELD
            return
        run.round.held.add(twin)
    if refusal := default_session.objection([node], [], {value: leader}):
        node.remark = refusal
        return
    if run.log.examples.wants(rule) and not (value.pinned or value.fact.constant):
        twins = [] if is_input or not leader.producer else [leader.producer]
        run.log.examples.offer(
            rule, [*twins, node], twins, {value: leader} if is_input else {leader: leader, value: leader}
        )
    if run.editor.forward(value, leader, run.budget.affords_name):
        run.log.credits[node] = rule
