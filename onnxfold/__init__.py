"""A constant-folding optimizer for ONNX models that explains every refusal."""

from folding.errors import NotChanged, OnnxFoldError, Reason
from onnxfold.api import Result, check, fold_constants, optimize
from onnxfold.extension import register_kernel
from onnxfold.reporting.report import Status
from onnxfold.switching import simplify

__version__ = "0.1.0"

__all__ = [
    "NotChanged",
    "OnnxFoldError",
    "Reason",
    "Result",
    "Status",
    "check",
    "fold_constants",
    "optimize",
    "register_kernel",
    "simplify",
]
