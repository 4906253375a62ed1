"""A description refuses a node that has an attribute or an input which it does not model."""

import numpy as np
import pytest

from folding.analysis.modelled import READ_BY_RULES
from folding.ops import schemas
from manual import RULES
from onnxfold import Status
from oracle import keeps_promises, op_types, optimized, sketch

CUT = "int64[1] zero = {0}, int64[1] one = {1}"


def test_each_op_that_a_rule_starts_from_says_what_rules_model_of_it():
    """The function of a fused op says that by its parameters, and ONNX's own function bodies model all of their ops."""
    kinds = {kind for rule in RULES if rule.name != "function_body" for kind in rule.roots}
    assert {kind for kind in kinds if not kind.startswith(("onnxfold.", "com.microsoft"))} <= READ_BY_RULES.keys()


@pytest.mark.parametrize(
    ("kind", "constants", "body"),
    [
        ("Softmax", CUT, "a = Softmax(x); y = Slice(a, zero, one)"),
        ("MatMul", "float[3,3] w = ?, float k = {2}", "a = MatMul(x, w); y = Mul(a, k)"),
        ("Transpose", "", "a = Transpose(x); y = Transpose(a)"),
        ("Gather", "int64[3] i = {0, 1, 2}", "y = Gather<axis=1>(x, i)"),
    ],
)
def test_a_node_with_an_attribute_of_a_later_onnx_stays(kind, constants, body, monkeypatch):
    model = sketch("float[9,3] x", constants, body)
    assert optimized(model).status == Status.SUCCESS

    def newer(domain, op_type, opset, known=schemas._signature):
        signature = known(domain, op_type, opset)
        return signature._replace(attributes={**signature.attributes, "novel": schemas.Attribute(2, default=0)})

    monkeypatch.setattr(schemas, "_signature", newer)
    node = next(node for node in model.graph.node if node.op_type == kind)
    attribute = node.attribute.add(name="novel", type="INT", i=0)
    assert optimized(model).status == Status.SUCCESS
    attribute.i = 1
    assert optimized(model).status == Status.NOT_CHANGED


def test_a_transposed_convolution_with_an_output_shape_is_no_layer():
    constants = "float[2,2,3,3] w = ?, float[1,2,1,1] k = ?, float[2,2,3,3] v = ?"
    model = sketch(
        "float[1,2,8,8] x", constants, "a = ConvTranspose<output_shape=[7,7]>(x, w); b = Mul(a, k); y = Conv(b, v)"
    )
    assert op_types(keeps_promises(model).model)[0] == "ConvTranspose"


def test_no_cut_passes_an_einsum_whose_shape_onnx_infers_wrongly():
    body = 'a = Exp(x); b = Exp(z); e = Einsum<equation="ij,ij->ij">(ORDER); y = Gather<axis=1>(e, one)'
    for order, last in (("a, b", "Gather"), ("b, a", "Einsum")):
        model = sketch("float[1,50] x, float[50,50] z", CUT, body.replace("ORDER", order))
        assert op_types(keeps_promises(model, skip_passes=["products"]).model)[-1] == last


def test_a_nan_among_the_updates_of_an_avoided_scatter_reaches_only_its_target():
    model = sketch(
        "float[3] x, float[4] u", "int64[4] i = {2, 0, 2, 0}", 'y = ScatterElements<reduction="add">(x, i, u)'
    )
    given = {"x": np.ones(3, "f"), "u": np.array([np.nan, 1, 2, 3], "f")}
    assert "ScatterElements" not in op_types(keeps_promises(model, [given], avoid_ops=["ScatterElements"]).model)
