"""A fold can be right and still break a model: ONNX's shape inference, which runtimes load it by, then sees more.

So the result is tried on it. If it is rejected and the original is not, the run is made again with the nodes at fault
left alone.
"""

from collections.abc import Callable, Collection

from onnx import ModelProto, checker, shape_inference

from folding import limits
from folding.errors import NotChanged, Reason
from folding.graph.annotations import declared_dims
from folding.graph.indexing import Indexer
from folding.graph.ir import Module, Node, label_of
from folding.storage.model import StoredModel, tensors_of
from passes.constants.concealment import DISPUTED
from passes.run import Run


class _AtFault(NotChanged):
    """The refusal of a node that is left alone for the sake of inference."""


def _miscounts_windows(node: Node) -> bool:
    """Tell whether inference may count a pooling's last window otherwise than runtimes do."""
    attributes = node.operation.attributes
    return node.kind.endswith("Pool") and bool(
        attributes.get("ceil_mode") or attributes.get("auto_pad", "NOTSET") != "NOTSET"
    )


def _stretches_input(node: Node) -> bool:
    """Tell whether a PRelu's result may have another shape than its input.

    Inference gives it the shape of the input, which onnxruntime stretches to fit the slope.
    """
    return node.kind == "PRelu" and len({v.fact.shape for v in (node.inputs[0], node.outputs[0]) if v}) > 1


def _has_unequal_branches(node: Node) -> bool:
    """Tell whether the branches of an If before opset 11 may give different shapes, which the spec forbids.

    Only onnxruntime's own inference holds them to it.
    """
    if node.kind != "If" or node.operation.version >= 11 or isinstance(node.frozen, _AtFault):
        return False
    for values in zip(*(branch.sink.inputs for branch in node.subgraphs.values())):
        shapes = [value.fact.shape for value in values if value and value.fact.shape is not None]
        # It also takes a size that is fixed in one branch for that of the other.
        sizes = ({size if isinstance(size, int) else None for size in axis} for axis in zip(*shapes))
        if len(set(map(len, shapes))) > 1 or any(len(own) > 1 for own in sizes):
            return True
    return False


def _lacks_labels(node: Node) -> bool:
    """Tell whether a loss has other labels than its scores have places, which only onnxruntime's inference sees."""
    if node.kind != "SoftmaxCrossEntropyLoss":
        return False
    scores, labels = ((value and value.fact.shape) or () for value in (*node.inputs, None)[:2])
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(scores[:1] + scores[2:], labels))


def _ignores_pads(node: Node) -> bool:
    """Tell whether a pool has `pads` beside VALID, which the spec forbids. Inference counts them, and kernels do not.

    onnxruntime then plans its buffers for the wrong shape, so any edit may make the model fail.
    """
    attributes = node.operation.attributes
    return node.kind.endswith("Pool") and attributes.get("auto_pad") == "VALID" and any(attributes.get("pads") or ())


def _is_doubtful(node: Node) -> bool:
    if node.subgraphs or (node.refusal and node.refusal.reason in DISPUTED):
        return True
    if node.kind.endswith("Loss"):  # onnxruntime runs it on labels and weights that inference rejects
        return True
    if _miscounts_windows(node) or _stretches_input(node) or "output_shape" in node.operation.settings:
        return True
    return node.operation.known and any(value and value.fact.shape is None for value in node.outputs)


def _objection(model: StoredModel, serialized: bytes, annotated: bool = True) -> str:
    """Give what strict inference says against a model without its weights, or an empty string."""
    proto = ModelProto.FromString(serialized)
    if not annotated:
        del proto.graph.value_info[:], proto.graph.output[:]
    model.restore(tensor for tensor in tensors_of(proto) if model.bytes_of(tensor) < 4096)  # they may be shapes
    try:
        shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError) as error:
        return " ".join(str(error).split())[-200:] or "no cause is given"
    return ""


def _forget_sizes(module: Module) -> None:
    """Drop the declared sizes of values for which ONNX may infer a shape, and the sweep has none to correct them by."""
    graph = module.model.proto.graph
    unknown = {
        v.name for node in module.graph if node.operation.known for v in node.outputs if v and v.fact.shape is None
    }
    kept = [info for info in graph.value_info if info.name not in unknown]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    for dim in (dim for info in graph.output if info.name in unknown for dim in declared_dims(info) or ()):
        dim.ClearField("dim_value")


def _new_objection(run: Run, original: bytes) -> str:
    """Give what inference says against the result but not the original. Drop stale annotations if that helps."""
    model = run.module.model
    # Nothing else checks the types that a user's own kernel gives.
    foreign = any(node.operation.known and node.operation.domain for node, _ in run.changes)
    if not run.changed or not (foreign or any(map(_is_doubtful, run.module.nodes()))):
        return ""
    if unequal := next(filter(_has_unequal_branches, run.module.nodes()), None):
        return f'the branches of "{label_of(unequal)}" differ in shape, which If allows only from opset 11'
    if loss := next(filter(_lacks_labels, run.module.nodes()), None):
        return f'the labels of "{label_of(loss)}" do not fit its scores'
    if pool := next(filter(_ignores_pads, run.module.nodes()), None):
        return f'"{label_of(pool)}" has pads beside auto_pad, so its inferred shape is wrong'
    if not _objection(model, result := model.proto.SerializeToString()):
        return ""
    if _objection(model, original):  # a runtime may load it all the same, as its own inference sees less
        return _objection(model, result, annotated=False) if any(map(_miscounts_windows, run.module.nodes())) else ""
    _forget_sizes(run.module)
    return _objection(model, model.proto.SerializeToString())


def guarded(
    run: Run, original: bytes, index: Callable[[ModelProto], Indexer], attempt: Callable[[Indexer], Run]
) -> Run:
    """Give the run if inference accepts its result, or else one that gives up as few edits as a bounded search can."""
    objection = _new_objection(run, original)
    if not objection:
        return run
    refusal = _AtFault(Reason.RUNTIMES_DISAGREE, f"ONNX's shape inference would reject the result: {objection}")

    def without(positions: Collection[int]) -> Run:
        indexer = index(ModelProto.FromString(original))
        nodes = list(indexer.module.nodes())
        for position in positions:
            _freeze(nodes[position], refusal)
        return attempt(indexer)

    # Start with every node left alone, and let go of halves, quarters and so on wherever that is accepted. Going
    # strictly from the last node to the first, a second run blames the same nodes.
    count = sum(1 for _ in index(ModelProto.FromString(original)).module.nodes())
    frozen, doubtful = set(range(count)), _halves(range(count))
    for _ in range(min(limits.GUARD_ATTEMPTS, limits.GUARD_VISITS // max(count, 1))):
        if not doubtful:
            break
        part = doubtful.pop()
        if _new_objection(without(frozen.difference(part)), original):
            doubtful += _halves(part)
        else:
            frozen.difference_update(part)
    run = without(frozen)
    _new_objection(run, original)  # for the annotations that it drops
    return run


def _halves(positions: range) -> list[range]:
    return [positions[: len(positions) // 2], positions[len(positions) // 2 :]] if len(positions) > 1 else []


def _freeze(node: Node, refusal: NotChanged) -> None:
    """Freeze a node and, for an If before opset 11, all that is in it, around it, or that it is computed from.

    What onnxruntime infers of such an If cannot be tried here.
    """
    node.frozen = node.frozen or refusal
    if node.kind != "If" or node.operation.version >= 11:
        return
    owner = node.graph.owner
    while owner:  # the copies in an unrolled loop would be frozen too, and a second run would go on
        owner.frozen = owner.frozen or refusal
        owner = owner.graph.owner
    pending, seen = [node], {node}
    while pending:
        current = pending.pop()
        current.frozen = current.frozen or refusal
        inner = [each for graph in current.subgraphs.values() for each in graph]
        others = {*inner, *filter(None, (value.producer for value in current.reads()))} - seen
        seen |= others
        pending += others
