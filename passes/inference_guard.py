"""A fold can be right and still break a model: ONNX's shape inference, which runtimes load it by, then sees more.

It rejects a node that is invalid but need not run, one whose shape the runtime computes otherwise, and a stale
annotation. The folds that would plainly show it such a node are refused, and what is left is tried on the result.
"""

from collections.abc import Sequence

from onnx import ModelProto, checker, shape_inference

from folding.dtypes import INTEGERS
from folding.errors import NotChanged, Reason
from folding.graph.annotations import declared_dims
from folding.graph.ir import Module, Node, Value, computed_constants, label_of
from folding.storage.model import StoredModel, tensors_of
from passes.run import Run

_INVALID = (Reason.RANK_MISMATCH, Reason.SHAPE_MISMATCH, Reason.BAD_AXIS, Reason.BAD_ARGUMENT)
_DISPUTED = (Reason.RUNTIMES_DISAGREE, Reason.UNDEFINED_RESULT)
_SIZED_BY_ARGUMENTS = ("Slice", "Squeeze", "Reshape", "Resize", "Upsample", "Concat")


class Concealed(NotChanged):
    """A refusal that holds only as long as the node that would be rejected stays."""


def kept_from_inference(nodes: Sequence[Node]) -> set[Node]:
    """Refuse the nodes that compute the constants which such a node reads."""
    unseen: dict[Node, Node] = {}  # with the node that it would reject
    for node in reversed(nodes):
        if not (node.refusal or node.graph.owner or node in unseen):
            continue
        reason, reads = node.refusal and node.refusal.reason, list[Value | None]()
        if node in unseen or (node.graph.owner and (reason in _INVALID or _divides_by_zero(node))):
            reads = node.inputs
        elif reason in _DISPUTED and node.kind in _SIZED_BY_ARGUMENTS:
            reads = node.inputs[node.kind != "Concat" :]
        for producer in filter(None, (value.producer for value in computed_constants(reads))):
            rejected = unseen[producer] = unseen.get(node, node)
            detail = f'with its result in sight, ONNX\'s shape inference may reject "{label_of(rejected)}"'
            producer.refusal = Concealed(Reason.RUNTIMES_DISAGREE, detail)
    return set(unseen)


def _divides_by_zero(node: Node) -> bool:
    """onnxruntime looks at a stored divisor when it loads the model."""
    divisor = node.inputs[-1].fact.tensor if node.kind in ("Div", "Mod") and node.inputs and node.inputs[-1] else None
    return divisor is not None and divisor.dtype in INTEGERS and not divisor.array().all()


def _miscounts_windows(node: Node) -> bool:
    """Whether inference may count a pooling's last window otherwise than runtimes do."""
    attributes = node.operation.attributes
    return node.kind.endswith("Pool") and bool(
        attributes.get("ceil_mode") or attributes.get("auto_pad", "NOTSET") != "NOTSET"
    )


def _has_unequal_branches(node: Node) -> bool:
    """Before opset 11 both must give one shape. Only onnxruntime's own inference holds them to it."""
    if node.kind != "If" or node.operation.version >= 11:
        return False
    for values in zip(*(branch.sink.inputs for branch in node.subgraphs.values())):
        shapes = [value.fact.shape for value in values if value and value.fact.shape is not None]
        sizes = ({size for size in axis if isinstance(size, int)} for axis in zip(*shapes))
        if len(set(map(len, shapes))) > 1 or any(len(own) > 1 for own in sizes):
            return True
    return False


def _is_doubtful(node: Node) -> bool:
    if node.subgraphs or (node.refusal and node.refusal.reason in _DISPUTED) or _miscounts_windows(node):
        return True
    return node.operation.known and any(value and value.fact.shape is None for value in node.outputs)


def _objection(model: StoredModel, serialized: bytes, annotated: bool = True) -> str:
    """What strict inference says against a model without its weights, if anything."""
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


def new_objection(run: Run, original: bytes) -> str:
    """What inference says against the committed result but not the original. Stale annotations go, if that helps."""
    model = run.module.model
    # Nothing else checks the types that a user's own kernel gives.
    foreign = any(node.operation.known and node.operation.domain for node, _ in run.changes)
    if not (foreign or any(map(_is_doubtful, run.module.nodes()))):
        return ""
    if unequal := next(filter(_has_unequal_branches, run.module.nodes()), None):
        return f'the branches of "{label_of(unequal)}" differ in shape, which If allows only from opset 11'
    if not _objection(model, result := model.proto.SerializeToString()):
        return ""
    if _objection(model, original):  # a runtime may load it all the same, as its own inference sees less
        return _objection(model, result, annotated=False) if any(map(_miscounts_windows, run.module.nodes())) else ""
    _forget_sizes(run.module)
    return _objection(model, model.proto.SerializeToString())
