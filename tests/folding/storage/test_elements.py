"""Our own reading and writing of elements, against the newest onnx's."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, numpy_helper

from folding.dtypes import NAMES, NUMPY, PACKED_BITS, STRING
from folding.ops.schemas import signature_of
from folding.storage.elements import array_of, proto_of


def test_the_table_of_types_is_that_of_onnx():
    assert {code: name.lower() for name, code in TensorProto.DataType.items()} == NAMES
    assert {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()} == NUMPY


def test_the_random_ops_are_those_that_onnx_marks():
    schemas = [s for s in defs.get_all_schemas() if s.domain in ("", "ai.onnx.ml") and not s.deprecated]
    marked = {s.name for s in schemas if s.node_determinism == defs.OpSchema.NodeDeterminism.NonDeterministic}
    ours = {s.name for s in schemas if signature_of(s.domain, s.name, s.since_version).random}
    assert ours == marked - {"If", "Loop", "Scan", "SequenceMap", "AffineGrid"}  # marked for what their bodies may hold


@pytest.mark.parametrize("code", NUMPY.keys() - {STRING}, ids=NAMES.get)
@pytest.mark.parametrize("shape", [(), (0, 2), (2,), (3,), (4,), (3, 7)])
def test_raw_and_typed_fields(code, shape):
    dtype = NUMPY[code]
    top = (
        2 if dtype.kind == "b" else 2 ** PACKED_BITS[code] if code in PACKED_BITS else 256 if dtype.kind in "iu" else 64
    )
    array = np.random.default_rng(0).integers(0, top, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)
    assert proto_of(array.T) == numpy_helper.from_array(array.T)
    for proto in (numpy_helper.from_array(array), helper.make_tensor("", code, shape, array.reshape(-1))):
        got, want = array_of(proto), numpy_helper.to_array(proto)
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
        proto.dims[:] = [array.size + 4]
        with pytest.raises(ValueError):
            array_of(proto)
