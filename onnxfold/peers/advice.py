"""What to do instead, for each flag and keyword of onnxsim and onnxslim that onnxfold does not take."""

import re

_QUANTIZERS = "dynamic|ternary|weight_only|static|qoperator|fp8"

# By patterns for the names, which are spelled as keywords.
_ADVICE = {
    rf"({_QUANTIZERS})_quantize\w*|fp8_format|calibration_(dataset|samples|method)": (
        "onnxfold does not quantize, so run onnxruntime.quantization on its result"
    ),
    "dtype|fp16_quantize|bf16_quantize": (
        "onnxfold keeps the model's types, so convert its result, for instance with onnxruntime.transformers.float16"
    ),
    r"emit_(mlir|coreml|tflite)|mlir_target|onnx_mlir|(coreml|tflite)_\w+": (
        "onnxfold writes only ONNX, so give its result to the converter"
    ),
    "custom_lib": "onnxfold does not fold with onnxruntime, so give your op a kernel with onnxfold.register_kernel",
    "providers|cuda": "leave it out, as onnxfold folds with NumPy and checks on the CPU",
    "enable_onnxruntime_optimization": "let onnxruntime save the result, by its optimized_model_filepath",
    "enable_optimization|extra_optimizers|list_(default|other)_optimizers|gemm_fusion_backend|range_opt": (
        "leave it out, as all of onnxfold's rules are on (docs/reference/rewrites.md lists them)"
    ),
    "custom_rewriter|function_rewrite_rules": "apply your rewrites to the model before or after onnxfold",
    "initializers_as_(non_)?constants": (
        "make the weights inputs too, as torch.onnx.export's keep_initializers_as_inputs does, and they stay untouched"
    ),
    "external_data_threshold": "weights stay where they were, up to 2 GB; --external-data moves them to a data file",
    "input_fill": "the check makes up its own inputs; --check-inputs FILE.npz gives it yours",
    "certify|check_hazards|check_gradients|gradient_precision": (
        "--check compares the two models in onnxruntime, and --exact allows only changes that keep every bit"
    ),
    "profile|ort_profile|merge_ort_profile": "--time --report FILE.html shows the model's time for each op",
    "graph_diff|node_reduction_plot|dump_to_disk": "--report FILE.html or FILE.json lists the counts and every change",
    "inspect": "`onnxfold IN` without OUT shows a model's counts and writes nothing",
}


def advice_on(name: str) -> str | None:
    """Give the whole message for a flag or keyword that is not taken, or None for any other name."""
    keyword = name.removeprefix("--").replace("-", "_")
    for pattern, advice in _ADVICE.items():
        if re.fullmatch(pattern, keyword):
            return f"{name} is not an option of onnxfold: {advice}"
    return None
