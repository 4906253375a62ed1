"""What onnxruntime's transformer optimizer fuses in a model, it also fuses in the result."""

from collections import Counter

import pytest
from onnxruntime.transformers.optimizer import optimize_model

from onnxfold import Reason
from oracle import keeps_promises, op_types, optimized, reasons, sketch

CONSTANTS = ", ".join(
    [
        *(f"float[8,8] w{name} = ?, float[8] b{name} = ?" for name in "qkvo"),
        "float[8] g = ?, float[8] h = ?, float[16,8] words = ?, float[2,8] types = ?, float[4,8] places = ?",
        "int64[1,4] order = {0,1,2,3}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64 first = {0}, int64 second = {1}",
        "int64[2] heads = {2,4}, int64[1] width = {8}, float one = {1}, float half = {0.5}, float low = {-10000}",
    ]
)
EMBEDDING = """s = Shape(ids); n = Gather(s, second); e = Unsqueeze(n, i0); at = Slice(order, i0, e, i1, i1);
    e1 = Gather(words, ids); e2 = Gather(types, kinds); e3 = Gather(places, at); e4 = Add(e1, e2); r = Add(e4, e3);
    x = LayerNormalization(r, g, h)"""
MASK = "m1 = Unsqueeze(mask, i1); m2 = Unsqueeze(m1, i2); m3 = Cast<to=1>(m2); m4 = Sub(one, m3); m = Mul(m4, low)"
TARGETS = (
    "xs = Shape(x); lead = Slice(xs, i0, i2); split = Concat<axis=0>(lead, heads); joined = Concat<axis=0>(lead, width)"
)


def projection(name, perm, scaled=False, biased=True):
    bias = f"Add(b{name}, {name}1)" if biased else f"Identity({name}1)"
    scale = f"{name}3 = Mul({name}2, half);" if scaled else ""
    return f"""{name}1 = MatMul(x, w{name}); {name}2 = {bias}; {scale}
        {name}4 = Reshape({name}{2 + scaled}, split); {name} = Transpose<perm={perm}>({name}4)"""


def block(scores, residual, scaled=False, end="y = LayerNormalization(sum, h, g)"):
    heads = [
        projection("q", [0, 2, 1, 3], scaled),
        projection("k", [0, 2, 3, 1], biased=not scaled),
        projection("v", [0, 2, 1, 3]),
    ]
    return f"""{TARGETS}; {"; ".join(heads)}; qk = MatMul(q, k); {scores}; c1 = MatMul(p, v);
        c2 = Transpose<perm=[0,2,1,3]>(c1); c3 = Reshape(c2, joined); o1 = MatMul(c3, wo); o = Add(bo, o1);
        sum = Add({residual}); {end}"""


def bert(**changes):
    scores = "d = Div(qk, half); masked = Add(d, m); p = Softmax<axis=3>(masked)"
    inputs = "int64[b,n] ids, int64[b,n] kinds, int64[b,n] mask"
    return sketch(inputs, CONSTANTS, f"{EMBEDDING}; {MASK}; {block(scores, 'o, x', **changes)}", opset=17)


def bart():
    body = f"r = Add(z, z); x = LayerNormalization(r, g, h); {block('p = Softmax<axis=-1>(qk)', 'r, o', scaled=True)}"
    return sketch("float[b,n,8] z", CONSTANTS, body, opset=17)


def fusions(model, family):
    copy = type(model).FromString(model.SerializeToString())
    ops = Counter(op_types(optimize_model(copy, family, 2, 8, opt_level=0).model))
    return ops["Attention"] + ops["MultiHeadAttention"], ops["EmbedLayerNormalization"]


@pytest.mark.parametrize(("make", "family", "count"), [(bert, "bert", (1, 1)), (bart, "bart", (1, 0))])
def test_fusions_survive(make, family, count):
    model = make()
    result = keeps_promises(model, sizes=[1, 2], tolerance=1e-4)
    assert fusions(model, family) == fusions(result.model, family) == count
    assert "Concat" not in op_types(result.model)  # the glue inside it is gone


def test_the_way_out_lets_the_nodes_go():
    held, free = (optimized(bart(), skip_passes=names) for names in ([], ["idioms"]))
    assert reasons(held)["Mul"] == Reason.FUSION_PATTERN
    assert "--skip-passes idioms" in held.explain("q3")
    assert (op_types(held.model).count("Mul"), op_types(free.model).count("Mul")) == (1, 0)


def test_a_slice_stops_below_the_block():
    model = bert(end="z = LayerNormalization(sum, h, g); t = Tanh(z); y = Gather<axis=1>(t, first)")
    result = keeps_promises(model, sizes=[1, 2], tolerance=1e-4)
    assert fusions(result.model, "bert") == (1, 1)
    assert op_types(result.model)[-4:] == ["LayerNormalization", "Gather", "Tanh", "Squeeze"]
