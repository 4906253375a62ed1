"""The library's keywords, for users' editors and type checkers. They are the fields of `Options`."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict


class Keywords(TypedDict, total=False):
    only_ops: Collection[str] | None
    skip_ops: Collection[str]
    keep: Collection[str]
    skip_passes: Collection[str]
    max_growth: int | None
    exact: bool
    input_shape: Mapping[str, Sequence[int | str | None]]
    dim: Mapping[str, int]
    outputs: Sequence[str] | None
    freeze_initializers: bool
    fold_quantized: bool
    trust_shapes: bool
    distinct_dims: bool
    write_shapes: bool
    inline_functions: bool
    rank: int | None
