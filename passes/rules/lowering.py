"""Lower the operators of the `onnxfold.*` domains to standard ones."""
