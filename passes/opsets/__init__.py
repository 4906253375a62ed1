"""Conversion of a model to another opset, for `--opset`."""
