"""onnxsim's and onnxslim's ways of calling, for those who switch over."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from onnx import ModelProto

from folding.errors import OnnxFoldError
from onnxfold.checking.verdict import Verdict
from onnxfold.command.parsing import parse_shapes, parse_size
from onnxfold.keywords import Keywords
from onnxfold.optimization import Optimization, PathLike, as_path, load, options_from
from onnxfold.peers.advice import advice_on
from onnxfold.peers.request import ALL_REWRITES, Request

Shapes = Mapping[str, Sequence[int]] | Mapping[str | None, Sequence[int]]

# Of the keywords that are not taken, those whose default over there is neither None nor False.
_DEFAULTS = {
    "initializers_as_constants": True,
    "input_fill": "random",
    "gemm_fusion_backend": "ort_cpu",
    "external_data_threshold": "100MB",
    "gradient_precision": "fp32",
}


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
    custom_lib: None = None,
    include_subgraph: bool = True,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str | int | None = None,
    mutable_initializer: bool = True,
    *,
    import_custom_schemas: bool = True,
    input_shapes: Shapes | None = None,
    check_rtol: float | None = None,
    check_atol: float | None = None,
    output_path: PathLike | None = None,
    target_opset: int | None = None,
    target_opset_version: int | None = None,
    **options: Unpack[Keywords],
) -> tuple[ModelProto, bool]:
    """Optimize a model, and give it with whether all is well. Further keywords are those of `optimize`.

    With `check_n` or `input_data`, the flag is that of `check`; without, it only says that nothing failed.
    Shapes, dynamic axes and subgraphs are always handled, so the arguments about them have no effect.
    """
    keywords = _own({**options, "custom_lib": custom_lib})
    if tensor_size_threshold is not None:
        keywords["max_growth"] = parse_size(str(tensor_size_threshold))
    if target_opset or target_opset_version:
        keywords["opset"] = target_opset or target_opset_version
    if not mutable_initializer:
        keywords["freeze_initializers"] = True
    skips = {
        "fuse_bn_into_conv": skip_fuse_bn,
        "constant_folding": skip_constant_folding,
        ALL_REWRITES: not perform_optimization,
    }
    skipped = [*_words(skipped_optimizers), *(name for name in skips if skips[name])]
    request = Request(unused_outputs=_words(unused_output), skipped=skipped)
    request.add_onnxsim_shapes(overwrite_input_shapes or (None if dynamic_input_shape else input_shapes) or {})
    test_shapes = test_input_shapes or (input_shapes if dynamic_input_shape else None) or {}
    request.test_shapes = {name or "": shape for name, shape in test_shapes.items()}

    optimization = _optimized(model, request, keywords)
    verdict = None
    if check_n or input_data:
        verdict = _checked(model, request, optimization, input_data, check_rtol, check_atol)
    result = optimization.model.whole()
    if output_path is not None and not (verdict is not None and verdict.differs):
        optimization.save(as_path(output_path))
    return result, verdict is None or verdict.ok


def slim(
    model: ModelProto | PathLike,
    output_model: PathLike | None = None,
    *,
    model_check: bool = False,
    model_check_inputs: Sequence[str] | None = None,
    input_shapes: Sequence[str] | None = None,
    skip_optimizations: Sequence[str] | None = None,
    skip_fusion_patterns: Sequence[str] | None = None,
    size_threshold: int | str | None = None,
    save_as_external_data: bool = False,
    no_shape_infer: bool = False,
    verbose: bool = False,
    **options: Unpack[Keywords],
) -> ModelProto | None:
    """Optimize a model, and give it, or with `output_model` write it. Further keywords are those of `optimize`.

    A `model_check` that does not pass is an `OnnxFoldError`. `no_shape_infer` and `verbose` have no effect.
    """
    keywords = _own(options)
    if size_threshold:
        keywords["max_growth"] = parse_size(str(size_threshold))
    request = Request(skipped=[*_words(skip_optimizations), *_words(skip_fusion_patterns)])
    request.shapes |= parse_shapes(_words(input_shapes))
    request.add_test_inputs(_words(model_check_inputs))

    optimization = _optimized(model, request, keywords)
    if model_check and not (verdict := _checked(model, request, optimization)).ok:
        raise OnnxFoldError(f"the check {verdict.summary}")
    if not output_model:
        return optimization.model.whole()
    optimization.save(as_path(output_model), save_as_external_data)
    return None


def _own(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the peers' keywords that are not taken here. Raise an error with advice if one asks for something."""
    for name, value in keywords.items():
        if value and value != _DEFAULTS.get(name) and (advice := advice_on(name)):
            raise OnnxFoldError(advice)
    if not keywords.get("initializers_as_constants", True):
        raise OnnxFoldError(str(advice_on("initializers_as_constants")))
    return {name: value for name, value in keywords.items() if not advice_on(name)}


def _words(given: Iterable[str] | None) -> list[str]:
    words = [given] if isinstance(given, str) else list(given or ())
    if isinstance(given, Mapping) or not all(isinstance(word, str) for word in words):
        raise OnnxFoldError(f"expected a list of strings, not {given!r}")
    return words


def _optimized(model: ModelProto | PathLike, request: Request, keywords: Mapping[str, Any]) -> Optimization:
    options, stored = options_from(keywords, one_model=True), load(model)
    optimization = Optimization(stored, request.prepare(stored, options), request.folding_only)
    optimization.set_inputs(request.feeds(stored.proto.graph), request.test_shapes)
    optimization.time()
    return optimization


def _checked(
    model: ModelProto | PathLike,
    request: Request,
    optimization: Optimization,
    inputs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verdict:
    from onnxfold.checking.check import compare

    inputs = inputs or request.feeds(optimization.model.proto.graph)
    return compare(request.freed or model, optimization, inputs, rtol, atol)
