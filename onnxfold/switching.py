"""onnxsim's way of calling, for those who switch over."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import ModelProto

from folding.errors import OnnxFoldError, listing, nearest
from onnxfold.command.parsing import parse_size
from onnxfold.optimization import Optimization, PathLike, load, options_from

Shapes = Mapping[str | None, Sequence[int]]

# onnxsim's optimizers that have a counterpart here.
_RULES = {
    "fuse_bn_into_conv": "batch_norm_into_weights",
    "fuse_add_bias_into_conv": "bias_into_weights",
    "fuse_matmul_add_bias_into_gemm": "matmul_add_to_gemm",
    "fuse_pad_into_conv": "pad_into_conv",
    "fuse_transpose_into_gemm": "transpose_into_gemm",
    "fuse_consecutive_transposes": "transpose_chain",
    "fuse_consecutive_slices": "slice_chain",
    "fuse_consecutive_concats": "concat_chain",
    "eliminate_common_subexpression": "repeat",
    "eliminate_duplicate_initializer": "share",
    "eliminate_if_with_const_cond": "branches",
    "eliminate_nop_dropout": "inference_dropout",
}


def outputs_without(outputs: Sequence[str], unused: Iterable[str]) -> list[str]:
    unused = list(unused)
    for name in unused:
        if name not in outputs:
            raise OnnxFoldError(f'the model has no output "{name}"{nearest(name, outputs)}; it has: {listing(outputs)}')
    return [name for name in outputs if name not in unused]


def simplify(
    model: ModelProto | PathLike,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes | None = None,
    test_input_shapes: Shapes | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    *,
    custom_lib: None = None,
    include_subgraph: bool = True,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str | int | None = None,
    mutable_initializer: bool = True,
    input_shapes: Shapes | None = None,
    **options: Any,
) -> tuple[ModelProto, bool]:
    """Optimize a model, and give it with whether all is well. Further keywords are those of `optimize`.

    With `check_n` or `input_data`, the flag is that of `check`; without, it only says that nothing failed.
    Shapes, dynamic axes and subgraphs are always handled, so the arguments about them have no effect.
    """
    if custom_lib:
        raise OnnxFoldError("onnxfold does not fold with onnxruntime: use register_kernel in place of custom_lib")
    stored = load(model)
    skipped = [_RULES[name] for name in skipped_optimizers or () if name in _RULES]
    skipped += ["batch_norm_into_weights"] * skip_fuse_bn + ["fold"] * skip_constant_folding
    options["skip_passes"] = [*options_from(options).skip_passes, *skipped]
    if shapes := overwrite_input_shapes or (None if dynamic_input_shape else input_shapes):
        options["input_shape"] = {name or "": shape for name, shape in shapes.items()}
    if unused_output:
        options["outputs"] = outputs_without([info.name for info in stored.proto.graph.output], unused_output)
    if tensor_size_threshold is not None:
        options["max_growth"] = parse_size(str(tensor_size_threshold))
    if not mutable_initializer:
        options["freeze_initializers"] = True
    optimization = Optimization(stored, options_from(options), folding_only=not perform_optimization)
    ok = True
    if check_n or input_data:
        from onnxfold.checking.check import compare

        shapes = test_input_shapes or input_shapes
        ok = compare(model, optimization, input_data, shapes={name or "": s for name, s in (shapes or {}).items()}).ok
    return stored.whole(), ok
