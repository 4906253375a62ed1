"""The tools that have no command of their own: `python tools.py NAME IN OUT`, each at its default settings."""

import shutil
import sys
from pathlib import Path


def has_data_file(source: Path) -> bool:
    return any(source.parent.glob(f"{source.name}?data"))


def onnxscript(source: Path, target: Path) -> None:
    import onnx_ir
    from onnxscript import optimizer

    model = optimizer.optimize(onnx_ir.load(source))
    onnx_ir.save(model, target, external_data=f"{target.name}.data" if has_data_file(source) else None)


def onnxruntime(source: Path, target: Path) -> None:
    """The basic level is the one whose results are standard ONNX."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.optimized_model_filepath = str(target)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    if has_data_file(source):
        setting = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(setting, f"{target.name}.data")
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def copy(source: Path, target: Path) -> None:
    """The floor for a Python tool: import onnx, and copy the files."""
    import onnx  # noqa: F401

    shutil.copyfile(source, target)
    for data in source.parent.glob(f"{source.name}?data"):
        shutil.copyfile(data, target.with_name(data.name))


if __name__ == "__main__":
    {"onnxscript": onnxscript, "onnxruntime": onnxruntime, "copy": copy}[sys.argv[1]](*map(Path, sys.argv[2:]))
