"""Forms that trip a converter are not made where they would gain next to nothing."""

import pytest

from oracle import keeps_promises, op_types, parse, sketch

_BOUNDS = "int64[1] a = {0}, int64[1] b = {2}, int64[1] c = {4}"
_HALVES = "y1 = Slice(x, a, b); y2 = Slice(x, b, c)"


@pytest.mark.parametrize(("opset", "left"), [(17, "Split"), (18, "Slice Slice"), (19, "Split")])
def test_slices_of_opset_18_do_not_become_a_split(opset, left):
    assert op_types(keeps_promises(sketch("float[4] x", _BOUNDS, _HALVES, opset)).model) == left.split()


def test_slices_that_are_joined_again_still_go():
    body = "p = Slice(x, a, b); q = Slice(x, b, c); t = Concat<axis = 0>(p, q); y = Neg(t)"
    assert op_types(keeps_promises(sketch("float[4] x", _BOUNDS, body)).model) == ["Neg"]


@pytest.mark.parametrize(("pads", "left"), [("0, 0, 2, 0, 0, 0", "Pad Conv"), ("0, 0, 1, 0, 0, 1", "Conv")])
def test_an_uneven_pad_stays_before_a_conv1d(pads, left):
    model = sketch(
        "float[1, 2, 8] x", f"float[3, 2, 3] w = ?, int64[6] p = {{{pads}}}", "t = Pad(x, p); y = Conv(t, w)"
    )
    assert op_types(keeps_promises(model).model) == left.split()


def test_a_gru_keeps_a_stored_state_of_zeros():
    constants = "float[1, 3, 2] w = ?, float[1, 3, 1] r = ?, float[1, 1, 1] h = {0}"
    model = sketch("float[3, 1, 2] x", constants, 'y = GRU<hidden_size = 1>(x, w, r, "", "", h)')
    assert keeps_promises(model).model.graph.node[0].input[5:] == ["h"]


@pytest.mark.parametrize(("options", "nodes"), [({}, "Constant Neg"), ({"avoid_ops": ["Constant"]}, "Neg")])
def test_a_folded_output_has_a_node(options, nodes):
    model = parse("g (float[2] x) => (float[2] y, int64[1] size) { y = Neg(x) size = Shape(x) }")
    assert [node.op_type for node in keeps_promises(model, **options).model.graph.node] == nodes.split()
