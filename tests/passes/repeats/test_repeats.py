"""Work on copies is done once, and the copies are made only where a reader needs them."""

import numpy as np
import pytest

from harness import case
from harness.models import model_of
from oracle import assert_same, in_large_model, keeps_promises, op_types, optimized, random_feeds, run

BATCH = "s = Shape<end=1>(x); b = Concat<axis=0>(s, [1,1])"
GROUPED = "u = Unsqueeze(k, [2]); e = Expand(u, [1,1,4,1,1]); r = Reshape(e, [0,8,-1,16])"
CACHE = "float[n,8,l,16] q, float[n,2,t,16] k"
NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", float[4]{1,1,2,3})'
GLUE = {"Shape", "Concat", "Gather", "Reshape", "Unsqueeze", "Squeeze", "Mul", "Where"}


def model_for(inputs, body):
    model = model_of(case(inputs, body), body)
    for info, array in zip(model.graph.output, run(model, random_feeds(model, 2))):
        info.type.tensor_type.elem_type = 1
        info.type.tensor_type.shape.dim.extend([info.type.tensor_type.shape.Dimension()] * array.ndim)
    return in_large_model(model)


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("float[n,9,16] x", f"{BATCH}; e = Expand(float[1,9,16]?, b); m = MatMul(e, float[16,16]?); t = Tanh(m); y = Add(t, x)", "Add"),
        ("float[n,9,16] x", f"{BATCH}; e = Tile(float[1,9,16]?, b); y = Softmax(e)", "Expand"),
        ("float[n,9,16] x", "s = Shape(x); e = ConstantOfShape(s); m = MatMul(e, float[16,16]?); a = Add(m, float[9,16]?); y = Sub(x, a)", "Sub"),
        ("float[n,9,16] x, float[1,9,16] z", f"{BATCH}; e = Expand(z, b); f = Reshape(e, [-1,16]); y = Gemm(f, float[16,64]?)", "Gemm Tile"),
        (CACHE, f"{GROUPED}; t = Transpose<perm=[0,1,3,2]>(r); y = MatMul(q, t)", "Transpose MatMul"),
        (CACHE, "r = Gather<axis=1>(k, [0,0,0,0,1,1,1,1]); t = Transpose<perm=[0,1,3,2]>(r); y = MatMul(q, t)", "Transpose MatMul"),
        (CACHE, f"{GROUPED}; t = Transpose<perm=[0,1,3,2]>(q); y = MatMul(r, t)", "Transpose MatMul"),
        ("float[n,4,8,8] x", f"r = {NEAREST}; t = Tanh(r); y = Sigmoid(t)", "Tanh Sigmoid Resize"),
        ("float[n,4,8,8] x", f"r = {NEAREST.replace('1,1,2,3', '1,2,2,1')}; y = ReduceMean<keepdims=0>(r, [3])", "Resize ReduceMean"),
        ("float[n] x, float[1,4,l,32] z", "s = Shape(x); b = Concat<axis=0>(s, [1,1,1]); e = Expand(z, b); y = GlobalAveragePool(e)", "Expand GlobalAveragePool"),
        (CACHE, f"{GROUPED}; t = Tanh(r); y = Softmax<axis=1>(t)", "Expand Tanh Softmax"),
        ("float[n,9,16] x", f"{BATCH}; e = Expand(float[1,9,16]?, b); y = Softmax<axis=0>(e)", "Expand Softmax"),
    ],
)  # fmt: skip
def test_what_is_left(inputs, body, left):
    model = model_for(inputs, body)
    assert [op for op in op_types(keeps_promises(model).model) if op not in GLUE] == left.split()


def test_one_head_of_keys_is_read_once_also_if_the_queries_may_have_one_head():
    model = model_for("float[n,h,l,64] q, float[n,1,64,t] k", "e = Expand(k, [1,2,1,1]); y = MatMul(q, e)")
    result = keeps_promises(model, sizes=[{"n": 2, "h": heads, "l": 3, "t": 5} for heads in (1, 2)]).model
    assert [node.input[1] for node in result.graph.node if node.op_type == "MatMul"] == ["k"]


@pytest.mark.parametrize("keys", ["n", "m"], ids=["one batch", "batches that are not proved equal"])
@pytest.mark.parametrize(("reader", "options"), [("Neg(a)", {"exact": True}), ("DynamicQuantizeLinear(a)", {})])
def test_copies_of_keys_are_removed_with_the_same_bits_where_those_matter(keys, reader, options):
    results = "y" if options else "i, scale, zero"
    body = f"{GROUPED}; t = Transpose<perm=[0,1,3,2]>(r); a = MatMul(q, t); {results} = {reader}"
    body += "" if options else "; y = DequantizeLinear(i, scale, zero)"
    model = model_for(f"float[n,8,l,16] q, float[{keys},2,t,16] k", body)
    sizes = [{"n": n, "m": m, "l": 3, "t": 37} for n, m in ((2, 2), (1, 1), (2, 1))]
    assert "Expand" not in op_types(keeps_promises(model, sizes=sizes, tolerance=0, **options).model)


def test_explain_says_where_the_copies_stopped():
    result = optimized(model_for("float[n,9,16] x", f"{BATCH}; e = Expand(float[1,9,16]?, b); y = Softmax<axis=0>(e)"))
    why = 'it cannot be moved below Softmax "y": that node needs the whole of axis 0'
    assert f'Expand "e" repeats its input, but {why}' in result.explain()
    assert why in result.explain("e")


def test_a_cache_whose_sizes_are_proved_only_if_there_are_new_tokens():
    body = """c = Concat<axis=2>(past, k); u = Unsqueeze(c, [2]); e = Expand(u, [1,1,4,1,1]);
        n = Shape<end=1>(k); t = Shape<start=2, end=3>(c); s = Concat<axis=0>(n, [8], t, [16]);
        r = Reshape<allowzero=1>(e, s); w = Transpose<perm=[0,1,3,2]>(r);
        q = Concat<axis=1>(k, k, k, k); y = MatMul(q, w)"""
    model = model_for("float[m,2,p,16] past, float[n,2,l,16] k", body)
    sizes = [dict(zip("mpnl", each)) for each in ((2, 5, 2, 1), (2, 0, 2, 3), (3, 0, 2, 1), (2, 5, 2, 0), (0, 5, 0, 1))]
    assert "Expand" not in op_types(keeps_promises(model, sizes=sizes).model)


@pytest.mark.parametrize("heads", [1, 2])
def test_a_cache_in_an_export_that_takes_the_batch_and_the_length_from_other_inputs(heads):
    body = f"""n = Shape<end=1>(other); l = Shape<start=1, end=2>(x); heads = Concat<axis=0>(n, l, [-1,16]);
        a = Reshape<allowzero=1>(x, heads); k = Transpose<perm=[0,2,1,3]>(a);
        wide = Concat<axis=2>(x, x, x, x); b = Reshape<allowzero=1>(wide, heads); q = Transpose<perm=[0,2,1,3]>(b);
        p = Shape<start=2, end=3>(other); t = Add(p, l); c = Concat<axis=2>(past, k); u = Unsqueeze(c, [2]);
        all = Concat<axis=0>(n, [{heads},4], t, [16]); e = Expand(u, all);
        s = Concat<axis=0>(n, [{4 * heads}], t, [16]); r = Reshape<allowzero=1>(e, s);
        flat = Concat<axis=0>([-1], t, [16]); f = Reshape(r, flat); w = Transpose<perm=[0,2,1]>(f);
        back = Concat<axis=0>(n, [{4 * heads},16], t); keys = Reshape(w, back); y = MatMul(q, keys)"""
    model = model_for(f"float[m,{heads},p,16] past, float[n,2,o,16] other, float[b,l,{16 * heads}] x", body)
    sizes = [dict(zip("mpnobl", each)) for each in ((2, 5, 2, 5, 2, 1), (3, 0, 2, 0, 2, 3), (1, 5, 2, 5, 2, 0))]
    result = keeps_promises(model, sizes=sizes)
    assert [remark.op_type for remark in result.report.remarks if remark.rule == "repeats"].count("Expand") == 1


def test_an_index_that_has_no_copy_is_not_looked_up():
    model = model_for("float[n] x, int64[1] i", "s = Shape(x); e = Expand(i, s); y = Gather(float[4,64]?, e)")
    feeds = {"x": np.zeros(0, "f"), "i": np.array([9])}
    assert_same(run(optimized(model).model, feeds), run(model, feeds))
