"""The axis map against onnxruntime: where it says that an axis passes, picking from the inputs is picking from the result."""

import numpy as np
import pytest
from onnx import helper

from folding.analysis.axis_maps import axis_map
from folding.analysis.numbering import SweepSettings
from folding.analysis.sweep import Sweep
from folding.graph.indexing import Indexer
from folding.ops.traits import STRETCHING
from folding.storage.reading import adopt_model
from oracle import assert_same, random_feeds, run, sketch

X, IMAGE = "float[3,4,5] x", "float[3,4,5,6] x"
CHANNELS = "float[4] a, float[4] b"
# Inputs, constants, the node, the axes of its result that pass, and the opset.
NODES = [
    (f"{X}, float[4,1] z", "", "Add(x, z)", "012", 18),
    (f"{X}, bool[5] c, float z", "", "Where(c, x, z)", "012", 18),
    (f"{X}, float z", "", "Clip(x, z)", "012", 18),
    (f"{X}, float[2,1,5,3] w", "", "MatMul(x, w)", "0123", 18),
    (f"{X}, float[5] w", "", "MatMul(x, w)", "01", 18),
    (f"{X}, float[4] w", "", "MatMul(w, x)", "01", 18),
    ("float[4,3] x, float[5,4] w, float[3,1] c", "", "Gemm<transA=1, transB=1>(x, w, c)", "01", 18),
    ("float[3,4] x, float[4,5] w, float[5] c", "", "Gemm(x, w, c)", "01", 18),
    (f"{X}, float[5,3] w", "", 'Einsum<equation="...jk,kl->l...j">(x, w)', "012", 18),
    ("float[3,3,4] x", "", 'Einsum<equation="iij->ij">(x)', "1", 18),
    (X, "int64[1] at = {1}", "ReduceSum(x, at)", "02", 18),
    (X, "", "ReduceMax<axes=[0], keepdims=0>(x)", "01", 13),
    (X, "", "ArgMax<axis=-1>(x)", "01", 18),
    (X, "", "Softmax<axis=1>(x)", "02", 18),
    (X, "", "LogSoftmax<axis=1>(x)", "0", 11),
    (X, "", "LpNormalization<axis=1>(x)", "02", 18),
    (f"{X}, float[4,5] g", "", "LayerNormalization<axis=1>(x, g)", "0", 18),
    (f"{X}, float[5] g", "", "RMSNormalization(x, g)", "01", 23),
    (f"{X}, {CHANNELS}", "", "InstanceNormalization(x, a, b)", "01", 18),
    (f"{X}, {CHANNELS}, float[4] m, float[4] v", "", "BatchNormalization<epsilon=9.0>(x, a, b, m, v)", "012", 18),
    (f"{X}, {CHANNELS}", "", "GroupNormalization<num_groups=2>(x, a, b)", "0", 21),
    (f"{IMAGE}, float[3,4,2,2] w, float[3] b", "", "Conv(x, w, b)", "01", 18),
    (f"{IMAGE}, float[6,2,2,2] w", "", "Conv<group=2>(x, w)", "0", 18),
    (f"{IMAGE}, float[4,3,2,2] w, float[3] b", "", "ConvTranspose(x, w, b)", "01", 18),
    (IMAGE, "", "AveragePool<kernel_shape=[2,2]>(x)", "01", 18),
    (IMAGE, "", "GlobalMaxPool(x)", "01", 18),
    (IMAGE, "", "DepthToSpace<blocksize=2>(x)", "0", 18),
    (IMAGE, "float[4] s = {1,1,2,1.1}", 'Resize<mode="linear">(x, , s)', "01", 18),
    (IMAGE, "float[1] s = {2}", "Resize<axes=[2]>(x, , s)", "013", 18),
    (X, "int64[6] p = {0,1,0,0,-1,0}", "Pad(x, p)", "02", 18),
    (X, "", "Transpose<perm=[2,0,1]>(x)", "012", 18),
    (X, "int64[4] s = {0,2,2,-1}", "Reshape(x, s)", "03", 18),
    (X, "int64[3] s = {4,3,-1}", "Reshape(x, s)", "2", 18),
    (X, "int64[1] at = {1}", "Unsqueeze(x, at)", "023", 18),
    (f"{X}, float[3,2,5] z", "", "Concat<axis=1>(x, z)", "02", 18),
    (f"{X}, int64[3,4] at", "", "Gather<axis=1>(x, at)", "0123", 18),
    (X, "int64[1] a = {1}, int64[1] b = {3}", "Slice(x, a, b, a)", "02", 18),
    ("int8[3,4,5] x, float[4] s, int8[4] z", "", "DequantizeLinear(x, s, z)", "012", 18),
    ("int8[3,4,5] x, float[3,2,5] s", "", "DequantizeLinear<block_size=2>(x, s)", "02", 21),
    (X, "float s = {0.1}", "QuantizeLinear(x, s)", "012", 18),
]


@pytest.mark.parametrize(("inputs", "constants", "call", "passing", "opset"), NODES, ids=[node[2] for node in NODES])
def test_picking_commutes(inputs, constants, call, passing, opset):
    model = sketch(inputs, constants, f"y = {call}", opset)
    indexer = Indexer(adopt_model(model))
    (node,) = indexer.index().graph
    Sweep(indexer, SweepSettings()).run()
    axes, feeds = axis_map(node), random_feeds(model, 2)
    assert "".join(map(str, axes)) == passing
    (whole,) = run(model, feeds)
    for info in model.graph.input:
        info.CopyFrom(helper.make_tensor_value_info(info.name, info.type.tensor_type.elem_type, None))
    for axis, sources in axes.items():
        picked = dict(feeds)
        for position, own in sources.items():
            name = node.inputs[position].name
            if not (node.kind in STRETCHING and feeds[name].shape[own] == 1):
                picked[name] = np.take(feeds[name], [-1, 0], own)
        assert_same(run(model, picked)[0], np.take(whole, [-1, 0], axis), 1e-5)
