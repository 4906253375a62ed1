"""What families are written with."""

import pkgutil
from collections import defaultdict
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

MAX, MIN = 2**63 - 1, -(2**63)
SIZES = (0, 1, 2, 3, "n")
BOUNDS = (MIN, *range(-4, 5), MAX)  # of a Slice on such an axis

_FAMILIES = defaultdict(list)


class Case(NamedTuple):
    inputs: str
    body: str
    opset: int
    sizes: tuple | dict
    values: dict
    same_as: str | None
    options: dict


def case(inputs, body, *, opset=18, sizes=(0, 1, 2, 3), values=None, same_as=None, **options):
    """One member. `inputs` and `body` are in ONNX's text syntax, and values whose names start with `y` are outputs.

    A constant may stand where it is read: `3` and `[1, 2]` are int64, `0.5` is a float, `int32[2]{4, 5}` and
    `bool{1}` have a type, `float[2, 3]{1}` is filled, and `float[2, 3]?` has positive elements that all differ.
    Lists are written as inputs, and become attributes where the opset wants that.

    Each dynamic axis takes all `sizes`, or the one that a dict gives it. The elements of the inputs all differ, unless `values` lists those that an
    input is to take in turn. `same_as` is a body to compare with, if onnxruntime lacks an op. Other keywords go to
    `optimize`.
    """
    return Case(inputs, body, opset, sizes, values or {}, same_as, options)


def family(*rules):
    """Register a generator of cases that is to make each of these rules fire."""

    def register(generator):
        for rule in rules:
            _FAMILIES[rule].append(generator)
        return generator

    return register


def families():
    """By rule."""
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
        import_module(f"{__package__}.families.{module.name}")
    return dict(_FAMILIES)


def shapes(ranks, sizes=SIZES):
    """All shapes of these ranks."""
    return [shape for rank in ranks for shape in product(sizes, repeat=rank)]


def typed(shape, dtype="float"):
    """(2, "n") -> float[2, n]"""
    return f"{dtype}[{', '.join(map(str, shape))}]" if len(shape) else dtype


def literal(values, dtype=None):
    """An array of numbers as a constant in a body."""
    array = np.asarray(values)
    dtype = dtype or TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
    return f"{typed(array.shape, dtype)}{{{', '.join(str(n + 0 if array.dtype == bool else n) for n in array.flat)}}}"
