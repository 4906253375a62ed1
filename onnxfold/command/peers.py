"""The flags of onnxsim and onnxslim. docs/switching.md lists them, and --help does not."""

import argparse
from pathlib import Path
from typing import Any


def add_peer_flags(parser: argparse.ArgumentParser) -> None:
    def alias(*names: str, **how: Any) -> None:
        parser.add_argument(*names, help=argparse.SUPPRESS, default=argparse.SUPPRESS, **how)

    alias("--overwrite-input-shape", "--input-shapes", dest="input_shape", action="extend", nargs="+")
    alias("--no-large-tensor", dest="max_growth", nargs="?", const="1KB")
    alias("--size-threshold", dest="max_growth")
    alias("--unused-output", dest="unused_outputs", action="extend", nargs="+")
    alias("--save-as-external-data", dest="external_data", action="store_true")
    alias("--model-check", dest="check", action="store_true")
    alias("--model-check-inputs", dest="check_inputs", type=Path)
    alias("--skip-constant-folding", "--no-constant-folding", dest="skip_passes", action="append_const", const="fold")
    alias("--skip-fuse-bn", dest="skip_passes", action="append_const", const="batch_norm_into_weights")
