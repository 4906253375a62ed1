"""Element types. Outside the kernels a dtype is its `TensorProto` number, and 0 means unknown."""

from collections.abc import Sequence
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

Array = NDArray[Any]
DType = np.dtype[Any]

BOOL: int = TensorProto.BOOL
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
FLOAT16: int = TensorProto.FLOAT16
FLOAT: int = TensorProto.FLOAT
DOUBLE: int = TensorProto.DOUBLE
STRING: int = TensorProto.STRING

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1

NUMPY: dict[int, DType] = {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
CODES: dict[DType, int] = {dtype: code for code, dtype in NUMPY.items()}
NAMES: dict[int, str] = {code: name.lower() for name, code in TensorProto.DataType.items()}

FLOATS = frozenset(code for code, name in NAMES.items() if "float" in name or name == "double")
INTEGERS = frozenset(code for code, name in NAMES.items() if "int" in name)

# Types narrower than a byte: packed in a file, one to a byte in NumPy.
PACKED_BITS = {
    code: bits
    for code, name in NAMES.items()
    for bits in (2, 4, 6)
    if name.removeprefix("u") == f"int{bits}" or name.startswith(f"float{bits}e")
}


def is_float(dtype: DType) -> bool:
    return CODES.get(dtype) in FLOATS


def is_integer(dtype: DType) -> bool:
    return CODES.get(dtype) in INTEGERS


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    limits = ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def stored_bytes(dtype: int, shape: Sequence[int]) -> int:
    """The length of `raw_data` for a numeric tensor."""
    return (prod(shape) * PACKED_BITS.get(dtype, 8 * NUMPY[dtype].itemsize) + 7) // 8


def is_lossless(source: int, target: int) -> bool:
    """Whether a Cast keeps every value of the source type. Only the types that all runtimes cast alike count."""
    if source == target:
        return source != 0
    if not all(code in NUMPY and (NUMPY[code].kind in "biu" or code in _IEEE) for code in (source, target)):
        return False
    if source in FLOATS:
        return target in (FLOAT, DOUBLE) and NUMPY[target].itemsize > NUMPY[source].itemsize
    low, high = integer_range(NUMPY[source])
    if target in FLOATS:
        return bool(max(-low, high) <= 2 ** (ml_dtypes.finfo(NUMPY[target]).nmant + 1))
    lowest, highest = integer_range(NUMPY[target])
    return lowest <= low and high <= highest


_IEEE = (FLOAT16, TensorProto.BFLOAT16, FLOAT, DOUBLE)
