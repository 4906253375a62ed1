"""The loop that the passes `unread` and `repeats` share: plan, group, rebuild, and try again.

Both plan which nodes could work on smaller tensors. Planned nodes that hand such tensors to each other form a *region*.
A region is faster only as a whole, so it becomes one proposal. If a node cannot take part after all, it is *stopped*,
and the graph is planned again without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from folding import limits
from folding.analysis.arguments import result
from folding.analysis.modelled import is_open
from folding.errors import NotChanged, Reason
from folding.graph.ir import Graph, Node, Value
from folding.graph.ordering import restore_order
from passes.engine.committing import commit, leave_remark
from passes.engine.proposal import Proposal
from passes.run import HELD, Run

Refusals = dict[Node, NotChanged]

_MOST_TRIES = 8  # for one graph in one round


class Planning(ABC):
    """One plan for the nodes of a graph, which leaves out the stopped ones."""

    def __init__(self, run: Run, nodes: Sequence[Node], stopped: Refusals) -> None:
        self.run, self.stopped = run, stopped
        self.position = {node: i for i, node in enumerate(nodes)}

    @abstractmethod
    def hopeless(self) -> Refusals:
        """Find the planned nodes that must be stopped before anything is rebuilt."""

    @abstractmethod
    def planned(self) -> list[Node]: ...

    @abstractmethod
    def neighbours(self, node: Node) -> Iterable[Node | None]:
        """List the nodes that must be in one region with this one."""

    @abstractmethod
    def rebuilder(self, proposal: Proposal, region: Sequence[Node]) -> Callable[[Node], None]:
        """Give a function that emits what takes the place of a node. It is called for each node, in order."""


Chosen = TypeVar("Chosen", bound=Planning)


def rewritable_graphs(run: Run) -> list[Graph]:
    return [graph for root in run.module.roots() if root.opset >= limits.OLDEST_OPSET for graph in root.graphs()]


def rewrite_regions(run: Run, graph: Graph, name: str, plan: Callable[[list[Node], Refusals], Chosen]) -> Chosen:
    """Apply each region that is faster, and give the last plan."""
    stopped: Refusals = {}
    for _ in range(_MOST_TRIES):
        planning = plan(list(graph), dict(stopped))
        failed = planning.hopeless()
        if not failed and planning.planned():
            for region in _regions(planning):
                failed |= _rebuild(Proposal(run, region[-1]), planning, region, name)
            restore_order(graph)
        if failed.keys() <= stopped.keys():
            break
        stopped |= failed
    return planning


def _regions(planning: Planning) -> Iterator[list[Node]]:
    seen: set[Node | None] = {None}
    for first in reversed(planning.planned()):
        region = [] if first in seen else [first]
        seen.add(first)
        for node in region:
            new = [other for other in dict.fromkeys(planning.neighbours(node)) if other and other not in seen]
            seen.update(new)
            region += new
        if region:
            yield sorted(region, key=planning.position.__getitem__)


def _rebuild(proposal: Proposal, planning: Planning, region: Sequence[Node], name: str) -> Refusals:
    """Apply a region if it is faster. Give the node that could not be rebuilt, if there is one."""
    rebuild = planning.rebuilder(proposal, region)
    for node in region:
        try:
            rebuild(node)
        except NotChanged as refusal:
            if refusal.reason == Reason.INTERNAL_ERROR:
                leave_remark(node, refusal)
            return {node: refusal}
    if proposal.replacements:
        proposal.run.round.rebuilt |= dict.fromkeys(commit(proposal, name) or ())
    if proposal.refusal:
        planning.stopped |= dict.fromkeys(region, proposal.refusal)
    return {}


def obstacle(run: Run, node: Node) -> NotChanged | None:
    """Say why a node must work on the tensors that it has, whatever its axes."""
    if node in run.round.held:
        return HELD
    if not node.operation.pure:
        return NotChanged(Reason.RUNTIME_INPUT, "it is random, or not known")
    if not is_open(node) and (node.frozen or not node.refusal or node.refusal.reason != Reason.QUANTIZED):
        return node.frozen or node.refusal
    return run.needs_shape(node)


def is_data(value: Value | None) -> bool:
    return value is not None and not value.fact.constant and not value.fact.symbols


def reads_shape(reader: Node, value: Value) -> bool:
    """Tell whether a reader needs only the sizes, which can be had without the whole value."""
    return (
        reader.kind == "Shape" and reader.graph is value.graph and bool(result(reader).fact.symbols) and is_open(reader)
    )
