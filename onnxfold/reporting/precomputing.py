"""What `--precompute` has moved into the model that runs once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from folding.analysis.cost import CALL, ticks_of
from folding.graph.interface import describe, type_name
from onnxfold.reporting.arithmetic import assuming
from passes.precompute.splitting import Split
from passes.run import Run

_MOST_SHOWN = 8


@dataclass(frozen=True)
class Precomputed:
    """The model that runs once. Its times are estimates."""

    inputs: list[str]
    passed: list[str]  # its outputs, each as `float name[batch,64]`
    nodes: int
    share: float  # of the time of a run that was moved, at the sizes of the report's arithmetic
    shares: list[float]  # that share and the one with every dynamic axis at 64, the smaller first
    pays_from: int  # the number of runs from which the pair is faster than one model

    def lines(self) -> list[str]:
        moved = f"{self.share:.0%} of the estimated time now runs once. The first model passes these values on:"
        rest = len(self.passed) - _MOST_SHOWN
        return [moved, *self.passed[:_MOST_SHOWN], *([f"and {rest} more"] if rest > 0 else [])]


def precomputed(run: Run, split: Split, shapes: Mapping[str, Sequence[int]]) -> Precomputed:
    def estimate() -> tuple[float, int]:
        moved, left, first = (sum(map(ticks_of, nodes)) for nodes in (split.moved, run.module.graph, split.first))
        return moved / max(moved + left, 1), (CALL + first) // max(moved, 1) + 1

    with assuming(run, shapes):
        share, pays_from = estimate()
    graph = split.once.proto.graph
    passed = [f"{type_name(info.type)} {describe(info)}" for info in split.passed]
    nodes = sum(node.op_type != "Constant" for node in graph.node)
    return Precomputed(
        [info.name for info in graph.input], passed, nodes, share, sorted((share, estimate()[0])), pays_from
    )
