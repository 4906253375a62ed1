"""The pass `ranks` removes the values that have more axes than `--max-rank` allows. For a limit of 4:

    a = Reshape(x, [2, 2, 4, 3, 4, 5])                   a = Reshape(x, [4, 4, 3, 20])
    b = Transpose<perm = [0, 1, 3, 2, 4, 5]>(a)    ->    b = Transpose<perm = [0, 2, 1, 3]>(a)
    c = Relu(b)                                          c = Relu(b)
    y = Reshape(c, [12, 16, 5])                          y = Reshape(c, [12, 16, 5])

`merging.py` rebuilds each node around such a value on merged axes, and `permuting.py` takes several Transposes where
one will not do. A value is removed only if its producer and all its readers can do without it.
"""

from collections.abc import Collection, Iterable
from itertools import islice

from folding import limits
from folding.analysis.arguments import operand, shape_of
from folding.errors import NotChanged, Reason, refusal_from, require
from folding.graph.ir import Graph, Node, label_of
from folding.graph.ordering import restore_order
from folding.ops.traits import RESHAPES
from passes.engine.committing import commit
from passes.engine.price import Policy
from passes.engine.proposal import Proposal
from passes.layout.merging import Merger
from passes.run import Run

_MOST_TRIES = 8  # for one graph in one round; each gives up the nodes that the one before could not rebuild


def lower_ranks(run: Run) -> None:
    for root in run.module.roots():
        for graph in list(root.graphs()):
            nodes = [node for node in graph if any(map(run.has_too_many_axes, (*node.inputs, *node.outputs)))]
            _lower(run, graph, nodes)


def _lower(run: Run, graph: Graph, nodes: list[Node]) -> None:
    """Rebuild as many of these nodes as lets a value go, and leave a remark on the others."""
    stopped: dict[Node, NotChanged] = {}
    if graph.opset < limits.OLDEST_OPSET:
        detail = f"nothing is rewritten before opset {limits.OLDEST_OPSET}"
        stopped = dict.fromkeys(nodes, NotChanged(Reason.UNSUPPORTED_OPSET, detail))
    elif nodes:
        stopped = _rebuild(Proposal(run, nodes[0]), set(nodes))
    for _ in range(_MOST_TRIES):
        if not (useful := _useful(run, [node for node in nodes if node not in stopped])):
            break
        proposal = Proposal(run, useful[0], Policy.AVOIDING)
        if failed := _rebuild(proposal, set(useful)):
            stopped |= failed
        elif commit(proposal, "ranks") is None:
            stopped |= dict.fromkeys(useful, proposal.root.remark or NotChanged(Reason.EXCLUDED, "it must be kept"))
        else:
            restore_order(graph)
            return
    for node in nodes:
        node.remark = _why_it_stays(run, node, stopped)


def _useful(run: Run, nodes: list[Node]) -> list[Node]:
    """List those of the nodes that touch a value of too many axes which goes if all of them are rebuilt."""
    # Folding stores the Reshape of a constant anew, as far as the size rule allows.
    able = dict.fromkeys(node for node in nodes if not (node.kind in RESHAPES and operand(node).tensor))
    values = {value for node in able for value in (*node.inputs, *node.outputs) if value and not value.pinned}
    going = {
        value
        for value in filter(run.has_too_many_axes, values)
        if value.tensor or (value.producer in able and value.uses.keys() <= able.keys())
    }
    return [node for node in able if not going.isdisjoint((*node.inputs, *node.outputs))]


def _rebuild(proposal: Proposal, nodes: Collection[Node]) -> dict[Node, NotChanged]:
    """Fill the proposal with these nodes on fewer axes. Give those for which that fails, and why."""
    run, failed = proposal.run, {}
    merger = Merger(proposal, run.options.max_rank or 0)
    for node in proposal.graph:
        results = [value for value in node.outputs if value]
        try:
            if node in nodes:
                count = len(proposal.nodes)
                merger.rebuild(node)
                for value in results:
                    if value.pinned or not run.has_too_many_axes(value) or any(use not in nodes for use in value.uses):
                        proposal.replace(value, merger.shaped(value, shape_of(value)))
                _require_few_axes(proposal, islice(reversed(proposal.nodes), len(proposal.nodes) - count))
        except Exception as error:
            failed[node] = refusal_from(error)
        for value in results:
            if not run.has_too_many_axes(value):
                merger.places.note(value)
                merger.forms.pop(value, None)
    return failed


def _require_few_axes(proposal: Proposal, nodes: Iterable[Node]) -> None:
    """Refuse new nodes that pass on too many axes, as an avoided op's lowering may. Each round would rebuild them."""
    inner = (value for node in nodes for value in node.inputs if value and value.producer in proposal.nodes)
    fits = not any(map(proposal.run.has_too_many_axes, inner))
    require(fits, Reason.NO_LOWERING, "what would replace it has too many as well")


def _why_it_stays(run: Run, node: Node, stopped: dict[Node, NotChanged]) -> NotChanged | None:
    value = next(filter(run.has_too_many_axes, (*node.outputs, *node.inputs)))
    assert value
    start = f'"{value.name}" keeps its {len(shape_of(value))} axes'
    if why := stopped.get(node):
        reason = Reason.DYNAMIC_AXIS if why.reason in (Reason.RUNTIME_INPUT, Reason.UNKNOWN_SHAPE) else why.reason
        return NotChanged(reason, f"{start}: {why.detail}")
    if value.producer is not node:
        return node.remark
    reader = next((use for use in value.uses if use in stopped or use.graph is not node.graph), None)
    needer = f'{reader.operation.op_type} "{label_of(reader)}"' if reader and not reader.is_sink else "a name or a body"
    return NotChanged(Reason.NO_LOWERING, f"{start}, which {needer} needs")
