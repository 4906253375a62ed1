"""The estimated arithmetic of one run of the model, before and after."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from folding.analysis.work import arithmetic_of, runs_of
from folding.graph.annotations import InputAxis
from folding.graph.ir import UNSWEPT, Node
from folding.ops.traits import PRODUCTS, figures_of
from folding.shapes.dims import NOMINAL_SIZE, Atom
from passes.run import Run

_DOUBT = 1.1  # the factor by which sizes that nobody knows may change a figure that is still shown


@dataclass(frozen=True)
class Arithmetic:
    """Multiply-adds and element operations. Constants and shape values count as free, and a call as one cheap op."""

    before: int
    after: int
    sizes: dict[str, int]  # that were assumed for the dynamic axes of the inputs
    is_known: bool = True  # False if much of the work has sizes that depend on data or cannot be inferred


@contextmanager
def assuming(run: Run, shapes: Mapping[str, Sequence[int]], unknown: int = 1) -> Iterator[None]:
    """Let all estimates be for inputs of these shapes. A size that does not follow from them counts as `unknown`."""

    def size_of(atom: Atom) -> int:
        axis = atom.origin
        is_given = isinstance(axis, InputAxis) and axis.axis < len(shapes.get(axis.input, ()))
        return shapes[axis.input][axis.axis] if is_given and isinstance(axis, InputAxis) else unknown

    with ExitStack() as stack:
        for each in dict.fromkeys((run, run.first)):
            stack.enter_context(each.sweep.facts.algebra.assuming(size_of))
        yield


def estimate_arithmetic(run: Run, shapes: Mapping[str, Sequence[int]], sizes: dict[str, int]) -> Arithmetic:
    """Count both models. Nodes that were removed still have their facts, so the original need not be read again."""
    first = run.first.module.graph
    gone = {node: None for node, _ in run.log.changes if not node.alive and node.graph.root is first}
    models = [node for node in (*first.walk(), *gone) if node.proto], list(run.module.graph.walk())

    def counts(unknown: int) -> list[int]:
        with assuming(run, shapes, unknown):
            return [sum(map(_arithmetic, nodes)) for nodes in models]

    before, after = least = counts(1)
    most = counts(NOMINAL_SIZE) if run.first.sweep.facts.algebra.atoms else least
    with assuming(run, shapes):
        guessed = sum(_arithmetic(node) for node in models[0] if _has_unknown_shape(node))
    is_known = all(a <= _DOUBT * b for a, b in zip(most, least)) and before <= _DOUBT * (before - guessed)
    is_known = is_known and not any(map(_hides_its_work, models[0]))
    return Arithmetic(before, after, sizes, is_known)


def _arithmetic(node: Node) -> int:
    own = 0 if node.subgraphs else arithmetic_of(node)
    never_ran = own and any(value and value.fact is UNSWEPT for value in node.outputs)
    return own * runs_of(node.graph) if own and not never_ran else 0


def _has_unknown_shape(node: Node) -> bool:
    return any(value.fact.shape is None and value.fact is not UNSWEPT for value in node.outputs if value)


def _hides_its_work(node: Node) -> bool:
    """Tell whether a node may be heavy, and its arithmetic cannot be counted."""
    if node.kind in PRODUCTS or figures_of(node.kind).weights:
        return _has_unknown_shape(node)
    is_heavy = node.kind in ("LSTM", "GRU", "RNN") or "Attention" in node.kind.partition("::")[2]
    return is_heavy or not node.operation.known
