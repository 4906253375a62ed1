"""A constant-folding optimizer for ONNX models that explains every refusal."""

from importlib import import_module
from typing import TYPE_CHECKING

from folding.errors import NotChanged, OnnxFoldError, Reason
from onnxfold.version import __version__ as __version__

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
    "slim",
]

# Tracebacks and pickles name these by where users find them.
NotChanged.__module__ = OnnxFoldError.__module__ = Reason.__module__ = __name__

if TYPE_CHECKING:
    from onnxfold.api import Result, check, fold_constants, optimize
    from onnxfold.extension import register_kernel
    from onnxfold.peers.calls import simplify, slim
    from onnxfold.reporting.report import Status
else:

    def __getattr__(name):
        """Load a public name at its first use, so that the command can set up its process before NumPy starts."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = [import_module(f"{__package__}.{module}") for module in ("api", "extension", "peers.calls")]
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__():
        return [*globals(), *__all__]
