"""The library's keywords, for users' editors and type checkers. They are the fields of `Options`."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from typing import Any, TypedDict

from numpy.typing import ArrayLike


class Keywords(TypedDict, total=False):
    only_ops: Collection[str] | None
    skip_ops: Collection[str]
    avoid_ops: Collection[str]
    opset: int | None
    max_rank: int | None
    keep: Collection[str]
    skip_passes: Collection[str]
    max_growth: int | None
    exact: bool
    input_shape: Mapping[str, Sequence[int | str | None]]
    dim: Mapping[str, int]
    input_value: Mapping[str, ArrayLike | PathLike[str]]
    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    output_slice: str | Collection[str] | Mapping[str, Any]
    drop_unread_inputs: bool
    freeze_initializers: bool
    fold_quantized: bool
    tie_weights: bool
    trust_shapes: bool
    trust_dim_names: bool
    distinct_dims: bool
    write_shapes: bool
    inline_functions: bool
    rank: int | None
    precompute: Collection[str]
    precompute_to: str | PathLike[str] | None
    time: bool
    check_dim: Mapping[str, int]
