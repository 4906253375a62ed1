"""`precompute` makes a model that runs once, and one that takes its outputs."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxfold
from fuzzing.splitting import PairRunner
from onnxfold import OnnxFoldError
from onnxfold.command.main import main
from onnxfold.ir import FoldPass
from oracle import assert_same, op_types, optimized, parse, random_feeds, run, sketch

EXAMPLE = Path(__file__).parents[2] / "models/cross_attention.onnxtxt"
INPUTS = "float[n,8] x, float[m,8] a"
WEIGHTS = "float[8,8] v = ?, float[8,8] w = ?"
ATTENTION = "k = MatMul(a, w); t = Transpose(k); q = MatMul(x, v); y = MatMul(q, t)"


def names(items):
    return [item.name for item in items]


def split(model, chosen="a", **options):
    result = optimized(model, precompute=chosen.split(), **options)
    for half in (result.once, result.model):
        onnx.checker.check_model(half, full_check=True)
    for size in (1, 3):
        feeds = random_feeds(model, size)
        assert_same(PairRunner(result).run(feeds), run(model, feeds), 0 if options.get("exact") else 1e-5)
    return result


def test_each_weight_lies_in_the_model_that_reads_it():
    result = split(sketch(INPUTS, WEIGHTS, ATTENTION), exact=True)
    once, graph = result.once.graph, result.model.graph
    assert (op_types(result.once), names(once.initializer)) == (["MatMul", "Transpose"], ["w"])
    assert (names(graph.input), names(graph.initializer)) == (["x", "t"], ["v"])
    assert list(once.output) == [graph.input[1]] == [onnx.helper.make_tensor_value_info("t", 1, [8, "m"])]
    assert [(r.node, r.rule) for r in result.report.remarks] == [("t", "precompute"), ("k", "precompute")]
    assert (result.report.nodes_after, result.report.precomputed.passed) == (2, ["float t[8,m]"])


@pytest.mark.parametrize(
    ("body", "passed"),
    [
        ("s = Tanh(a); u = Unsqueeze(s, i); e = Expand(u, big); y = Concat<axis=0>(e, e); y2 = Neg(x)", "y"),
        ("s = Tanh(a); e = Tile(s, two); y = Concat<axis=0>(e, x)", "s"),
        ("s = Tanh(a); y = Concat<axis=0>(s, a, x)", "a s"),
        ("y = Tanh(a); y2 = Neg(x)", "y"),
        ("s = Tanh(a); b, c = Split<axis=1, num_outputs=2>(s); y = Concat<axis=0>(s, x); y2 = Add(b, c)", "s y2"),
    ],
)
def test_what_passes(body, passed):
    model = sketch(INPUTS, "int64[1] i = {0}, int64[3] big = {50,1,1}, int64[2] two = {50,1}", body)
    assert names(split(model).once.graph.output) == passed.split()


def test_one_shape_value_passes_for_many_that_follow_from_it():
    constants = ", ".join(f"int64[1] c{i} = {{{i}}}" for i in range(1, 30))
    cuts = "; ".join(f"e{i} = Mul(r, c{i}); y{i} = Slice(x, c1, e{i})" for i in range(2, 30))
    body = f"s = ReduceMax(a); y = Add(s, x); r = Shape<end=1>(a); {cuts}"
    assert names(split(sketch(INPUTS, constants, body)).once.graph.output) == ["s", "r"]


def test_a_random_op_stays_with_all_that_follows_it():
    model = sketch(INPUTS, "", "s = Tanh(a); r = RandomNormalLike(s); t = Abs(r); y = Concat<axis=0>(t, x)")
    result = optimized(model, precompute=["a"])
    assert (op_types(result.once), op_types(result.model)) == (["Tanh"], ["RandomNormalLike", "Abs", "Concat"])


def test_an_integer_kernel_keeps_its_dequantizer():
    body = "s = Tanh(a); q = QuantizeLinear(s, scale); d = DequantizeLinear(q, scale); y = Concat<axis=0>(d, x)"
    result = split(sketch(INPUTS, "float scale = {0.01}", body))
    assert op_types(result.model) == ["DequantizeLinear", "Concat"]


def test_subgraphs_and_functions_go_with_their_nodes():
    text = """g (float[n] x, float[n] a, bool c) => (float[n] y) {
        "/block/Exp_output_0" = local.f(a)
        y = If(c) <then_branch = t () => (float[n] b) { b = Add(x, "/block/Exp_output_0") },
                   else_branch = e () => (float[n] d) { d = local.h(x) }> }
        <domain: "local", opset_import: ["": 18]> f (p) => (q) { q = Exp(p) }
        <domain: "local", opset_import: ["": 18]> h (p) => (q) { q = Neg(p) }"""
    result = split(parse(text, imports='"local": 1'))
    assert (names(result.once.functions), names(result.model.functions)) == (["f"], ["h"])
    [passed] = result.once.graph.output
    assert (passed.name, passed.type.tensor_type.shape.dim[0].dim_param) == ("block.Exp", "a_n")  # x may be longer


def test_a_passed_value_is_named_after_its_module():
    model = sketch(INPUTS, "", "val_1 = Tanh(a); y = Concat<axis=0>(val_1, x)")
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'net', 'net.gate', 'tanh']")
    assert names(split(model).once.graph.output) == ["net.gate.Tanh"]


def test_it_works_beside_the_other_options():
    body = "s = Mul(a, gain); k = MatMul(s, w); t = Transpose(k); y = MatMul(x, t)"
    model = sketch(f"{INPUTS}, float gain, float unread", WEIGHTS, body)
    result = optimized(model, precompute=["a"], input_value={"gain": 2}, dim={"m": 5}, drop_unread_inputs=True)
    assert (result.report.precomputed.passed, names(result.model.graph.input)) == (["float t[8,5]"], ["x", "t"])
    assert onnxfold.check(model, result).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precompute": ["k"]}, 'takes inputs, and "k" is none.*the inputs are: x, a, z'),
        ({"precompute": ["z"]}, 'nothing can be precomputed from "z": Add "y2" also depends on the input "x"'),
        ({"precompute": ["z"], "input_value": {"z": 1}}, "has made it a constant"),
        ({"precompute_to": "once.onnx"}, "needs --precompute"),
    ],
)
def test_what_cannot_be_split(options, message):
    with pytest.raises(OnnxFoldError, match=message):
        optimized(sketch(f"{INPUTS}, float z", WEIGHTS, f"{ATTENTION}; y2 = Add(x, z)"), **options)


def test_an_input_without_work_of_its_own_is_handed_on_with_a_warning(caplog):
    result = split(sketch(f"{INPUTS}, float z", WEIGHTS, f"{ATTENTION}; y2 = Add(x, z)"), "a z")
    assert names(result.once.graph.output) == ["z", "t"]
    assert 'nothing can be precomputed from "z"' in caplog.text


def test_callers_that_give_one_model_refuse_it():
    for call in (FoldPass, lambda **options: onnxfold.simplify(EXAMPLE, **options)):
        with pytest.raises(OnnxFoldError, match="two models"):
            call(precompute=["states"])


def test_explain_gives_the_option():
    assert "--precompute states saves about" in optimized(EXAMPLE, check_dim={"source": 1500}).explain()
    assert "--precompute" not in optimized(sketch(INPUTS, WEIGHTS, "s = Add(x, a); y = MatMul(s, w)")).explain()


def test_the_command_checks_times_and_writes_the_pair(tmp_path, capsys):
    out, report = tmp_path / "step.onnx", tmp_path / "report.json"
    assert main([str(EXAMPLE), str(out), "--precompute", "states", "--check", "--time", "--report", str(report)]) == 0
    summary = capsys.readouterr().out
    assert all(part in summary for part in ("float keys[4,source]", "now runs once", "passed on", "ms once"))
    facts = json.loads(report.read_text())
    assert facts["bytes_after"] == out.stat().st_size + (tmp_path / "step.once.onnx").stat().st_size
    assert (facts["precomputed"]["nodes"], facts["nodes_after"]) == (3, 3)


def test_the_check_sees_a_wrong_first_model():
    result = optimized(EXAMPLE, precompute=["states"])
    result.once.graph.initializer[0].float_data[0] += 1
    assert onnxfold.check(EXAMPLE, (result.once, result.model)).differs


@pytest.mark.parametrize("place", ["missing/once.onnx", "out.onnx", "in.onnx", "out.onnx.data"])
def test_both_models_are_written_or_neither(place, tmp_path):
    model = sketch("float[n,32] x, float[m,32] a", "float[32,32] v = ?, float[32,32] w = ?", ATTENTION)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, tmp_path / "in.onnx")
    result = optimized(tmp_path / "in.onnx", precompute=["a"], precompute_to=tmp_path / place)
    with pytest.raises(OnnxFoldError):
        result.save(tmp_path / "out.onnx", external_data=True)
    assert names(tmp_path.iterdir()) == ["in.onnx"]


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_streamed_even_over_the_input(external, tmp_path):
    model, path = sketch("float[n,1024] x, float[m,1024] a", "", ATTENTION), tmp_path / "m.onnx"
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [None, None]))
    weights = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, "vw"))
    original = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(model, path, save_as_external_data=external)
    tracemalloc.start()
    result = optimized(path, precompute=["a"])
    result.save(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20
    assert onnxfold.check(original, (tmp_path / "m.once.onnx", path)).ok
    assert np.array_equal(numpy_helper.to_array(result.once.graph.initializer[0]), weights[1])


def test_the_pair_travels_to_another_process(tmp_path):
    result = optimized(EXAMPLE, precompute=["states"])
    copy = pickle.loads(pickle.dumps(result))
    copy.save(tmp_path / "out.onnx")
    assert (onnx.load(tmp_path / "out.once.onnx"), copy.explain("keys")) == (result.once, result.explain("keys"))


@pytest.mark.parametrize(
    ("ir_version", "text"),
    [
        (3, "(float[n] x, float[m] a, float[1] w) => (float[?] y) <float[1] w = {2}> { k = Mul(a, w) JOIN }"),
        (10, "(float[n] x, float[m] a) => (float[?] y) { w = Constant<value = float[1] {2}>() k = Mul(a, w) JOIN }"),
        (
            10,
            """(float[n] z, float[m] a, bool c) => (float[?] y) {
                x = If(c) <then_branch = t () => (float[n] k) { k = Neg(z) }, else_branch = e () => (float[n] k) { k = Abs(z) }>
                k = Tanh(a) JOIN }""",
        ),
    ],
    ids=["weights as inputs", "a Constant node", "a name that a branch has too"],
)
def test_a_model_that_no_pass_changes_is_split_too(ir_version, text):
    model = parse("g " + text.replace("JOIN", "y = Concat<axis=0>(x, k)"), opset=13, ir_version=ir_version)
    graph = split(model).model.graph
    assert not graph.initializer
    assert "Constant" not in [node.op_type for node in graph.node]


def test_a_value_of_unknown_rank_does_not_pass():
    model = sketch(INPUTS, "", "k = Squeeze(a); e = Exp(k); y = Add(x, e)")
    assert "--precompute" not in optimized(model).explain()
    with pytest.raises(OnnxFoldError, match='"k" has no known rank'):
        optimized(model, precompute=["a"])


def test_no_split_is_made_at_a_float16_sum_that_may_overflow():
    text = """g (float16[1] x, float16[4096] a) => (float16[1] y) {
        e = Abs(a) s = ReduceSum(e) d = Div(s, x) y = Abs(d) }"""
    model, feeds = parse(text), {"x": np.full(1, 4096, "f2"), "a": np.full(4096, 300, "f2")}
    with pytest.raises(OnnxFoldError, match="float16"):
        optimized(model, precompute=["a"])
    assert run(model, feeds)[0] == 300


def test_a_value_of_a_type_that_cannot_pass_is_named_with_its_type():
    model = parse("g (bfloat16[4] x, float[4] a) => (bfloat16[8] y) { c = Cast<to=16>(a) y = Concat<axis=0>(x, c) }")
    with pytest.raises(OnnxFoldError, match="bfloat16"):
        optimized(model, precompute=["a"])


def test_a_pair_may_be_checked_as_a_list():
    result = split(model := sketch(INPUTS, WEIGHTS, ATTENTION))
    assert onnxfold.check(model, [result.once, result.model])
