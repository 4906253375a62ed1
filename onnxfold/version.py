"""The version of onnxfold."""

__version__ = "0.4.0"
