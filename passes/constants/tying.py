"""`--tie-weights`: a weight that is the transpose of another is stored once.

Language models often use one matrix as their embedding table and, transposed, as their last layer. Exporters store it
twice. Here the second becomes a Transpose of the first, which runtimes compute once when they load the model.
"""

from collections import defaultdict
from collections.abc import Iterator

from folding.dtypes import Array
from folding.errors import NotChanged, Reason
from folding.graph.ir import Module, Node, Value
from folding.ops.traits import runtime_takes
from folding.storage.tensors import Tensor, block_indices
from passes.constants.pool import is_tied
from passes.run import Run

TIED_FROM = 64 << 10  # bytes
_PATCH = 8  # rows and columns, that tell nearly all pairs apart
TIED = NotChanged(Reason.GROWTH, "--tie-weights stores its result as the transpose of another weight")


def likely_ties(module: Module) -> Iterator[tuple[Value, Value]]:
    """Yield the pairs of a weight to keep and one that looks like its transpose. Only a patch of each is read."""
    for graph in module.graph.graphs():
        by_form = defaultdict[tuple[object, ...], list[Value]](list)
        for value in graph.stored:
            tensor = value.tensor
            if tensor and tensor.nbytes >= TIED_FROM and len(tensor.shape) == 2 and tensor.at_hand:
                by_form[tensor.dtype, *sorted(tensor.shape)].append(value)
        for values in by_form.values():
            patches = {value: _patch(value) for value in values} if _has_both_ways(values) else {}
            turned = {
                (patch.T.tobytes(), value.fact.shape and value.fact.shape[::-1]): value
                for value, patch in patches.items()
            }
            for value in sorted(patches, key=_is_table):  # a table stays, since only some of its rows are read
                other = turned.pop((patches[value].tobytes(), value.fact.shape), None)
                if other and other is not value and not is_tied(value):
                    turned.pop((patches[value].T.tobytes(), other.fact.shape), None)
                    yield other, value


def tie_weights(run: Run) -> None:
    for kept, copy in list(likely_ties(run.module)):
        assert kept.tensor and copy.tensor
        if runtime_takes("Transpose", kept.graph.opset, kept.tensor.dtype) and _is_transpose(kept.tensor, copy.tensor):
            node = Node(kept.graph.operations.standard("Transpose", {"perm": [1, 0]}), kept.graph)
            node.inputs, node.refusal = [kept], TIED
            turned = node.add_output(f"{kept.name}_transposed")
            turned.fact = copy.fact
            run.log.rewrites["tie_weights"] += 1
            run.log.examples.offer("tie_weights", [], [node], {copy: turned})
            run.editor.insert(node, kept.graph.sink.next)
            run.editor.forward(copy, turned, lambda name, value: True)
    run.collect("tie_weights")


def _has_both_ways(values: list[Value]) -> bool:
    shapes = [value.fact.shape or () for value in values]
    return len(values) > 1 and any(shape[::-1] in shapes for shape in set(shapes))


def _patch(value: Value) -> Array:
    assert value.tensor
    rows, columns = (slice(size // 2, size // 2 + _PATCH) for size in value.tensor.shape)
    patch = value.tensor.part((rows, columns)).copy()
    value.tensor.release()
    return patch


def _is_table(value: Value) -> bool:
    return any(reader.kind == "Gather" for reader in value.uses)


def _is_transpose(a: Tensor, b: Tensor) -> bool:
    """Compare the bits of two matrices, a few megabytes at a time."""
    a, b = (a, b) if a.shape[0] >= a.shape[1] else (b, a)
    for rows, columns in block_indices(a.shape, a.nbytes // a.shape[0] // a.shape[1]):
        is_same = a.part((rows, columns)).tobytes() == b.part((columns, rows)).T.tobytes()
        a.release()
        b.release()
        if not is_same:
            return False
    return True
