"""Order, names, depth, and what must survive a rewrite."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxfold import Status
from oracle import keeps_promises, op_types, optimized, parse, reasons, sketch


@pytest.mark.parametrize("body", ["y = Neg(a) a = Abs(x)", "y = Add(x, c) c = Constant<value_float=2.0>()"])
def test_unsorted_nodes_are_sorted(body):
    result = keeps_promises(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))
    assert result.status == Status.SUCCESS
    onnx.checker.check_model(result.model)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_very_deep_graph_needs_no_recursion(reverse):
    nodes = [helper.make_node("Add", [f"v{i}", "one"], [f"v{i + 1}"]) for i in range(5000)]
    model = parse("g () => (int64 v5000) <int64 v0 = {0}, int64 one = {1}> {}")
    model.graph.node.extend(nodes[::-1] if reverse else nodes)
    assert [numpy_helper.to_array(tensor) for tensor in optimized(model).model.graph.initializer] == [5000]


def test_outputs_keep_their_names_however_they_come_about():
    body = "y1 = Neg(w); y2 = Neg(w); y3 = Identity(x); a = Abs(x); y4 = Identity(a); y5 = Abs(x); y6, y7 = Split<num_outputs=2>(w)"
    assert op_types(keeps_promises(sketch("float[n] x", "float[2] w = {1, 1}", body)).model) == [
        "Identity",
        "Abs",
        "Identity",
    ]


def test_an_output_that_equals_another_of_the_same_node_needs_no_copy():
    text = (
        'g (float[2] x) => (float[2] a, float[2] b) { a, b = local.Twice(x) } <domain: "local", opset_import: ["": 18]>'
    )
    model = parse(f"{text} Twice (x) => (a, b) {{ a = Neg(x) b = Neg(x) }}", imports='"local": 1')
    assert [node.op_type for node in keeps_promises(model).model.graph.node] == ["Twice"]


def test_notes_sparse_initializers_and_unknown_fields_survive():
    model = sketch(
        "float[2] x", "float[2] w = {1, 2}, float[2] u = {-1, -2}", "a = Neg(w); b = Add(x, a); y = Sum(b, u, sparse)"
    )
    graph = model.graph
    values, indices = numpy_helper.from_array(np.float32([5]), "sparse"), numpy_helper.from_array(np.int64([1]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    unknown = b"\xc2\x3e\x03new"  # field 1000

    def owners(model):
        graph = model.graph
        return [
            model,
            graph,
            graph.input[0],
            graph.output[0],
            graph.node[-1],
            next(t for t in graph.initializer if t.name == "u"),
        ]

    for owner in owners(model):
        owner.doc_string = "note"
        owner.metadata_props.add(key="key", value="value")
        owner.MergeFromString(unknown)
    after = optimized(model).model
    assert (op_types(after), after.graph.sparse_initializer) == (["Add", "Sum"], graph.sparse_initializer)
    for owner in owners(after):
        assert (owner.doc_string, len(owner.metadata_props)) == ("note", 1)
        assert owner.SerializeToString().endswith(unknown)


def test_trained_initializers_are_no_constants():
    model = sketch("float[2] x", "float[2] w = {1, 2}", "a = Neg(w); y = Add(x, a)")
    model.training_info.add().update_binding.add(key="w", value="w_new")
    assert optimized(model).model == model


def test_an_opset_newer_than_ours_is_passed_through():
    model = parse("g () => (float y) <float w = {1}> { y = Neg(w) }", opset=99)
    result = optimized(model)
    assert (result.model, reasons(result)) == (model, {"Neg": "unsupported_opset"})


def test_other_domains_and_map_and_sequence_types():
    inputs = (
        "(seq(float[2]) items, map(int64, float) table) => (seq(map(int64, float)) scores, float[1,2] row, int64 count)"
    )
    body = """a = Neg(w) dense = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1,2]>(table) b = Add(dense, a)
        row = com.microsoft.Gelu(b) scores = ai.onnx.ml.ZipMap<classlabels_int64s=[7,8]>(row) count = SequenceLength(items)"""
    model = parse(f"g {inputs} <float[2] w = {{1, 2}}> {{ {body} }}", imports='"ai.onnx.ml": 3, "com.microsoft": 1')
    after = optimized(model).model
    assert list(after.graph.node) == list(model.graph.node)[1:]
    assert (after.graph.input, after.graph.output) == (model.graph.input, model.graph.output)
