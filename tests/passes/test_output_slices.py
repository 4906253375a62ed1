"""`--output-slice`. NumPy's indexing of the original's output is the oracle."""

import numpy as np
import onnx
import pytest

import onnxfold
from onnxfold import OnnxFoldError
from oracle import assert_same, in_large_model, op_types, optimized, parse, random_feeds, run, sketch

S = np.s_
INDICES = [
    S[:, -1:],
    S[:, -1],
    S[0],
    S[..., 1:3],
    S[::-1],
    S[:, 3:0:-2],
    S[:, -9::-1],
    S[:, ::2, 1],
    S[0, 0, 0],
    S[...],
]
INDICES += [S[: 10**30], S[np.uint8(1) :: -1], S[:, 7:]]


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("index", INDICES, ids=str)
def test_the_output_is_that_part_of_the_original(index, opset):
    model = sketch("float[n,m,4] x", "float[4,4] w = ?", "y = MatMul(x, w); y2 = Neg(y)", opset)
    result = optimized(model, output_slice={"y": index}).model
    onnx.checker.check_model(result, full_check=True)
    for size in (1, 2, 5):
        whole, other = run(model, feeds := random_feeds(model, size))
        assert_same(run(result, feeds), [np.asarray(whole[index]), other], 1e-5)


def test_only_the_last_token_is_multiplied_and_the_check_compares_that_part(command, tmp_path):
    onnx.save(sketch("float[n,m,16] x", "float[16,64] w = ?", "y = MatMul(x, w)"), tmp_path / "m.onnx")
    ran = command(tmp_path / "m.onnx", "--output-slice", "y[:, -1:]", tmp_path / "out.onnx", "--check")
    assert (ran.code, op_types(onnx.load(tmp_path / "out.onnx"))) == (0, ["Slice", "MatMul"])


@pytest.mark.parametrize("text", ["y[:, -1:]", " y [ : , \N{MINUS SIGN}1 : , ] ", "y[:,-1::,\N{HORIZONTAL ELLIPSIS}]"])
def test_a_slice_as_typed(text):
    model = sketch("float[2,3] x", "", "y = Neg(x)")
    assert run(optimized(model, output_slice=text).model, random_feeds(model, 1))[0].shape == (2, 1)


def test_an_output_that_is_an_initializer_and_a_model_without_standard_ops():
    model = parse("g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {5, 7}> { y = ai.onnx.ml.Binarizer(x) }")
    model.opset_import[0].domain, model.opset_import[0].version = "ai.onnx.ml", 1
    result = optimized(model, output_slice=["y[1:]", "w[1]"]).model
    assert [each.tolist() for each in run(result, {"x": np.array([-1, 3], "f")})] == [[1], 7]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("y", "is not a slice"),
        ("y[None]", "no integer"),
        ("y[::0]", "step of 0"),
        ("y[0, 0, 0]", "has 2 axes"),
        ("y[2]", "has no index 2"),
        ("y[..., ...]", "more than one"),
        ("yy[0]", 'did you mean "y"'),
        (["y[0]", "y[1]"], "two different slices"),
        ({"y": [0, 1]}, "takes integers"),
    ],
)
def test_a_bad_slice_is_an_error(given, message):
    with pytest.raises(OnnxFoldError, match=message):
        onnxfold.optimize(sketch("float[2,3] x", "", "y = Neg(x)"), output_slice=given)


def test_a_slice_that_was_asked_for_may_cost_a_few_nodes_on_a_single_token():
    """Each of the summands needs a Slice of its own, which only loses where there is nothing to cut."""
    inputs = ", ".join(f"float[1,m,64] x{i}" for i in range(9))
    body = "; ".join(f"h{i} = Tanh(x{i})" for i in range(9)) + f"; s = Sum({', '.join(f'h{i}' for i in range(9))})"
    constants = "float[64,64] w = ?, int64[1] last = {-1}, int64[1] end = {9223372036854775807}, int64[1] one = {1}"
    asked = in_large_model(sketch(inputs, constants, f"{body}; y = MatMul(s, w)"))
    assert op_types(optimized(asked, output_slice="y[:, -1:]").model)[-1] == "MatMul"
    own = in_large_model(sketch(inputs, constants, f"{body}; p = MatMul(s, w); y = Slice(p, last, end, one)"))
    assert "slower on very short" in optimized(own).explain("y")
