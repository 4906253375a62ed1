"""What is wrong with a result although the run did what it could, and the refusals that a user should hear of."""

from collections import Counter
from collections.abc import Iterator

from onnx import ModelProto, TypeProto

from folding.errors import NotChanged, Reason, Stopped, listing
from folding.graph.ir import Node
from folding.kernels.registry import OWN_DOMAINS
from onnxfold.reporting.causes import named, own_refusal
from passes.run import Run

# Folding the node would be unsafe or is not possible, and no option changes that.
_UNSAFE = {Reason.UNDEFINED_RESULT, Reason.RUNTIMES_DISAGREE, Reason.DUPLICATE_INDICES, Reason.UNKNOWN_OP}
_UNSAFE |= {Reason.NO_KERNEL, Reason.UNSUPPORTED_OPSET, Reason.TOO_MUCH_WORK, Reason.TOO_LARGE}
# The node is invalid, or onnxfold has a bug. That is worth a line even if the node works on data.
_FAULTY = {Reason.BAD_ARITY, Reason.BAD_ATTRIBUTE, Reason.DTYPE_MISMATCH, Reason.RANK_MISMATCH, Reason.SHAPE_MISMATCH}
_FAULTY |= {Reason.BAD_AXIS, Reason.OUT_OF_BOUNDS, Reason.BAD_ARGUMENT, Reason.INTERNAL_ERROR}


def notable_refusals(run: Run) -> Iterator[tuple[Node, NotChanged]]:
    """Yield the nodes that are unsafe to fold, invalid, or unwanted in the result. Other refusals cost nothing."""
    for node in run.module.nodes():
        refusal = own_refusal(node) if node.refusal or node.remark or node.frozen else None
        if refusal is None or isinstance(refusal, Stopped):
            continue
        is_unwanted = run.avoids(node) or node.operation.domain in OWN_DOMAINS
        is_faulty = refusal.reason in _FAULTY and (
            refusal is not node.remark or refusal.reason == Reason.INTERNAL_ERROR
        )
        if is_unwanted or is_faulty or (refusal.reason in _UNSAFE and all(v.fact.constant for v in node.reads())):
            yield node, refusal


def warnings_of(run: Run, result: ModelProto) -> Iterator[str]:
    yield from run.interface.warnings
    chosen = result.graph.output if run.options.outputs else ()
    if untyped := [f'"{info.name}"' for info in chosen if not _is_complete(info.type)]:
        yield f"the type or rank of the output {listing(untyped, 3)} is unknown, which ONNX's checker rejects"
    nodes = run.module.nodes() if run.options.avoid_ops else ()
    if left := Counter(node.operation.op_type for node in nodes if run.avoids(node)):
        yield f"avoided ops are left: {listing(f'{op} {count:,}' for op, count in left.most_common())}"
    if run.options.max_rank is not None:
        yield from _too_many_axes(run)
    # A MatMulNBits is sensitive only because it may quantize its input, which the ops that replace it do not.
    magnified = {node: to for node, to in run.log.magnified.items() if not (run.avoids(to) and "NBits" in to.kind)}
    if magnified:
        kinds = listing(dict.fromkeys(node.operation.op_type for node in magnified), 4)
        reader = named(next(iter(magnified.values())))
        yield f"the ops that replace {kinds} round differently, and {reader} could magnify that"
    if keys := run.log.lost_metadata:
        why = f"IR version {result.ir_version} cannot hold the metadata of nodes"
        yield f"{why}, so it was removed: {listing(keys, 30)}"
    if run.log.limit:
        yield run.log.limit.detail


def _too_many_axes(run: Run) -> Iterator[str]:
    values = {value: None for node in run.module.nodes() for value in (*node.inputs, *node.outputs) if value}
    left = [f'"{value.name}"' for value in values if run.has_too_many_axes(value)]
    unknown = [f'"{value.name}"' for value in values if value.fact.dtype and value.fact.shape is None]
    most = run.options.max_rank
    found = {f"values of more than {most} axes are left": left, "values of unknown rank may have more": unknown}
    return (f"{what}: {len(names):,}, such as {names[0]}" for what, names in found.items() if names)


def _is_complete(kind: TypeProto) -> bool:
    if kind.HasField("tensor_type"):
        return bool(kind.tensor_type.elem_type) and kind.tensor_type.HasField("shape")
    return kind.WhichOneof("value") is not None
