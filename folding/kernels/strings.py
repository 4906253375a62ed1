"""Ops on strings whose results need no locale and no dialect of regular expressions."""

import re

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import broadcast_shape, reserve, spend
from folding.kernels.registry import kernel


@kernel("StringConcat")
def string_concat(a: Array, b: Array) -> Array:
    shape = broadcast_shape(a.shape, b.shape)
    reserve((*shape, 64 + sum(max(map(len, texts.flat), default=0) for texts in (a, b))), np.uint8)
    return np.asarray(a + b, object)


@kernel("StringSplit")
def string_split(texts: Array, *, delimiter: str = "", maxsplit: int | None = None) -> tuple[Array, Array]:
    spend(2000 * texts.size)
    require(maxsplit is None or maxsplit >= 0, Reason.BAD_ATTRIBUTE, "maxsplit is {}", maxsplit)
    if not delimiter:
        plain = not any(re.search(r"[^\S ]", text) for text in texts.flat)
        require(plain, Reason.RUNTIMES_DISAGREE, "runtimes differ on which characters are white space")
    rows = [
        (text if delimiter else text.strip()).split(delimiter or None, -1 if maxsplit is None else maxsplit)
        for text in texts.flat
    ]
    require([""] not in rows, Reason.RUNTIMES_DISAGREE, "runtimes split an empty string into one part or none")
    width = max(map(len, rows), default=0)
    reserve((*texts.shape, width), object)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object).reshape(*texts.shape, width)
    return parts, np.array(list(map(len, rows)), np.int64).reshape(texts.shape)
