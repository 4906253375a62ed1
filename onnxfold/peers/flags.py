"""The flags of onnxsim and onnxslim. docs/switching.md lists them, and --help does not."""

import argparse
from typing import Any

# They ask for what onnxfold does anyway, or turn off what it does not have.
_WITHOUT_EFFECT = (
    "--mutable-initializer",
    "--dynamic-input-shape",
    "--include-subgraph",
    "--enable-fuse-bn",
    "--skip-shape-inference",
    "--no-shape-infer",
    "--skip-schema-import",
    "--no-certify",
    "--verbose",
)


def add_peer_flags(parser: argparse.ArgumentParser) -> None:
    def alias(*names: str, **how: Any) -> None:
        parser.add_argument(*names, help=argparse.SUPPRESS, default=argparse.SUPPRESS, **how)

    def words(*names: str, dest: str, nargs: str = "+") -> None:
        parser.add_argument(*names, help=argparse.SUPPRESS, default=[], dest=dest, action="extend", nargs=nargs)

    alias("-v", dest="version", action="store_true")
    alias("--no-large-tensor", dest="max_growth", nargs="?", const="1KB")
    alias("--target-opset", "--target-opset-version", dest="opset", type=int)
    alias("--size-threshold", dest="max_growth")
    alias("--save-as-external-data", dest="external_data", action="store_true")
    alias("--model-check", dest="check", action="store_true")
    alias("--check-rtol", dest="rtol", type=float)
    alias("--check-atol", dest="atol", type=float)
    alias("--skip-constant-folding", "--no-constant-folding", dest="skip_passes", action="append_const", const="fold")
    alias("--skip-fuse-bn", dest="skip_passes", action="append_const", const="batch_norm_into_weights")
    alias(*_WITHOUT_EFFECT, dest="without_effect", action="store_true")

    words("--overwrite-input-shape", dest="onnxsim_shapes")
    words("--input-shapes", dest="onnxslim_shapes")
    words("--unused-output", dest="unused_outputs")
    words("--skip-optimization", "--skip-optimizer", dest="skipped_optimizers", nargs="*")
    words("--skip-optimizations", "--skip-fusion-patterns", dest="skipped_optimizers")
    words("--test-input-shape", "--input-data-path", dest="test_inputs")
    words("--model-check-inputs", dest="model_check_inputs")
