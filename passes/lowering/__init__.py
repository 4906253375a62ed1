"""Lowerings, which write an op with other ops. They serve `--avoid-ops`, `--opset` and the framework ops."""
