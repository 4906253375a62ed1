"""Which function a call means, and what it needs."""

import numpy as np
import pytest

from oracle import keeps_promises, op_types, optimized, parse

FEEDS = [{"x": np.array([-1, 2], "f"), "c": np.array(truth)} for truth in (True, False)]
LOCAL = '<domain: "l", opset_import: ["": 18, "l": 1]>'
both_ways = pytest.mark.parametrize("inline", [False, True])


def model(body, functions, imports='"l": 1'):
    graph = f"g (float[2] x, bool c) => (float[2] y) <float[2] w = {{-3, 4}}> {{ {body} }}"
    return parse(f"{graph} {functions}", imports=imports)


def with_default_branch(nodes):
    otherwise = "else_branch = e () => (float[2] p) { p = Identity(u) }"
    return f"""{LOCAL} F <branch: graph = t () => (float[2] q) {{ {nodes} }}> (a, v) => (b) {{
        u = Abs(v) again = Abs(v) unread = Neg(v) b = If(a) <then_branch: graph = @branch, {otherwise}> }}"""


@both_ways
def test_a_function_that_only_a_default_graph_calls(inline):
    leaky = f"{LOCAL} K <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}"
    functions = with_default_branch("k = Constant<value = float[2] {-1, 2}>() q = l.K(k)") + leaky
    after = keeps_promises(model("y = l.F(c, x)", functions), FEEDS, inline_functions=inline).model
    assert len(after.functions) == (0 if inline else 2)


@both_ways
def test_values_that_only_a_default_graph_reads(inline):
    before = model("k = Neg(w) t = l.F(c, x) y = Add(t, k)", with_default_branch("q = Mul(again, unread)"))
    after = keeps_promises(before, FEEDS, inline_functions=inline).model
    assert all(node.input != ["w"] for node in after.graph.node)


@both_ways
@pytest.mark.parametrize("name", ["com.microsoft.Gelu", "ai.onnx.ml.Binarizer", "Relu"])
def test_a_runtimes_own_op_goes_before_a_function_of_its_name(name, inline):
    domain, _, op_type = name.rpartition(".")
    functions = f'<domain: "{domain}", opset_import: ["": 18, "l": 1]> {op_type} (a) => (b) {{ b = l.K(a) }}'
    functions += f"{LOCAL} K (a) => (b) {{ b = Neg(a) }}"
    imports = '"l": 1' + (f', "{domain}": 1' if domain else "")
    before = model(f"k = {name}(w) m = {name}(x) n = l.K(x) y = Sum(k, m, n)", functions, imports)
    after = keeps_promises(before, FEEDS, inline_functions=inline).model
    assert {function.name for function in after.functions} == {op_type, "K"}
    assert ("K" in [node.op_type for node in after.graph.node]) != inline


def test_overloads_are_inlined_with_their_own_defaults():
    head = '<domain: "l", overload: "{}", opset_import: ["": 18, "l": 1]>'
    functions = f"{head.format('outer')} F (a) => (b) {{ b = l.F:inner(a) }}"
    functions += (
        f"{head.format('inner')} F <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}"
    )
    after = optimized(model("y = l.F:outer(x)", functions), inline_functions=True).model  # onnxruntime cannot load it
    assert (op_types(after), after.graph.node[0].attribute[0].f, len(after.functions)) == (["LeakyRelu"], 0.5, 0)
