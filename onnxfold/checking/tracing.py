"""Find what a value of the original comes from: a random op, or a change that onnxfold made."""

from collections import deque
from collections.abc import Collection

from folding.analysis.dependence import CHANCE, sources_of_nodes
from folding.errors import listing
from folding.graph.ir import Module, Node, Value
from onnxfold.reporting.report import success_remark, successes
from passes.run import Run


def blame(run: Run, value: Value, common: Collection[str]) -> str:
    """Describe the changes that lie between a value and the last values before it that both models have."""
    changes = [success_remark(*change) for change in successes(run)]
    remarks = {output: remark for remark in changes for output in remark.outputs}
    suspects: dict[str, None] = {}
    pending, seen = deque([value]), set[Node]()
    while pending and len(suspects) < 3:
        node = pending.popleft().producer
        if node and node not in seen:
            seen.add(node)
            inner = (inner for graph in node.subgraphs.values() for inner in graph.walk())
            for remark in (remarks.get(v.name) for each in (node, *inner) for v in each.outputs if v):
                if remark:
                    how = "the fold of" if remark.rule == "fold" else f"the rule {remark.rule} on"
                    suspects[f'{how} {remark.op_type} "{remark.node}"'] = None
            pending += (read for read in node.reads() if read.name not in common)
    if not suspects:
        return "; its node was not changed, so it magnifies a rounding error of an earlier node"
    return f", after {listing(suspects, 3)}"


def random_values(module: Module) -> set[Value]:
    """Find the values of the main graph that depend on a random op."""
    sources = sources_of_nodes(module)
    return {value for node, bits in sources.items() if bits & CHANCE for value in node.outputs if value}
