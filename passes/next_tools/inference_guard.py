"""A fold can be right and still break a model: ONNX's shape inference, which runtimes load it by, then sees more.

So the result is tried on it. If it is rejected and the original is not, the run is made again with the nodes at fault
left alone. A model that breaks the spec in a way that only onnxruntime's inference would see is left alone as a whole.
"""

import sys
from collections.abc import Callable, Container, Iterable, Iterator

from onnx import ModelProto, checker, shape_inference

from folding import limits
from folding.errors import NotChanged, Reason
from folding.graph.annotations import declared_dims
from folding.graph.indexing import Indexer
from folding.graph.ir import Module, Node, label_of
from folding.shapes.dims import Shape
from folding.storage.model import StoredModel, tensors_of
from passes.constants.invalid_readers import DISPUTED
from passes.run import Run

_MAY_BREACH = ("Pool", "Loss", "If", "ConvTranspose", "MeanVarianceNormalization")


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


def _breach(node: Node) -> str:
    """Say how a node breaks the spec, if onnxruntime runs it only as long as its own inference does not see that."""
    attributes, shapes = node.operation.attributes, [value.fact.shape if value else None for value in node.inputs]
    if node.kind.endswith("Pool") and attributes.get("auto_pad") == "VALID" and any(attributes.get("pads") or ()):
        return "has pads beside auto_pad"
    is_same_size = attributes.get("auto_pad", "").startswith("SAME")
    if node.kind.endswith("Pool") and is_same_size and set(attributes.get("dilations") or ()) - {1}:
        return "has dilations beside auto_pad, which onnxruntime sizes in two ways"
    if node.kind == "MeanVarianceNormalization" and shapes[0] and max(attributes.get("axes") or [0]) >= len(shapes[0]):
        return "has more axes than its input"
    if node.kind.endswith("Loss") and node.operation.known:
        scores, labels, weights = (*shapes, None)[:3]
        if _may_differ(scores and scores[:1] + scores[2:], labels) or _may_differ(scores and scores[1:2], weights):
            return "has labels or weights that do not fit its scores"
    if node.kind == "ConvTranspose" and shapes[0]:
        sizes = zip(attributes.get("output_shape", ()), shapes[0][2:])
        if any(isinstance(own, int) and wanted < own for wanted, own in sizes):
            return "has an output_shape that is smaller than its input"
    if node.kind == "If" and node.operation.version < 11 and have_different_shapes(node):
        return "has branches of different shapes, which If allows only from opset 11"
    return ""


def have_different_shapes(node: Node) -> bool:
    """Tell whether inference may find that the branches of an If give different shapes."""
    results = zip(*([v and v.fact.shape for v in branch.sink.inputs] for branch in node.subgraphs.values()))
    return any(_may_differ(*pair) for pair in results)


def _may_differ(a: Shape | None, b: Shape | None) -> bool:
    """Tell whether inference would take two shapes for different. It takes a fixed size for that of both."""
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(x != y and int in (type(x), type(y)) for x, y in zip(a, b))


def _is_doubtful(node: Node) -> bool:
    if node.subgraphs or (node.refusal and node.refusal.reason in DISPUTED):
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
    if any(map(_miscounts_windows, module.nodes())):  # then inference has its own idea of all that follows
        for dim in (dim for info in graph.value_info for dim in declared_dims(info) or ()):
            dim.ClearField("dim_value")
    kept = [info for info in graph.value_info if info.name not in unknown]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    for dim in (dim for info in graph.output if info.name in unknown for dim in declared_dims(info) or ()):
        dim.ClearField("dim_value")


def _new_objection(run: Run, original: bytes) -> str:
    """Give what inference says against the result but not the original. Drop stale annotations if that helps."""
    model = run.module.model
    # Nothing else checks the types that a user's own kernel gives.
    foreign = any(node.operation.known and node.operation.domain for node, _ in run.log.changes)
    if not run.log.is_rewritten or not (foreign or any(map(_is_doubtful, run.module.nodes()))):
        return ""
    if not _objection(model, result := model.proto.SerializeToString()):
        return ""
    if _objection(model, original):  # a runtime may load it all the same, as its own inference sees less
        is_new = any(map(_miscounts_windows, run.module.nodes())) or not _objection(model, original, annotated=False)
        return _objection(model, result, annotated=False) if is_new else ""
    _forget_sizes(run.module)
    return _objection(model, model.proto.SerializeToString())


def breaches(nodes: Iterable[Node]) -> Iterator[tuple[Node, str]]:
    """Yield the nodes that break the spec in a way that only onnxruntime's inference would see, each with how."""
    return ((node, how) for node in nodes if node.kind.endswith(_MAY_BREACH) and (how := _breach(node)))


def objection_after_conversion(run: Run, original: bytes) -> str:
    """Give what inference says against a model at its new opset, but did not say at the old one."""
    model = run.module.model
    if not _objection(model, model.proto.SerializeToString()) or _objection(model, original):
        return ""
    _forget_sizes(run.module)
    return _objection(model, model.proto.SerializeToString())


def guarded(
    run: Run, original: bytes, index: Callable[[ModelProto], Indexer], attempt: Callable[[Indexer], Run]
) -> Run:
    """Give the run if inference accepts its result, or else one that gives up as few edits as a bounded search can."""

    def without(positions: Container[int]) -> Run:
        indexer = index(ModelProto.FromString(original))
        for position, node in enumerate(indexer.module.nodes()):
            node.frozen = node.frozen or (refusal if position in positions else None)
        return attempt(indexer)

    nodes = run.module.nodes() if run.log.is_rewritten else ()
    for invalid, how in breaches(nodes):
        why = f'{invalid.kind} "{label_of(invalid)}" {how}, so any edit could keep the model from loading'
        refusal = NotChanged(Reason.RUNTIMES_DISAGREE, why)
        run = without(range(sys.maxsize))
        _new_objection(run, original)  # for the annotations that it drops
        return run
    if not (objection := _new_objection(run, original)):
        return run
    refusal = NotChanged(Reason.RUNTIMES_DISAGREE, f"ONNX's shape inference would reject the result: {objection}")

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
