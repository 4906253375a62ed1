"""What comes before a conversion to another opset."""

from __future__ import annotations

from dataclasses import replace

from onnx import ModelProto

from folding import limits
from folding.errors import OnnxFoldError
from folding.graph import versions
from folding.graph.functions import inlined
from folding.ops.schemas import has_op, newest_opset, standard_op_types
from folding.storage.model import StoredModel, tensors_of
from passes.opsets.converting import name_at
from passes.options import Options


def prepared(model: StoredModel, target: int) -> ModelProto:
    """Give the model in a form that the passes can convert, or raise an error if there is none."""
    proto, source = model.proto, versions.opset_of(model.proto)
    if proto.training_info:
        raise OnnxFoldError("--opset cannot convert a model that holds a training algorithm")
    if source > newest_opset():
        raise OnnxFoldError(f"the model has opset {source}, and the newest that can be converted is {newest_opset()}")
    if not source and proto.opset_import:  # it has only ops of other domains so far
        versions.set_opset(proto, target)
    elif source < limits.OLDEST_OPSET:
        proto = _modernized(model)
    return inlined(proto) if proto.functions and not versions.may_hold_functions(target) else proto


def _modernized(model: StoredModel) -> ModelProto:
    """Let ONNX's converter take a model to the oldest opset that the passes know. Its weights stay on disk."""
    from onnx import version_converter

    model.restore(tensor for tensor in tensors_of(model.proto) if model.bytes_of(tensor) < 4096)
    try:
        return version_converter.convert_version(model.proto, limits.OLDEST_OPSET)
    except Exception as error:  # the converter's own classes are not exported
        cause = " ".join(str(error).split())[-200:]
        raise OnnxFoldError(f"onnx cannot convert this model to opset {limits.OLDEST_OPSET}: {cause}") from None


def options_before(options: Options, source: int) -> Options:
    """Give the options for the run at the model's own opset.

    It avoids the ops that the target lacks, so that any rule may remove them and none brings them in. What the user
    avoids waits for the run at the target, which may have better ways to spell it.
    """
    target = options.opset or source
    missing = {op for op in standard_op_types() if has_op(op, source) and not has_op(name_at(op, target), target)}
    return replace(
        options, avoid_ops=missing - set(options.skip_ops), max_rank=None, write_shapes=False, tie_weights=False
    )
