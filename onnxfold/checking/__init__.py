"""Compare a result with its original in onnxruntime."""
