"""Pruned channels go, and what they held goes into the next layer's bias."""

import numpy as np
import pytest
from onnx import numpy_helper

from oracle import assert_same, keeps_promises, optimized, random_feeds, run, sketch

PADS = "<pads=[1,1,1,1]>"
WEIGHTS = (
    "float[32,8,1,1] w = ?, float[32] b = ?, float[32,1,3,3] d = ?, float[16,32,3,3] v = ?, float[32,32,1,1] u = ?"
)


def pruned(model, **zeros):
    """Write zeros at an index of each of these weights."""
    for tensor in model.graph.initializer:
        if tensor.name in zeros:
            array = numpy_helper.to_array(tensor).copy()
            array[zeros[tensor.name]] = 0
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model


def widths(model):
    """The input channels of the last layer."""
    last = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm")][-1]
    [dims] = (tensor.dims for tensor in model.graph.initializer if tensor.name == last.input[1])
    return dims[last.op_type == "Conv"]


ODD = np.s_[1::2]


@pytest.mark.parametrize(
    ("body", "zeros", "kept"),
    [
        ("r = Relu(a); y = Conv(r, v)", {"w": ODD}, 16),
        ("r = Relu(a); y = Conv(r, v)", {"w": np.s_[5:]}, 8),  # filled up to a whole vector
        ("r = Relu(a); y = Conv(r, v)", {"w": np.s_[:3]}, 32),
        (f"r = Relu(a); y = Conv{PADS}(r, v)", {"w": ODD}, 32),  # the borders would get another bias
        (f"r = Relu(a); y = Conv{PADS}(r, v)", {"w": ODD, "b": ODD}, 16),
        (f"r = Sigmoid(a); y = Conv{PADS}(r, v)", {"w": ODD, "b": ODD}, 32),
        (f"r = Sigmoid(a); y = Conv{PADS}(r, v)", {"v": np.s_[:, ::2]}, 16),
        ("s = Sigmoid(a); r = Mul(a, s); p = MaxPool<kernel_shape=[2,2]>(r); y = Conv(p, v)", {"w": ODD}, 16),
        ("c = Conv<group=32>(a, d); r = Tanh(c); y = Conv(r, v)", {"w": ODD}, 16),
        (f"r = Relu(a); c = Conv{PADS[:-1]}, group=32>(r, d); t = Tanh(c); y = Conv(t, v)", {"w": ODD}, 32),
        ("p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a); y = Conv(p, v)", {"w": ODD}, 32),
        ("p = MaxPool<kernel_shape=[2,2], dilations=[13,13], pads=[1,1,1,1]>(a); t = Tanh(p); y = Conv(t, u)", {"w": ODD, "b": ODD}, 32),
        ("g = GlobalAveragePool(a); e = Conv(g, u); s = Sigmoid(e); r = Mul(a, s); y = Conv(r, v)", {"w": ODD, "b": ODD}, 16),
    ],
)  # fmt: skip
def test_convolutions_lose_their_dead_channels(body, zeros, kept):
    model = pruned(sketch("float[n,8,12,12] x", WEIGHTS, f"a = Conv(x, w, b); {body}"), **zeros)
    assert widths(keeps_promises(model, sizes=[1, 2]).model) == kept
    for options in ({"exact": True}, {"skip_passes": ["channels"]}):
        assert widths(optimized(model, **options).model) == 32


def test_pruned_neurons_pass_a_gelu_that_is_spelled_out():
    constants = "float[16,64] w = ?, float[64] b = ?, float[64,16] v = ?, float[16] c = ?, float one = {1}"
    body = (
        "m = MatMul(x, w); a = Add(b, m); e = Erf(a); f = Add(e, one); g = Mul(a, f); o = MatMul(g, v); y = Add(o, c)"
    )
    model = pruned(sketch("float[n,5,16] x", constants, body), w=np.s_[:, 16:])
    after = keeps_promises(model).model
    assert (widths(after), len(after.graph.node)) == (16, len(model.graph.node))


def test_what_is_finite_stays_so_beside_an_infinite_input():
    model = pruned(sketch("float[n,8,12,12] x", WEIGHTS, "a = Conv(x, w, b); r = Relu(a); y = Conv(r, v)"), w=ODD)
    feeds = random_feeds(model, 1)
    feeds["x"][0, 0, 0, 0] = np.inf
    [want], [got] = run(model, feeds), run(optimized(model).model, feeds)
    assert 0 < np.isfinite(want).sum() < want.size
    assert_same(got[np.isfinite(want)], want[np.isfinite(want)], 1e-5)


def test_the_mean_of_no_rows_is_not_the_constant():
    body = "a = Gemm(x, w, b); r = ReduceMean(a, i); y = MatMul(r, v)"
    model = sketch("float[n,16] x", "float[16,64] w = ?, float[64] b = ?, float[64,64] v = ?, int64[1] i = {0}", body)
    keeps_promises(pruned(model, w=np.s_[:, 16:]))
