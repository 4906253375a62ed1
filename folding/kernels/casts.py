"""Cast, between all types. CastLike comes here as a Cast, once the dtype of its second input is known."""

import re

import ml_dtypes
import numpy as np

from folding.dtypes import (
    BOOL,
    CODES,
    FLOAT8E8M0,
    FLOATS,
    NAMES,
    NUMPY,
    PACKED_BITS,
    STRING,
    Array,
    DType,
    integer_range,
    is_float,
    is_integer,
)
from folding.errors import Reason, require
from folding.kernels.checks import Poisoned, reserve
from folding.kernels.registry import kernel
from folding.kernels.rounding import wide

_INTEGER_TEXT = r"-?[0-9]{1,20}"
_FLOAT_TEXT = r"(?i)[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf)|nan"


@kernel("Cast", since=6, elementwise=True)
def cast(data: Array, *, to: int, saturate: int = 1, round_mode: str = "up", version: int) -> Array | Poisoned:
    require(to in NUMPY and NUMPY[to].kind != "c", Reason.BAD_ATTRIBUTE, "cannot cast to dtype {}", to)
    target = NUMPY[to]
    if data.dtype == target:
        return data
    reserve(data.shape, target)
    if to == STRING:
        require(data.dtype.kind in "iu", Reason.UNDEFINED_RESULT, "how a {} prints is up to the runtime", data.dtype)
        return data.astype(str).astype(object)
    if data.dtype == object:
        data = _parsed(data, target)
    elif data.dtype.kind not in "biu" and data.dtype.itemsize == 1:  # ml_dtypes casts only some pairs directly
        data = data.astype(np.float32 if is_float(data.dtype) else np.int8)
    if to == BOOL:
        return np.asarray(data != 0)
    if to not in FLOATS:
        return _truncated(data, target) if is_float(data.dtype) else _wrapped(data, target)
    if target.itemsize >= 4:
        return data.astype(target)
    return _narrowed(data, to, bool(saturate), round_mode, version)


def _parsed(texts: Array, target: DType) -> Array:
    pattern = re.compile(_INTEGER_TEXT if is_integer(target) else _FLOAT_TEXT)
    defined = target.kind != "b" and all(map(pattern.fullmatch, texts.flat))
    require(defined, Reason.UNDEFINED_RESULT, "the spec does not say how these strings become {}", target)
    if is_float(target):
        numbers = np.array([float(text) for text in texts.flat])
        spelled = np.array([bool(re.search("[1-9]", text.lower().partition("e")[0])) for text in texts.flat], bool)
        extreme = spelled & (np.isinf(numbers) | (np.abs(numbers) < np.finfo(np.float64).tiny))
        require(not extreme.any(), Reason.UNDEFINED_RESULT, "a number is outside the range of double")
        return numbers.reshape(texts.shape)
    whole = [int(text) for text in texts.flat]
    low, high = integer_range(target)
    require(all(low <= n <= high for n in whole), Reason.UNDEFINED_RESULT, "a number does not fit {}", target)
    return np.array(whole, target if target.kind in "iu" else np.int8).reshape(texts.shape)


def _wrapped(data: Array, target: DType) -> Array:
    if target.kind in "iu":
        return data.astype(target)
    low, high = integer_range(target)
    return np.asarray(((data.astype(np.int64) - low) & (high - low)) + low).astype(np.int8).astype(target)


def _truncated(data: Array, target: DType) -> Array | Poisoned:
    low, high = integer_range(target)
    whole = np.trunc(wide(data))
    defined = (whole >= low) & (whole < float(high + 1))
    if target.kind not in "iu":
        rounds = (defined & (whole != wide(data))).any()
        require(not rounds, Reason.RUNTIMES_DISAGREE, "runtimes either round or truncate a fraction to {}", target)
    result = np.where(defined, whole, 0).astype(target)
    return result if defined.all() else Poisoned(result, np.asarray(~defined))


def _narrowed(data: Array, to: int, saturate: bool, round_mode: str, version: int) -> Array:
    """Cast to a float of 16 bits or fewer, which runtimes reach by way of float32."""
    target, single = NUMPY[to], data.astype(np.float32)
    if to == FLOAT8E8M0:
        return _power_of_two(data, saturate, round_mode)
    info = ml_dtypes.finfo(target)
    largest = np.float32(info.max)
    if data.dtype.itemsize >= 4 and data.dtype != np.float32:
        # Rounding twice can go wrong only where the first rounding lands on a tie of the second.
        moved = wide(single) != wide(data)
        below, above = (np.nextafter(single, np.float32(side)).astype(target) for side in (-np.inf, np.inf))
        direct = np.where(wide(data) < single, below, above)
        spacing = np.ldexp(1.0, np.maximum(np.frexp(wide(single))[1] - 1, info.minexp) - info.nmant)
        differs = moved & (np.abs(wide(single)) / spacing % 1 == 0.5) & (direct != single.astype(target))
        require(not differs.any(), Reason.RUNTIMES_DISAGREE, "rounding by way of float32 gives another {}", target)
    if target.itemsize == 2:
        return single.astype(target)
    name = NAMES[CODES[target]]
    if not name.startswith("float8"):
        require(not np.isnan(single).any(), Reason.UNDEFINED_RESULT, "{} has no NaN", name)
    elif not saturate:
        require(not (np.abs(single) > largest).any(), Reason.RUNTIMES_DISAGREE, "a value is too large for {}", name)
    elif name.endswith("fnuz") and version < 24:
        require(not np.isinf(single).any(), Reason.RUNTIMES_DISAGREE, "inf saturates only from opset 24")
    return np.asarray(np.clip(single, -largest, largest)).astype(target)


def _power_of_two(data: Array, saturate: bool, round_mode: str) -> Array:
    require(round_mode in ("up", "down", "nearest"), Reason.BAD_ATTRIBUTE, 'there is no round_mode "{}"', round_mode)
    values = wide(data)
    known = ~np.isnan(values)
    require(not (np.signbit(values) & known).any(), Reason.UNDEFINED_RESULT, "float8e8m0 has no negative values")
    ordinary = ((values >= 2.0**-126) & (values <= 2.0**127)) | ~known | (saturate & (values == 0))
    require(ordinary.all(), Reason.RUNTIMES_DISAGREE, "a value is at or past the ends of float8e8m0's range")
    require((data.astype(np.float32) == values)[known].all(), Reason.RUNTIMES_DISAGREE, "it would be rounded twice")
    fraction, exponent = np.frexp(values)
    up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    bits = np.where(known, np.where(values == 0, 0, exponent + 126 + up), 255)
    return bits.astype(np.uint8).view(NUMPY[FLOAT8E8M0])


@kernel("BitCast")
def bit_cast(data: Array, *, to: int) -> Array:
    require(to in NUMPY and to != STRING, Reason.BAD_ATTRIBUTE, "cannot cast to dtype {}", to)
    target = NUMPY[to]
    require(_bits(target) == _bits(data.dtype), Reason.DTYPE_MISMATCH, "{} and {} differ in width", data.dtype, target)
    require(to != BOOL or (data.view(np.uint8) <= 1).all(), Reason.UNDEFINED_RESULT, "a byte is neither true nor false")
    return data.view(target)


def _bits(dtype: DType) -> int:
    return PACKED_BITS.get(CODES[dtype], 8 * dtype.itemsize)
