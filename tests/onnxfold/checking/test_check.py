import os

import numpy as np
import onnx
import pytest

import onnxfold
from folding.graph.indexing import Indexer
from folding.storage import external, writing
from folding.storage.reading import adopt_model
from onnxfold.checking import runtime
from onnxfold.checking.extremes import extreme_inputs
from onnxfold.checking.values import Sample, Tolerance, compared
from oracle import parse, sketch

CUT = (
    "float[n,2] x",
    "float[4] w = {1, 2, 3, 4}, int64[1] i0 = {0}, int64[1] i2 = {2}",
    "[cut] a = Slice(w, i0, i2); b = Add(x, a); y = Relu(b)",
)


@pytest.fixture
def wrong_slice(monkeypatch):
    monkeypatch.setattr("folding.kernels.slicing.take", lambda data, window: data[1:3])


def test_a_wrong_fold_is_caught_and_named_and_nothing_is_written(wrong_slice, command, tmp_path):
    onnx.save(sketch(*CUT), tmp_path / "in.onnx")
    ran = command(tmp_path / "in.onnx", tmp_path / "out.onnx", "--check")
    assert (ran.code, os.listdir(tmp_path)) == (1, ["in.onnx"])
    assert '"a" is the first value to diverge, after the fold of Slice "cut"' in ran.err
    assert "DIFFERS" in ran.out
    assert command(tmp_path / "in.onnx", "--check", "--atol", "1.5").code == 0


def test_a_wrong_rule_is_named(monkeypatch):
    monkeypatch.setattr("passes.peephole.algebra.is_all", lambda value, number: value.fact.constant)
    model = sketch("float[n] x", "float two = {2}", "[double] a = Mul(x, two); b = Neg(a); y = Abs(b)")
    verdict = onnxfold.check(model, onnxfold.optimize(model))
    assert (bool(verdict), verdict.differs, verdict.first_divergence) == (False, True, "b")
    assert 'the rule times_one on Mul "double"' in verdict.summary


def test_generated_inputs_suit_a_decoder_with_a_cache():
    inputs = "int64[batch,seq] input_ids, float[batch,total] attention_mask, float[batch,past,2] past_key"
    body = "e = Gather(table, input_ids); k = Concat<axis=1>(past_key, e); m = Unsqueeze(attention_mask, i2); y = Concat<axis=2>(k, m)"
    model = parse(
        f"g ({inputs}) => (float[batch,total,3] y) <float[3,2] table = {{1,2,3,4,5,6}}, int64[1] i2 = {{2}}> {{ {body.replace(';', '')} }}"
    )
    assert onnxfold.check(model, onnxfold.optimize(model)).summary == "passed on 4 sets of generated inputs"


def test_the_users_inputs(wrong_slice, tmp_path):
    model = sketch(*CUT)
    result = onnxfold.optimize(model)
    np.savez(tmp_path / "low.npz", x=np.full((1, 2), -9.0))
    assert onnxfold.check(model, result, tmp_path / "low.npz")
    assert onnxfold.check(model, result.model, [{"x": [[-9, -9]]}, {"x": [[0, 0]]}]).outputs[0].largest_difference == 1
    with pytest.raises(onnxfold.OnnxFoldError, match='no input "xx"'):
        onnxfold.check(model, result, {"xx": 1})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = com.example.Unknown(x)", "the original does not run"),
        (
            "a = Neg(x) y = RandomNormalLike(a)",
            "the original is random, so only its outputs' types and ranks and 1 value",
        ),
    ],
)
def test_a_check_that_compared_no_output_is_no_pass(body, words):
    model = parse(f"g (float[4] x) => (float[4] y) {{ {body} }}", imports='"com.example": 1')
    reseeded = onnx.ModelProto.FromString(model.SerializeToString())
    reseeded.graph.node[-1].attribute.append(onnx.helper.make_attribute("seed", 1.0))
    verdict = onnxfold.check(model, reseeded)
    assert (verdict.ok, verdict.differs) == (False, False)
    assert verdict.summary.startswith(f"NOT VERIFIED: {words}")


def test_a_runtime_that_dies_does_not_take_the_caller_with_it(monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; os._exit(7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "onnxruntime died (exit code 7)" in onnxfold.check(sketch(*CUT), sketch(*CUT)).summary


def test_without_onnxruntime_it_says_how_to_get_it(command, monkeypatch, root):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    ran = command(root / "models/demo.onnxtxt", "--check")
    assert (ran.code, "pip install onnxruntime" in ran.err) == (2, True)


def test_a_result_that_lacks_an_output_fails():
    both = parse("g (float[3] x) => (float[3] y, float[3] z) { y = Relu(x) z = Neg(x) }")
    assert onnxfold.check(both, parse("g (float[3] x) => (float[3] y) { y = Relu(x) }")).differs
    assert onnxfold.check(both, onnxfold.optimize(both, outputs=["y"])).ok


def test_outputs_that_are_all_nan_verify_nothing():
    model = parse("g (float[3] x) => (float[3] y) { e = Exp(x) n = Neg(e) y = Log(n) }")
    verdict = onnxfold.check(model, model)
    assert (verdict.ok, verdict.differs, "only NaN" in verdict.summary) == (False, False, True)


def test_inputs_are_not_advised_for_a_model_that_does_not_load(root):
    path = root / "models/sharded_mlp.onnxtxt"
    summary = onnxfold.check(path, onnxfold.optimize(path, rank=0)).summary
    assert "does not load" in summary and "--check-inputs" not in summary


def test_the_files_that_will_be_kept_are_the_ones_checked(command, monkeypatch, tmp_path):
    onnx.save(sketch("float[1,32] x", "float[32,32] w = ?", "y = MatMul(x, w)"), tmp_path / "in.onnx")
    words = (tmp_path / "in.onnx", tmp_path / "out.onnx", "--external-data", "--check")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "move_out", lambda model, _, everything: external.move_out(model, "lost", everything))
        assert (command(*words).code != 0, os.listdir(tmp_path)) == (True, ["in.onnx"])
    assert "passed" in command(*words).out


@pytest.mark.parametrize(
    ("interface", "words"),
    [
        ("(float[2] x) => (float[2] y, float[2] z)", "the result has no input u"),
        ("(float[2] x, int32 u) => (float[2] y, float[2] z)", '"u" is int32 in the result, and int64 in the original'),
        ("(float[2] x, int64 u, bool v) => (float[2] y, float[2] z)", "the original has no input v"),
        ("(int64 u, float[2] x) => (float[2] y, float[2] z)", "the result orders its inputs u, x"),
        ("(float[2] x, int64 u) => (float[2] z, float[2] y)", "the result orders its outputs z, y"),
    ],
)
def test_another_interface_is_a_difference(interface, words):
    body = "{ y = Relu(x) z = Neg(x) }"
    original = parse(f"g (float[2] x, int64 u) => (float[2] y, float[2] z) {body}")
    verdict = onnxfold.check(original, parse(f"g {interface} {body}"))
    assert (verdict.differs, words in verdict.summary) == (True, True)


def test_an_interface_that_an_option_asked_for_is_none():
    model = parse("g (float[2] x, float k) => (float[2] y, float[2] z) <float k = {2}> { y = Mul(x, k) z = Neg(x) }")
    assert onnxfold.check(model, onnxfold.optimize(model, freeze_initializers=True, outputs=["z", "y"]))


def test_types_that_numpy_lacks_are_compared_as_numbers():
    def model(factor):
        inputs, outputs = "bfloat16[3] x, int4[3] i", "bfloat16[3] y, float8e4m3fn[3] z, int4[3] j"
        body = "f = Cast<to=1>(x) m = Mul(f, k) y = Cast<to=16>(m) z = Cast<to=17>(m)"
        body += " d = DequantizeLinear(i, one) j = QuantizeLinear<output_dtype=22>(d, one)"
        return parse(f"g ({inputs}) => ({outputs}) <float k = {{{factor}}}, float one = {{1}}> {{ {body} }}", 21)

    feeds = {"x": [1.0625, 2, -3], "i": [-8, 0, 7]}
    verdict = onnxfold.check(model(1), model(1.006), feeds)
    assert (verdict.ok, [row.largest_difference for row in verdict.outputs]) == (True, [2**-6, 0.125, 0])
    assert onnxfold.check(model(1), model(2)).differs


def test_given_numbers_take_the_type_of_their_input():
    model = parse("g (uint8[2] x) => (uint8[2] y) { y = Identity(x) }")
    assert onnxfold.check(model, model, {"x": [1, 2]})
    for values in ([1, 300], [-1, 2], [0.5, 2]):
        with pytest.raises(onnxfold.OnnxFoldError, match="uint8 cannot hold"):
            onnxfold.check(model, model, {"x": values})


@pytest.mark.parametrize(
    ("head", "original", "result", "words"),
    [
        (
            "(float16[2] x) => (float16[2] y) <float k = {-1e9}, float16 inf = {64512}>",
            "a = Cast<to=10>(k) y = Mul(x, a)",
            "y = Mul(x, inf)",
            "inf or NaN on inputs with zeros",
        ),
        (
            "(float[1,1] x) => (float[1,2] y) <float[2] w = {1, 2e-8}, float[2] flushed = {1, 0}>",
            "y = Mul(x, w)",
            "y = Mul(x, flushed)",
            "channel 1 of axis -1 has become 0",
        ),
        (
            "(float[n,1,9] x) => (float[n,2,9] y) <float[2,1] w = {1, 2e-5}, float[2,1] v = {1, 3e-5}>",
            "y = Mul(x, w)",
            "y = Mul(x, v)",
            "channel 1 of axis 1 differs, for its size",
        ),
        (
            "(int32[3] x) => (int64[3] y) <int64 k = {1000}>",
            "a = Cast<to=7>(x) p = Mul(a, a) q = Mul(p, k) y = Mod(q, k)",
            "a = Cast<to=7>(x) y = Sub(a, a)",
            "FAILED on large integers",
        ),
    ],
)
def test_generated_inputs_show_what_overflows_vanishes_or_wraps(head, original, result, words):
    verdict = onnxfold.check(*(parse(f"g {head} {{ {body} }}") for body in (original, result)))
    assert (verdict.differs, words in str(verdict)) == (True, True)


def test_inputs_that_decide_a_size_are_never_made_extreme():
    body = "b (int64 i, bool c) => (bool d, float[1] e) { d = Equal(n, n) k = Cast<to=7>(speed) e = Expand(x, k) }"
    model = parse(f"g (float[1] x, float[1] speed, int64 n, int64 v) => (y) {{ y = Loop<body={body}>(n, ) }}")
    feeds = {"x": np.ones(1, "f"), "speed": np.ones(1, "f"), "n": np.array(1), "v": np.array(1)}
    variants = extreme_inputs(Indexer(adopt_model(model)).index(), feeds)
    assert {name for _, each in variants for name in feeds if each[name] is not feeds[name]} == {"x", "v"}


def test_a_channel_that_is_near_zero_by_chance_raises_no_alarm():
    rng = np.random.default_rng(0)
    logits, errors = rng.standard_normal((2, 4, 1, 20_000))
    samples = [Sample(*(np.maximum(v, 0).astype("f2") for v in (a, a + e / 500))) for a, e in zip(logits, errors)]
    assert compared("y", samples, Tolerance()).ok
