"""The estimated arithmetic of one run of the model, before and after."""

from dataclasses import dataclass

from folding.analysis.work import arithmetic_of, runs_of
from folding.graph.annotations import InputAxis
from folding.graph.ir import UNSWEPT, Node
from folding.shapes.dims import NOMINAL_SIZE, Expr
from passes.run import Run


@dataclass(frozen=True)
class Arithmetic:
    """Multiply-adds and element operations. Constants and shape values count as free, and a call as one cheap op."""

    before: int
    after: int
    sizes: dict[str, int]  # that were assumed for the dynamic axes of the inputs

    @property
    def assumption(self) -> str:
        return f"dynamic axes at {NOMINAL_SIZE}" if self.sizes else ""


def estimate_arithmetic(run: Run) -> Arithmetic:
    """Nodes that are gone still have their facts, so nothing has to be counted before a report is asked for."""
    graph, first = run.module.graph, run.first.module.graph
    gone = {node: None for node, _ in run.log.changes if not node.alive and node.graph.root is first}
    before = sum(_arithmetic(node) for node in (*first.walk(), *gone) if node.proto)
    atoms = (size.atom for value in graph.inputs for size in value.fact.shape or () if isinstance(size, Expr))
    axes = (atom.origin for atom in atoms if atom and isinstance(atom.origin, InputAxis))
    sizes = {axis.name or f"{axis.input}[{axis.axis}]": NOMINAL_SIZE for axis in axes}
    return Arithmetic(before, sum(map(_arithmetic, graph.walk())), sizes)


def _arithmetic(node: Node) -> int:
    own = 0 if node.subgraphs else arithmetic_of(node)
    never_ran = own and any(value and value.fact is UNSWEPT for value in node.outputs)
    return own * runs_of(node.graph) if own and not never_ran else 0
