"""How a TensorProto holds its elements.

`onnx.numpy_helper` cannot do this for us: before onnx 1.19 it gives bfloat16, float8 and int4 as other dtypes.
"""

from math import prod

import numpy as np
from onnx import TensorProto

from folding.dtypes import CODES, NUMPY, PACKED_BITS, STRING, Array, stored_bytes

# Where the values are if not in raw_data, and as what. All other types are in int32_data, as their bits.
_TYPED_FIELDS: dict[int, tuple[str, str]] = {
    TensorProto.FLOAT: ("float_data", "f4"),
    TensorProto.COMPLEX64: ("float_data", "f4"),
    TensorProto.DOUBLE: ("double_data", "f8"),
    TensorProto.COMPLEX128: ("double_data", "f8"),
    TensorProto.INT64: ("int64_data", "i8"),
    TensorProto.UINT32: ("uint64_data", "u8"),
    TensorProto.UINT64: ("uint64_data", "u8"),
    TensorProto.STRING: ("string_data", "O"),
}


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decoded(data: bytes) -> str:
    """Decode an ONNX string. One that is not UTF-8, as it should be, survives a round trip all the same."""
    return data.decode(errors="surrogateescape")


def raw_data_of(array: Array) -> bytes:
    """Give an array's `raw_data`. Elements narrower than a byte are packed without gaps, from the lowest bit up."""
    bits = PACKED_BITS.get(CODES[array.dtype])
    if bits is None:
        return array.tobytes()
    elements = array.reshape(-1).view(np.uint8)
    group = np.lcm(bits, 8) // bits  # elements that fill whole bytes
    packed = np.zeros((-(-elements.size // group), group * bits // 8), np.uint8)
    for position in range(group):
        byte, shift = divmod(position * bits, 8)
        own = elements[position::group] & np.uint8(2**bits - 1)
        packed[: own.size, byte] |= own << np.uint8(shift)
        if shift + bits > 8:
            packed[: own.size, byte + 1] |= own >> np.uint8(8 - shift)
    return packed.tobytes()[: (elements.size * bits + 7) // 8]


def from_raw_data(data: bytes | memoryview, dtype: int, shape: tuple[int, ...]) -> Array:
    bits = PACKED_BITS.get(dtype)
    if bits is None:
        return np.frombuffer(data, NUMPY[dtype]).reshape(shape)
    if len(data) < stored_bytes(dtype, shape):
        raise ValueError("too few bytes")
    packed, elements = np.frombuffer(data, np.uint8), np.empty(prod(shape), np.uint8)
    group = np.lcm(bits, 8) // bits
    step = group * bits // 8
    for position in range(group):
        byte, shift = divmod(position * bits, 8)
        own = elements[position::group]
        own[:] = packed[byte::step][: own.size] >> np.uint8(shift)
        if shift + bits > 8:
            own |= packed[byte + 1 :: step][: own.size] << np.uint8(8 - shift)
    elements &= np.uint8(2**bits - 1)
    return elements.view(NUMPY[dtype]).reshape(shape)


def typed_field(dtype: int) -> tuple[str, str]:
    return _TYPED_FIELDS.get(dtype, ("int32_data", "i4"))


def array_of(proto: TensorProto) -> Array:
    """Give the values of a tensor that holds them itself. Raise ValueError if they do not fill its shape."""
    dtype, shape = proto.data_type, tuple(proto.dims)
    if dtype not in NUMPY or min(shape, default=0) < 0:
        raise ValueError("an impossible type or shape")
    if dtype == STRING:
        return np.array([decoded(text) for text in proto.string_data], object).reshape(shape)
    if proto.HasField("raw_data"):
        return from_raw_data(proto.raw_data, dtype, shape)
    field, stored_as = typed_field(dtype)
    values = np.array(getattr(proto, field), stored_as)
    if values.dtype.kind in "iu":
        values = values.astype(f"u{NUMPY[dtype].itemsize}", copy=False)
    if PACKED_BITS.get(dtype) == 6:  # one to an entry, where 2-bit and 4-bit types are packed as in raw_data
        values = values & np.uint8(63)
    elif dtype in PACKED_BITS:
        return from_raw_data(values.tobytes(), dtype, shape)
    return values.view(NUMPY[dtype]).reshape(shape)


def proto_of(array: Array) -> TensorProto:
    proto = TensorProto(data_type=CODES[array.dtype], dims=array.shape)
    if proto.data_type == STRING:
        proto.string_data.extend(map(encoded, array.flat))
    else:
        proto.raw_data = raw_data_of(array)
    return proto
