"""Our reader and writer of protobuf's framing, against protobuf itself."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxfold
from folding.errors import OnnxFoldError
from folding.storage.drafts import write_files
from folding.storage.reading import adopt_model, read_model
from folding.storage.writing import plan_files
from oracle import sketch

# Fields that no version of ONNX has: a varint, fixed 64 and 32 bits, a group that holds what looks like a graph, bytes.
UNKNOWN = [
    b"",
    b"\xc0\x3e\x81\x01",
    b"\xc9\x3e12345678",
    b"\xd5\x3e1234",
    b"\xdb\x3e\x3a\x01x\xdc\x3e",
    b"\xe2\x3e\x88\x27" + b"u" * 5000,
]


@st.composite
def noted(draw, message):
    message.MergeFromString(draw(st.sampled_from(UNKNOWN)))
    return message


@st.composite
def tensors(draw):
    dtype = draw(
        st.sampled_from([TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.UINT8, TensorProto.INT4])
    )
    values = (np.arange(draw(st.sampled_from([0, 3, 1023, 1024, 4096, 20_001]))) % 7).astype(
        helper.tensor_dtype_to_np_dtype(dtype)
    )
    name = draw(st.sampled_from(["", "w", "location"]))
    tensor = (
        numpy_helper.from_array(values, name)
        if draw(st.booleans())
        else helper.make_tensor(name, dtype, values.shape, values)
    )
    tensor.doc_string = draw(st.sampled_from(["", "d" * 5000]))
    return draw(noted(tensor))


@st.composite
def nodes(draw, depth):
    attributes = {"value": draw(tensors())}
    if draw(st.booleans()):
        attributes = {
            "several": [draw(tensors())] * 2,
            "sparse": helper.make_sparse_tensor(draw(tensors()), draw(tensors()), [9]),
        }
    elif depth and draw(st.booleans()):
        attributes = {"body": draw(graphs(depth - 1)), "bodies": [draw(graphs(0))]}
    return draw(noted(helper.make_node("Constant", [], ["c"], **attributes)))


@st.composite
def graphs(draw, depth):
    stored = draw(st.lists(tensors(), max_size=2))
    return draw(noted(helper.make_graph(draw(st.lists(nodes(depth), max_size=2)), "g", [], [], stored)))


@settings(max_examples=80)
@given(graphs(2), nodes(1), st.booleans())
def test_reading_and_writing_agree_with_protobuf(tmp_path_factory, graph, node, in_two_parts):
    model = helper.make_model(graph, functions=[helper.make_function("local", "f", [], ["c"], [node], [])])
    source, target = (tmp_path_factory.getbasetemp() / name for name in ("in.onnx", "out.onnx"))
    source.write_bytes(model.SerializeToString() * (1 + in_two_parts))  # protobuf merges a message that comes twice
    want = onnx.load(source).SerializeToString()
    for stored in (read_model(source), adopt_model(onnx.load(source))):
        assert stored.whole().SerializeToString() == want
        write_files(plan_files(stored, target))
        assert target.read_bytes() == want


@pytest.fixture
def sample():
    body = "a = Transpose(w); c = Constant<value=float[2] {1, 2}>(); b = MatMul(x, a); s = Shape(b); d = Reshape(b, s); y = Add(d, c)"
    return sketch("float[n,600] x", "float[2,600] w = ?", body).SerializeToString()


def test_every_cut_is_an_error(sample, tmp_path):
    for length in [*range(200), *range(200, len(sample) - 200, 97), *range(len(sample) - 200, len(sample))]:
        (tmp_path / "cut.onnx").write_bytes(sample[:length])
        with pytest.raises(OnnxFoldError):
            onnxfold.optimize(tmp_path / "cut.onnx")


def test_corrupted_files_are_read_as_protobuf_reads_them_or_refused(sample, tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / "bad.onnx", set()
    for _ in range(1500):
        data = bytearray(sample)
        for at in rng.integers(-100, 260, rng.integers(1, 4)):  # the framing, not the weights in the middle
            data[at] = rng.integers(256)
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        try:
            want = onnx.ModelProto.FromString(bytes(data))
        except DecodeError:
            want = None
        try:
            assert read_model(path).whole() == want
            result = onnxfold.optimize(path)
            result.save(tmp_path / "out.onnx")
            outcomes.add(result.report.status)
        except OnnxFoldError:
            outcomes.add("error")
    assert {"error", "SUCCESS"} <= outcomes
