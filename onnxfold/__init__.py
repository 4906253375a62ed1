"""A constant-folding optimizer for ONNX models that explains every refusal."""

from folding.errors import OnnxFoldError, Reason
from onnxfold.api import Result, fold_constants, optimize
from onnxfold.report import Remark, Report, Status
from passes.options import Options

__version__ = "0.1.0"

__all__ = ["OnnxFoldError", "Options", "Reason", "Remark", "Report", "Result", "Status", "fold_constants", "optimize"]
