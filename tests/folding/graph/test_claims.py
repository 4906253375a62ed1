"""A declared size or axis name that nobody has proved reaches no value of another size."""

import pytest
from onnx import TensorProto, helper

from oracle import keeps_promises, op_types, parse, random_feeds

# Each side has a chain of ops, so that onnxruntime has a free buffer of one side to offer to the other.
CHAINS = (
    "i = Identity(x) a = Exp(i) b = Cos(a) c = Abs(b) y = ReduceSum(c) d = Add(z, y) e = Exp(d) f = Cos(e) w = Abs(f)"
)


def claims(model):
    infos = [*model.graph.value_info, *model.graph.output]
    return {info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in infos}


@pytest.mark.parametrize("name", ["n", "?", "None", "-1", "dynamic"])
def test_inputs_whose_axes_share_a_name_may_differ_in_size(name):
    model = parse(f"g (float[p,4] x, float[q,4] z) => (float[1,1] y, float[?,4] w) {{ {CHAINS} }}")
    feeds = [random_feeds(model, {"p": p, "q": q}) for p, q in ((3, 3), (2, 5))]
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = name
    after = claims(keeps_promises(model, feeds).model)
    assert after.get("a", [name])[0] != after.get("d", [name])[0]


def test_a_false_name_on_an_output_is_kept_but_does_not_spread():
    body = "i = Identity(x) k = Concat<axis=0>(past, i) a = Exp(k) b = Cos(a) y = ReduceSum(b) d = Add(x, y) e = Exp(d) w = Cos(e)"
    model = parse(f"g (float[seq,4] x, float[old,4] past) => (float[seq,4] k, float[seq,4] w) {{ {body} }}")
    after = claims(keeps_promises(model, [random_feeds(model, {"seq": 2, "old": old}) for old in (0, 3)]).model)
    assert after["k"][0] == "seq"
    assert after["a"][0] != after.get("d", ["seq"])[0]


def test_a_stale_size_after_a_broadcast_of_two_axes_is_dropped():
    model = parse("g (float[p,4] x, float[q,4] z) => (float[?,4] y) { i = Identity(x) a = Add(i, z) y = Exp(a) }")
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, [1, 4]))
    assert claims(keeps_promises(model).model)["a"] == [0, 4]


@pytest.mark.parametrize(("second", "left"), [("n", ["If"]), ("m", [])])
def test_a_known_if_is_kept_in_a_function_where_it_keeps_two_sizes_apart(second, left):
    branch = "g () => (float[?,4] r) { r = Abs(a) }"
    model = parse(
        f"""g (float[n,4] x, float[{second},4] z) => (float[?,4] y, float[?,4] w) {{ y = local.f(x) w = Abs(z) }}
        <domain: "local", opset_import: ["": 18]> f (a) => (b) {{
            c = Constant<value=bool {{1}}>() b = If<then_branch={branch}, else_branch={branch}>(c) }}""",
        imports='"local": 1',
    )
    assert [op for op in op_types(keeps_promises(model).model) if op == "If"] == left


def test_a_computed_size_is_not_given_the_name_of_an_input_axis():
    """tract could not prove `past + new` equal to the mask's `total`, and would refuse the model."""
    model = parse(
        """g (float[past] old, float[new] x, float[total] mask) => (float[total] k, float[?] y, float[?] z) {
        i = Identity(x) k = Concat<axis=0>(old, i) s = Shape(k) c = ConstantOfShape(s) e = Exp(c) a = Add(e, k)
        y = Cos(a) z = Exp(mask) }"""
    )
    after = claims(keeps_promises(model).model)
    assert [name for name, dims in after.items() if "total" in dims] == ["k"]
