"""Calls that were written for onnxsim and onnxslim."""

import os

import numpy as np
import onnx
import pytest

import onnxfold
from oracle import assert_same, op_types, parse, random_feeds, run, sketch

FIXED = """g (float[1,3,4] x) => (float[1,12] y) <float[1,3,4] a, int64[1] zero = {0}, int64[1] rest = {-1}> {
    a = Relu(x) s = Shape(a) n = Gather(s, zero) t = Concat<axis = 0>(n, rest) y = Reshape(a, t) }"""


@pytest.fixture(autouse=True)
def models(monkeypatch, root, tmp_path):
    monkeypatch.chdir(tmp_path)
    onnx.save(sketch("float[n,m] x, float[k] z", "", "a = Shape(x); y1 = Size(x); y2 = Neg(x); y3 = Abs(z)"), "m.onnx")
    onnx.save(parse(FIXED), "fixed.onnx")
    onnx.save(onnx.parser.parse_model((root / "models/conv_batch_norm.onnxtxt").read_text()), "conv.onnx")


def sizes(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def outputs(path):
    return [info.name for info in onnx.load(path).graph.output]


def test_0_keeps_an_axis_for_onnxsim_and_is_a_size_for_the_others(command):
    for flag, first in (("--overwrite-input-shape", "n"), ("--input-shapes", 0), ("--input-shape", 0)):
        assert command("m.onnx", "out.onnx", flag, "x:0,3").code == 0
        assert sizes(onnx.load("out.onnx").graph.input[0]) == [first, 3]
    assert sizes(onnxfold.simplify("m.onnx", overwrite_input_shapes={"x": [0, 3]})[0].graph.input[0]) == ["n", 3]


@pytest.mark.parametrize("flag", ["--overwrite-input-shape", "--input-shapes"])
def test_a_fixed_axis_is_overwritten_and_checked_at_its_new_size(flag, command):
    ran = command("fixed.onnx", "out.onnx", flag, "x:4,3,4", "--check")
    assert (ran.code, "passed" in ran.out) == (0, True)
    result = onnx.load("out.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert (sizes(result.graph.input[0]), sizes(result.graph.output[0])) == ([4, 3, 4], [4, 12])
    feeds = random_feeds(result, 0)
    assert_same(run(result, feeds), [np.maximum(feeds["x"], 0).reshape(4, 12)])


def test_only_their_flags_overwrite(command):
    ran = command("fixed.onnx", "--input-shape", "x:4,3,4")
    assert (ran.code, "--overwrite-input-shape" in ran.err) == (2, True)
    model, ok = onnxfold.simplify(parse(FIXED), 1, overwrite_input_shapes={None: [2, 0, 4]})
    assert (ok, sizes(model.graph.output[0])) == (True, [2, 12])


@pytest.mark.parametrize(
    ("constants", "node"),
    [
        ("int64[2] w = {1, 6}", "Reshape(x, w)"),
        ("int64[2] w = {-1, 6}", "Reshape(x, w)"),
        ("float[2,3] w = ?", "Add(x, w)"),
        ("float[3,2] w = ?", "MatMul(x, w)"),
        ("float[3,2] w = ?", "Gemm(x, w)"),
        ("float[1,3] w = ?", "Concat<axis = 0>(x, w)"),
        ("int64[2] w = {2, 3}", "Expand(x, w)"),
    ],
)
def test_a_node_that_cannot_take_the_new_size_is_named(constants, node):
    model = sketch("float[2,3] x", constants, f"y = {node}")
    with pytest.raises(onnxfold.OnnxFoldError, match=f'^{node.replace("<", "(").partition("(")[0]} "y" cannot take'):
        onnxfold.slim(model, input_shapes=["x:2,4"])


def test_only_the_part_that_is_cut_out_must_fit():
    model = sketch("float[n,3] x", "float[3,2] w = ?", "a = Relu(x); b = Neg(a); y = MatMul(b, w)")
    assert sizes(onnxfold.slim(model, input_shapes=["x:2,5"], outputs=["b"]).graph.output[0]) == [2, 5]
    assert sizes(onnxfold.slim(model, input_shapes=["a:2,3"], inputs=["a"]).graph.output[0]) == [2, 2]


def test_a_convolution_needs_its_channels():
    model = sketch("float[1,4,5] x", "float[2,2,1] w = ?", "y = Conv<group = 2>(x, w)")
    assert sizes(onnxfold.slim(model, input_shapes=["x:2,4,9"]).graph.output[0]) == [2, 2, 9]
    with pytest.raises(onnxfold.OnnxFoldError, match='Conv "y" cannot take'):
        onnxfold.slim(model, input_shapes=["x:1,2,5"])


@pytest.mark.parametrize(
    "words",
    [
        "m.onnx out.onnx --outputs y1 a",
        "m.onnx --outputs y1 a out.onnx",
        "--outputs y1,a m.onnx out.onnx",
        "--outputs y1 a m.onnx -q out.onnx",
        "--input-shape x:1,2 m.onnx --outputs y1 --outputs=a out.onnx",
        "--outputs y1 a plain out.onnx",
        "--skip-optimization m.onnx out.onnx --outputs y1 a",
    ],
)
def test_names_apart_by_spaces_and_paths_among_them(words, command):
    os.link("m.onnx", "plain")
    assert command(*words.split()).code == 0
    assert (outputs("out.onnx"), outputs("m.onnx")) == (["y1", "a"], ["y1", "y2", "y3"])


def test_a_result_without_an_extension_may_follow_a_name(command):
    assert (command("m.onnx", "--outputs", "y1", "result").code, outputs("result")) == (0, ["y1"])


def test_a_name_is_not_taken_for_the_result(command):
    before = os.listdir()
    assert (command("m.onnx", "--outputs", "y1", "y2").code, os.listdir()) == (0, before)


@pytest.mark.parametrize(
    "words",
    [
        "--model-check --model-check-inputs x:7,11",
        "--model-check --model-check-inputs z:2 x:x.npy",
        "1 --test-input-shape x:7,11",
        "1 --input-data-path x:x.npy --check-rtol 0.1 --check-atol 0.1",
    ],
)
def test_the_check_gets_their_shapes_and_files(words, command):
    onnx.save(
        parse("g (float[n,m] x, float[k] z) => (float[77] y) <int64[1] s = {77}> { y = Reshape(x, s) }"), "m.onnx"
    )
    np.save("x.npy", np.ones((7, 11), "f"))
    ran = command("m.onnx", "out.onnx", *words.split())
    assert (ran.code, "passed" in ran.out) == (0, True)


@pytest.mark.parametrize(
    ("words", "stays"),
    [
        ("--skip-optimizations constant_folding weight_tying --input-shapes x:1,2", "Size"),
        ("--skip-optimizations graph_fusion", "BatchNormalization"),
        ("--skip-fusion-patterns FusionReduce FusionConvBN", "BatchNormalization"),
        ("--skip-optimization fuse_qkv fuse_bn_into_conv", "BatchNormalization"),
        ("--skip-optimization", "BatchNormalization"),
    ],
)
def test_their_optimizers_can_be_skipped(words, stays, command):
    assert command("m.onnx" if stays == "Size" else "conv.onnx", "out.onnx", *words.split()).code == 0
    assert stays in op_types(onnx.load("out.onnx"))


def test_flags_that_ask_for_nothing_change_nothing(command):
    flags = "--mutable-initializer --dynamic-input-shape --skip-shape-inference --include-subgraph --no-shape-infer"
    assert command("conv.onnx", *flags.split()) == command("conv.onnx")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--static-quantize", "onnxruntime.quantization"),
        ("--dtype=fp16", "keeps the model's types"),
        ("--input-fill ones", "--check-inputs"),
        ("--emit-tflite --tflite-int8", "converter"),
        ("--inspect", "without OUT"),
        ("--outputs y1:fp32", "only the name"),
        ("--test-input-shape q:1", 'no input "q"'),
        ("--test-input-shape x:1,n", "each axis needs a size"),
        ("--input-shape x:1,2 --input-shapes x:2,2", "two different shapes"),
    ],
)
def test_what_is_not_taken_gets_a_sentence_and_no_guess(words, advice, command):
    ran = command("m.onnx", "out.onnx", *words.split())
    assert (ran.code, advice in ran.err, "did you mean" in ran.err, os.path.exists("out.onnx")) == (
        2,
        True,
        False,
        False,
    )


def test_simplify_takes_onnxsims_arguments(root):
    simple, ok = onnxfold.simplify("m.onnx", check_n=1, overwrite_input_shapes={"x": [2, 3]}, unused_output=["y2"])
    assert (op_types(simple), ok) == (["Abs"], True)
    assert "BatchNormalization" in op_types(onnxfold.simplify("conv.onnx", skip_fuse_bn=True)[0])
    assert onnxfold.simplify(root / "models/custom_op.onnxtxt", check_n=1)[1] is False
    positional = (0, True, False, None, None, None, False, False, None, False, None, False, ["y1", "y2"], "1KB", False)
    simple, _ = onnxfold.simplify("m.onnx", *positional, output_path="m.onnx", input_fill="random", providers=None)
    assert (op_types(simple), onnx.load("m.onnx")) == (["Abs"], simple)


def test_simplify_uses_their_tolerances_and_saves_nothing_that_differs():
    assert onnxfold.simplify("conv.onnx", 1, check_rtol=1e-4, check_atol=1e-4)[1]
    assert not onnxfold.simplify("conv.onnx", 1, check_rtol=0, check_atol=0, output_path="out.onnx")[1]
    assert not os.path.exists("out.onnx")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"test_input_shapes": {"xx": [1, 2]}}, 'no input "xx"'),
        ({"initializers_as_constants": False}, "make the weights inputs"),
        ({"custom_lib": "ops.so"}, "register_kernel"),
    ],
)
def test_simplify_says_what_it_cannot_do(keywords, message):
    with pytest.raises(onnxfold.OnnxFoldError, match=message):
        onnxfold.simplify("m.onnx", **keywords)


def test_slim_gives_the_model_or_writes_it():
    assert onnxfold.slim(onnx.load("conv.onnx")) == onnxfold.optimize("conv.onnx").model
    keywords = {"input_shapes": ["x:2,3"], "outputs": ["y1", "y3"], "model_check_inputs": ["z:4"], "dtype": None}
    assert onnxfold.slim("m.onnx", "out.onnx", model_check=True, **keywords) is None
    assert op_types(onnx.load("out.onnx")) == ["Abs"]
