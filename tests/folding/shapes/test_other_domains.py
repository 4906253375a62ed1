"""Shapes through onnxruntime's own ops and those of ai.onnx.ml, held to what onnxruntime gives."""

import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

from folding.ops.contrib import OPS
from folding.ops.schemas import signature_of
from fuzzing.soundness import assert_sound
from oracle import keeps_promises, op_types, optimized, parse, random_feeds, reasons, run

SCALARS = "float s = {0.5}, uint8 z = {1}"
TREE = """nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_values=[0.0,0.0,0.0],
    nodes_modes=["BRANCH_LT","LEAF","LEAF"], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0]"""
LEAVES = "{0}_treeids=[0,0], {0}_nodeids=[1,2], {0}_ids=[0,1], {0}_weights=[0.5,0.25]"
SVM = "vectors_per_class=[1,1,1], support_vectors=[1.0,2.0,3.0], coefficients=[1.0,2.0,3.0,4.0,5.0,6.0], rho=[0.0,1.0,2.0]"

# Inputs, constants (filled with ones) and a node. The shapes of outputs that start with `y` must be known in full.
CONTRIB = [
    ("float[n,m,4] x", "", "y = Gelu(x)"),
    ("float[n,m,4] x", "", "y = QuickGelu<alpha=1.0>(x)"),
    ("float[n,m,4] x", "float[4] b", "y = FastGelu(x, b)"),
    ("float[n,m,4] x", "float[4] b", "y = BiasGelu(x, b)"),
    ("float[n,m,4] x, float[1,m,4] k", "float[4] g", "y, , , y2 = SkipLayerNormalization(x, k, g, g)"),
    ("float[n,m,4] x", "float[4] g", "y, , , y2 = SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, g)"),
    ("int32[n,m] x", "float[5,4] w, float[4] g", "y, y2, y3 = EmbedLayerNormalization(x, x, w, w, w, g, g, x)"),
    ("int32[n,m] x", "uint8[5,4] w, uint8[4] g", "y, y2 = QEmbedLayerNormalization(x, x, w, w, w, g, g, x, s, s, s, s, s, z, z, z, z, z)"),
    ("float[n,4,m] x", "float[5,4] w", "y = FusedMatMul<transA=1, transB=1>(x, w)"),
    ("float[n,m,4] x, float[4,m,5] w", "", "y = FusedMatMul<transBatchA=1, transBatchB=1>(x, w)"),
    ("float[4,2,m,n] x, float[2,m,4,5] w", "", "y = FusedMatMul<transBatchA=1, transA=1>(x, w)"),
    ("float[n,m,4] x", "float[4] w", "y = FusedMatMul<transB=1>(x, w)"),
    ("float[4,n] x", "float[5,4] w, float[5] b", 'y = FusedGemm<transA=1, transB=1, activation="Relu">(x, w, b)'),
    ("float[n,2,m,7] x", "float[3,2,3,3] w", 'y = FusedConv<activation="Relu", strides=[2,2], pads=[1,0,1,0]>(x, w)'),
    ("float[n,m,4] x", "float[4,24] w, float[24] b", "y, cache = Attention<num_heads=2>(x, w, b)"),
    ("float[n,m,4] x", "float[4,14] w, float[14] b", "y = Attention<num_heads=2, qkv_hidden_sizes=[4,4,6]>(x, w, b)"),
    ("float[n,m,4] x, float[2,n,2,3,4] p", "float[4,24] w, float[24] b", "y, cache = Attention<num_heads=2>(x, w, b, , p)"),
    ("uint8[n,m,4] x", "uint8[4,24] w, float[24] b", "y = QAttention<num_heads=2>(x, w, b, s, s)"),
    ("float[n,m,4] x, float[n,3,4] k, float[n,3,6] v", "", "y = MultiHeadAttention<num_heads=2>(x, k, v)"),
    ("float[n,m,4] x, float[n,2,3,2] k", "", "y = MultiHeadAttention<num_heads=2>(x, k, k)"),
    ("float[1,1,32] x, float[1,1,16] k, float[1,2,1,8] p", "int32[1] l, int32 t = {2}", "y, keys, values = GroupQueryAttention<num_heads=4, kv_num_heads=2>(x, k, k, p, p, l, t)"),
    ("float[1,1,64] x, float[1,2,1,8] p", "int32[1] l, int32 t = {2}", "y, keys, values = GroupQueryAttention<num_heads=4, kv_num_heads=2>(x, , , p, p, l, t)"),
    ("float[n,m,8] x, int64[n,m] p", "float[9,2] c", "y = RotaryEmbedding(x, p, c, c)"),
    ("float[n,m,16] x", "uint8[3,1,8] w, float[3] k", "y = MatMulNBits<K=16, N=3, bits=4, block_size=16>(x, w, k)"),
    ("float[n,m,16] x", "uint8[24] w, float[3] k", "y = MatMulBnb4<K=16, N=3, quant_type=1, block_size=16>(x, w, k)"),
    ("int64[n,m] x", "uint8[5,8] w, float[5,1] k", "y = GatherBlockQuantized<block_size=16>(w, x, k)"),
    ("int64[n,m] x", "uint8[5,16] w, float[5,1] k", "y = GatherBlockQuantized<block_size=16, bits=8>(w, x, k)"),
    ("int64[n,m] x", "int4[5,16] w, float[5,1] k", "y = GatherBlockQuantized<block_size=16>(w, x, k)"),
    ("float[n,m,4] x", "uint8[4,5] w", "y = DynamicQuantizeMatMul(x, w, s)"),
    ("uint8[n,m,4] x", "uint8[4,5] w", "y = MatMulIntegerToFloat(x, w, s, s)"),
    ("float[n,m,3] x", "uint8[2,3,8] w, uint8[2,2,8] r, float[2] k, uint8[2] o", 'y, y2, y3 = DynamicQuantizeLSTM<hidden_size=2, direction="bidirectional">(x, w, r, , , , , , k, o, k, o)'),
    ("float[n,m] x", "int16 o", "y = QuantizeLinear(x, s, o)"),
    ("float[n,m] x", "", "y = QuantizeLinear(x, s)"),
    ("uint8[n,m] x", "", "y = DequantizeLinear(x, s, z)"),
    ("uint8[n,4] x", "uint8[5,4] w", "y = QGemm<transB=1>(x, s, z, w, s, z)"),
    ("uint8[4,n] x", "uint8[4,5] w", "y = QGemm<transA=1>(x, s, z, w, s, z, , s, z)"),
    ("uint8[n,1] x, uint8[m] k", "", "y = QLinearAdd(x, s, z, k, s, z, s, z)"),
    ("uint8[m] x, uint8[n,1] k", "", "y = QLinearMul(x, s, z, k, s, z, s)"),
    ("uint8[n,m] x", "", "y = QLinearSigmoid(x, s, z, s, z)"),
    ("uint8[n,m] x", "", "y = QLinearLeakyRelu(x, s, z, s, z)"),
    ("uint8[n,m] x", "", "y = QLinearSoftmax<opset=13>(x, s, z, s, z)"),
    ("uint8[n,2,6,7] x", "", "y = QLinearAveragePool<kernel_shape=[2,3], strides=[2,2]>(x, s, z, s, z)"),
    ("uint8[n,6,7,2] x", "", "y = QLinearAveragePool<kernel_shape=[2,3], channels_last=1>(x, s, z, s, z)"),
    ("uint8[n,m,7,2] x", "", "y = QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)"),
    ("uint8[n,m,7,2] x", "uint8[3,2,1,3] w", "y = QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z)"),
    ("uint8[n,6,7,2] x", "", "y = NhwcMaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"),
    ("uint8[n,m] x, uint8[n,3] k", "", "y = QLinearConcat<axis=-1>(s, z, x, s, z, k, s, z)"),
    ("bool[n,1] c, uint8[m] x, uint8[2,1,1] k", "", "y = QLinearWhere(c, x, s, z, k, s, z, s, z)"),
]  # fmt: skip
IN_THE_STANDARD_DOMAIN = [
    ("float[n,m,4] x", "float[4] g", "y = SimplifiedLayerNormalization<axis=-1>(x, g)"),
    ("float[n,m,4] x", "float[4] g", "y = LayerNormalization<epsilon=0.1>(x, g, g)"),
]
CLASSICAL = [
    ("float[n,m] x", "", "y = Binarizer(x)"),
    ("float[n,m] x", "", "y = Imputer<imputed_value_floats=[1.0]>(x)"),
    ("int64[n,m] x", "", "y = Normalizer(x)"),
    ("int64[n,m] x", "", "y = Scaler<offset=[1.0], scale=[2.0]>(x)"),
    ("int64[n,m] x", "", "y = LabelEncoder<keys_int64s=[1], values_floats=[2.0]>(x)"),
    ("int64[n] x", "", 'y = CategoryMapper<cats_int64s=[1], cats_strings=["a"]>(x)'),
    ("int64[n,m] x", "", "y = OneHotEncoder<cats_int64s=[1,2,3]>(x)"),
    ("float[n,m,4] x", "int64[2,3] i", "y = ArrayFeatureExtractor(x, i)"),
    ("float[4] x, int64[n,1] i", "", "y = ArrayFeatureExtractor(x, i)"),
    ("float[n,4] x", "int64 i", "y = ArrayFeatureExtractor(x, i)"),
    ("float[n,2] x, float[n,m] k", "", "y = FeatureVectorizer<inputdimensions=[2,3]>(x, k)"),
    ("float[n,1] x", "", "y = LinearRegressor<coefficients=[1.0,2.0], intercepts=[0.0,1.0], targets=2>(x)"),
    ("float[2] x", "", "y = LinearRegressor<coefficients=[1.0,2.0], intercepts=[0.0]>(x)"),
    ("float[n,2] x", "", "y = SVMRegressor<coefficients=[1.0,2.0], rho=[0.0], kernel_params=[1.0,0.0,1.0]>(x)"),
    ("float[n,2] x", "", f"y = TreeEnsembleRegressor<{TREE}, {LEAVES.format('target')}, n_targets=3>(x)"),
    ("float[n,2] x", "", f'y, y2 = TreeEnsembleClassifier<{TREE}, {LEAVES.format("class")}, classlabels_strings=["a","b","c"]>(x)'),
    ("float[n,2] x", "", f"y, y2 = TreeEnsembleClassifier<{TREE}, {LEAVES.format('class')}, classlabels_int64s=[0,1]>(x)"),
    ("float[n,2] x", "", "y, y2 = LinearClassifier<coefficients=[1.0,2.0], intercepts=[0.0], classlabels_ints=[0,1]>(x)"),
    ("float[n,1] x", "", "y, y2 = LinearClassifier<coefficients=[1.0,2.0,3.0], intercepts=[0.0,1.0,2.0], classlabels_ints=[0,1,2]>(x)"),
    ("float[n,1] x", "", f"y, scores = SVMClassifier<{SVM}, kernel_params=[1.0,0.0,1.0], classlabels_ints=[0,1,2]>(x)"),
    ("float[n,1] x", "", f"y, y2 = SVMClassifier<{SVM}, kernel_params=[1.0,0.0,1.0], classlabels_ints=[0,1,2], prob_a=[1.0,1.0,1.0], prob_b=[0.0,0.0,0.0]>(x)"),
]  # fmt: skip
CASES = [
    *(("com.microsoft.", *case) for case in CONTRIB),
    *(("", *case) for case in IN_THE_STANDARD_DOMAIN),
    *(("ai.onnx.ml.", *case) for case in CLASSICAL),
]
IMPORTS = '"com.microsoft": 1, "ai.onnx.ml": 3'


def with_shapes_as_outputs(inputs, constants, node):
    def ones(match):
        return (
            f"{match[0]} = {{{', '.join('1' * int(np.prod(list(map(int, re.findall(r'[0-9]+', match[1] or ''))))))}}}"
        )

    constants = re.sub(r"(\[[\d,]+\])? [a-z](?=,|$)", ones, constants.replace("int4", "int8"))
    names = re.findall(r"\by\d?\b", node.partition("=")[0])
    outputs = ", ".join(f"int64[?] of_{name}" for name in names)
    body = " ".join([node, *(f"of_{name} = Shape({name})" for name in names)])
    stored = ", ".join(filter(None, (SCALARS, constants)))
    return parse(f"g ({inputs}) => ({outputs}) <{stored}> {{ {body} }}", opset=16, imports=IMPORTS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: re.search(r"= (\w+)", case[-1])[1])
def test_shapes_are_onnxruntimes(case):
    domain, inputs, constants, node = case
    model = with_shapes_as_outputs(inputs, constants, node.replace(" = ", f" = {domain}", 1))
    if "int4" in constants:
        model.graph.initializer[2].CopyFrom(helper.make_tensor("w", onnx.TensorProto.INT4, [5, 16], [1] * 80))
    feeds = [random_feeds(model, {"n": n, "m": m}) for n, m in ((2, 3), (1, 1), (3, 5))]
    assert assert_sound(model, feeds)
    fixed = optimized(model, input_shape={name: array.shape for name, array in feeds[0].items()}).model.graph
    assert not fixed.node
    stored = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in fixed.initializer}
    assert [stored[info.name] for info in fixed.output] == [shape.tolist() for shape in run(model, feeds[0])]


def test_every_listed_op_has_a_case():
    tested = {re.search(r"= (\w+)", case[-1])[1] for case in CASES}
    assert {*OPS[""], *OPS["com.microsoft"]} <= tested


def test_attributes_have_onnxruntimes_types():
    compared = 0
    for schema in ort.capi.onnxruntime_pybind11_state.get_all_operator_schema():
        if schema.name in OPS.get(schema.domain, ()) and schema.since_version == 1:
            ours = signature_of(schema.domain, schema.name, 1).attributes
            for name in ours.keys() & schema.attributes.keys():
                assert ours[name].type == int(schema.attributes[name].type), (schema.name, name)
                compared += 1
    assert compared > 100


def test_a_model_that_onnxruntime_saved_for_this_processor(tmp_path):
    body = """c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv(p, v) u = Resize(d, , k) a = AveragePool<kernel_shape=[3,3]>(u) g = GlobalAveragePool(a)
        h = GlobalMaxPool(a) e = Add(g, h) f = Mul(a, e) t = Tanh(f) o = Flatten(t) s = Shape(o) y = Expand(k0, s)"""
    model = parse(f"g (float[n,4,8,m] x) => (float[?,?] y) <float[4] k = {{1,1,2,2}}, float k0 = {{1}}> {{ {body} }}")
    for name, shape in (("w", (32, 4, 3, 3)), ("v", (20, 32, 1, 1))):
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, "f"), name))
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 4
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    saved = onnx.load(tmp_path / "saved.onnx")
    assert assert_sound(saved, [random_feeds(model, {"n": 2, "m": m}) for m in (6, 9)])
    assert "Shape" not in op_types(keeps_promises(saved, input_shape={"x": [2, 4, 8, 9]}).model)


def test_on_constants_they_stay_and_still_give_their_shape():
    body = "g = com.microsoft.Gelu(w) s = Shape(g) r = Reshape(x, s) y = Add(r, g)"
    model = parse(f"g (float[4] x) => (float[2,2] y) <float[2,2] w = {{1,2,3,4}}> {{ {body} }}", imports=IMPORTS)
    result = keeps_promises(model)
    assert op_types(result.model) == ["Gelu", "Reshape", "Add"]
    assert reasons(result)["Gelu"] == "no_kernel"


def test_an_attribute_that_is_not_listed_may_change_the_shape():
    body = "g = com.microsoft.Gelu<halves=1>(x) y = Shape(g)"
    model = parse(f"g (float[4] x) => (int64[1] y) {{ {body} }}", imports=IMPORTS)
    assert op_types(optimized(model).model) == ["Gelu", "Shape"]


def test_a_function_of_the_same_name_leaves_the_shape_open():
    function = '<domain: "com.microsoft", opset_import: ["": 18]> Gelu (a) => (b) { b = Concat<axis=0>(a, a) }'
    text = f"g (float[4] x) => (int64[1] y) {{ g = com.microsoft.Gelu(x) y = Shape(g) }} {function}"
    assert op_types(optimized(parse(text, imports=IMPORTS)).model) == ["Gelu", "Shape", "Concat"]
