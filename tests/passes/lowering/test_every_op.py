"""Each op that has a lowering goes at each opset, and no set of avoided ops sends the lowerings round in a circle."""

import re

import pytest

from harness import case
from harness.families.formulas import opsets_of
from harness.models import model_of
from onnxfold import Reason, Status
from oracle import op_types, optimized, reasons
from passes.lowering.removal import LOWERINGS

INPUTS = (
    "float[n, 4] x, float[n, 4] z, float[n, 4, h, w] p, int64[n, 4] i, bool[n] a, bool[n] b, int64[2] s, int64[1, 2] k"
)
UNARY = """Abs Ceil Celu Clip Elu Flatten Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu LogSoftmax
    LpNormalization Mish Neg Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare Relu Selu Shrink
    Sign Size Softmax Softplus Softsign Swish ThresholdedRelu"""
UNARY += " Cosh Round Sigmoid Sinh Tan"
BINARY = "Greater GreaterOrEqual Less LessOrEqual Mean Sub Sum"
BINARY += " Equal Max Min"
NODES = [
    *(f"{op_type}(x)" for op_type in UNARY.split()),
    *(f"{op_type}(x, z)" for op_type in BINARY.split()),
    *(f"{op_type}(a, b)" for op_type in ("And", "Or", "Xor")),
    *(f"{op_type}<blocksize = 2>(p)" for op_type in ("DepthToSpace", "SpaceToDepth")),
    *(f"{op_type}(x, float[4]?)" for op_type in ("LayerNormalization", "RMSNormalization", "PRelu")),
    *("Not(a)", "Pow(x, 2.0)", "Mod(i, i)", "CumSum(x, 1)", "Trilu(p)", "Squeeze(float[1, 2]?, [0])"),
    *("Expand(x, [2, 1, 4])", "Expand(x, s)", "Tile(x, [2, 3])", "Tile(x, s)", "ConstantOfShape(s)"),
    *("GlobalAveragePool(p)", "GlobalMaxPool(p)", "OneHot(i, 3, float[2]?)", "Unsqueeze(x, [2])"),
    *("Gather<axis = 1>(x, [2, 0])", "Gemm<transB = 1>(x, z, float[1]?)", 'Einsum<equation = "ij,kj">(x, z)'),
    *("ReduceMean(z, [1])", "Where(a, 1.0, 2.0)", "Div(x, 3.0)", "GatherElements(float[2, 3]?, k)"),
    "Pad(x, [0, 1, 0, 2])",
    "InstanceNormalization(p, float[4]?, float[4]?)",
    "BatchNormalization(p, float[4]?, float[4]?, float[4]?, float[4]?)",
]
# These need an op that older opsets lack. OneHot means something else there.
SINCE = {"Clip(x)": 8, "Expand(x, s)": 9, "GlobalMaxPool(p)": 9, "Tile(x, s)": 11, "OneHot(i, 3, float[2]?)": 11}
SINCE |= {"Equal(x, z)": 11, "Max(x, z)": 9, "Min(x, z)": 9, "Pad(x, [0, 1, 0, 2])": 8}
# These have families of their own in the harness.
OTHERS = "Attention GroupNormalization NonZero RotaryEmbedding ScatterElements ScatterND Split"
OTHERS += " SimplifiedLayerNormalization GatherND GridSample STFT LSTM GRU RNN Range"
OTHERS += " QuantizeLinear DequantizeLinear DynamicQuantizeLinear"


def op_type_of(node):
    return re.match(r"\w+", node)[0]


def model_with(body, opset=18, inputs=INPUTS):
    inputs = ", ".join(
        text for text, name in re.findall(r"(\w+\[.*?\] (\w))", inputs) if re.search(rf"\b{name}\b", body)
    )
    return model_of(case(inputs, body, opset=opset), body)


def test_every_lowering_has_a_node_here():
    rules = [rule for rule in LOWERINGS if rule.name not in ("as_standard_op", "function_body")]
    kinds = {kind for rule in rules for kind in rule.roots if not kind.startswith("com.microsoft")}
    assert kinds == {*map(op_type_of, NODES), *OTHERS.split()}


@pytest.mark.parametrize("node", NODES)
def test_it_goes_at_old_and_new_opsets(node):
    """The harness runs every opset. Here are the first, the last, and one before axes became inputs."""
    op_type = op_type_of(node)
    opsets = [opset for opset in opsets_of(op_type) if opset >= SINCE.get(node, 0)]
    for opset in {opsets[0], opsets[-1], *{12}.intersection(opsets)}:
        result = optimized(model_with(f"y = {node}", opset), avoid_ops=[op_type])
        assert op_type not in op_types(result.model), (opset, reasons(result))


@pytest.mark.parametrize("node", NODES)
def test_its_lowering_comes_to_an_end_if_every_op_is_avoided(node):
    model = model_with(f"y = {node}", max(18, opsets_of(op_type_of(node))[0]))
    result = optimized(model, avoid_ops=[*map(op_type_of, NODES)])
    assert not {Reason.INTERNAL_ERROR, Reason.TOO_MUCH_WORK} & set(reasons(result).values())


@pytest.mark.parametrize("node", ["Expand(x, [2, 1, 4])", "Expand(x, s)", "Tile(x, [2, 3])", "Tile(x, s)"])
def test_expand_and_tile_go_together(node):
    result = optimized(model_with(f"y = {node}"), avoid_ops=["Expand", "Tile"])
    assert not {"Expand", "Tile"} & set(op_types(result.model))


@pytest.mark.parametrize(
    ("node", "other"), [("Less(x, z)", "Greater"), ("Ceil(x)", "Floor"), ("ConstantOfShape(s)", "Expand")]
)
def test_two_ops_that_need_each_other_stay(node, other):
    result = optimized(model_with(f"y = {node}"), avoid_ops=[op_type_of(node), other])
    assert (result.status, reasons(result)) == (Status.NOT_CHANGED, {op_type_of(node): Reason.NO_LOWERING})


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("u = Neg(v); y = ScatterND(x, t, u)", None),
        ("c = Shape(v); u = Expand(2.0, c); y = ScatterND(x, t, u)", None),
        ("c = Size(t); f = Cast<to = 1>(c); u = Div(v, f); y = ScatterND(x, t, u)", None),
        ("u = Neg(v); y = ScatterND(x, t, u); w = GatherND(y, t); e = Exp(w); y2 = ScatterND(y, t, e)", None),
        ("y = Shape(t)", None),
        ("y = Neg(v)", Reason.NO_LOWERING),
        ("u = Neg(v); y = ScatterND(x, t, u); y2 = Neg(t)", Reason.NO_LOWERING),
        ("u = Softmax(v); y = ScatterND(x, t, u)", Reason.NO_LOWERING),
        ("d = GatherND(i, t); u = Div(7, d); y = ScatterND(i, t, u)", Reason.NO_LOWERING),
        ("y = ScatterND(z, t, v)", Reason.DYNAMIC_AXIS),
    ],
)
def test_nonzero_goes_only_from_a_masked_write_or_a_count(rest, reason):
    body = f"m = Less(x, 0.0); k = NonZero(m); t = Transpose(k); v = GatherND(x, t); {rest}"
    model = model_with(body, inputs="float[3, 4] x, float[n, 4] z, int64[3, 4] i")
    result = optimized(model, avoid_ops=["NonZero"])
    assert (reasons(result).get("NonZero"), "NonZero" in op_types(result.model)) == (reason, bool(reason))


def test_nonzero_goes_from_a_write_of_whole_rows():
    body = "k = NonZero(a); t = Transpose(k); v = GatherND(x, t); u = Neg(v); y = ScatterND(x, t, u)"
    result = optimized(model_with(body, inputs="float[3, 4] x, bool[3] a"), avoid_ops=["NonZero"])
    assert sorted(op_types(result.model)) == ["Neg", "Unsqueeze", "Where"]
