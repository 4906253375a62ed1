import fnmatch
from typing import get_type_hints

import numpy as np
import onnx
import pytest

import onnxfold
from onnxfold import OnnxFoldError, Status
from onnxfold.command.arguments import make_parser
from onnxfold.keywords import Keywords
from oracle import keeps_promises, op_types, optimized, parse, reasons, run, sketch
from passes.options import Options

CHAIN = ("float[2] x", "float[2] w = {1, 2}", "[first] a = Neg(w); [second] b = Abs(a); y = Add(x, b)")
GLUE = ("float[batch,length] x, float[batch,?] z", "", "a = Shape(x); b = Shape(z); y = Add(a, b)")


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, ["Add"]),
        ({"only_ops": {"Neg"}}, ["Abs", "Add"]),
        ({"only_ops": ["Abs"]}, ["Neg", "Abs", "Add"]),
        ({"skip_ops": "Abs"}, ["Abs", "Add"]),
        ({"keep": ["sec*"]}, ["Abs", "Add"]),
        ({"skip_passes": ["fold"]}, ["Neg", "Abs", "Add"]),
    ],
)
def test_filters(options, left):
    result = keeps_promises(sketch(*CHAIN), **options)
    assert op_types(result.model) == left
    assert set(reasons(result).values()) == ({"excluded"} if options else set())


def test_marked_and_annotated_nodes_stay_with_the_names_that_they_use():
    model = sketch(
        "float[2] x", "float[2] w = {1, 2}", "a = Neg(w); b = Identity(x); c = Add(a, b); d = Abs(w); y = Add(c, d)"
    )
    model.ir_version = 11
    model.graph.node[2].device_configurations.add(configuration_id="mesh").sharding_spec.add(tensor_name="b")
    model.graph.node[3].metadata_props.add(key="onnxfold.keep", value="1")
    after = keeps_promises(model).model
    assert list(after.graph.node) == list(model.graph.node)[1:]


def test_fold_constants_runs_no_rule():
    model = sketch("float[2,3] x", "float w = {1}", "a = Transpose(x); b = Transpose(a); c = Neg(w); y = Add(b, c)")
    assert op_types(onnxfold.fold_constants(model).model) == ["Transpose", "Transpose", "Add"]


def test_fixed_axes_reach_inputs_outputs_and_namesakes():
    after = keeps_promises(sketch(*GLUE), input_shape={"x": (2, 5), "z": (None, 7)}).model
    assert ([dims(info) for info in (*after.graph.input, *after.graph.output)], op_types(after)) == (
        [[2, 5], [2, 7], [2]],
        [],
    )
    after = keeps_promises(sketch(*GLUE), dim={"batch": 3}).model
    assert dims(after.graph.input[0]) == [3, "length"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shape": {"xx": (1, 2)}}, r'did you mean "x".*x\[batch,length\], z\[batch,\?\]'),
        ({"input_shape": {"x": (1,)}}, r"x\[batch,length\] has rank 2"),
        ({"input_shape": {"x": (1, 2), "z": (2, 2)}}, 'named "batch"'),
        ({"input_shape": {"x": "1,2"}}, "list of sizes"),
        ({"dim": {"bacth": 1}}, 'did you mean "batch".*batch, length'),
        ({"dim": {"batch": -1}}, "whole number"),
        ({"outputs": ["c"]}, "its outputs are: y"),
        ({"outputs": []}, "at least one"),
        ({"only_ops": ["slice"]}, 'did you mean "Slice"'),
        ({"skip_passes": ["weigths"]}, 'did you mean "weights"'),
        ({"max_growth": "1MB"}, "whole number"),
        ({"exakt": True}, 'did you mean "exact"'),
    ],
)
def test_an_option_that_does_not_fit_says_what_would(options, message):
    with pytest.raises(OnnxFoldError, match=message):
        onnxfold.optimize(sketch(*GLUE), **options)


def test_any_value_can_become_the_output():
    after = optimized(
        sketch("float[n,2] x", "", "a = Neg(x); b = RandomNormalLike(a); y = Add(a, b)"), outputs=["a"]
    ).model
    onnx.checker.check_model(after, full_check=True)
    assert (op_types(after), dims(after.graph.output[0])) == (["Neg"], ["n", 2])
    assert run(after, {"x": np.ones((1, 2), "f")})[0].tolist() == [[-1, -1]]


@pytest.mark.parametrize(
    ("name", "options", "equal"),
    [
        ("n", {"trust_dim_names": True}, True),
        ("n", {}, False),
        ("n", {"distinct_dims": True}, False),
        *((n, {"trust_dim_names": True}, False) for n in ("", "?", "-1", "None", "unk", "*")),
    ],
)
def test_only_real_names_make_axes_equal_and_only_on_request(name, options, equal):
    model = sketch("float[n] x, float[n] z", "", "s = Shape(z); a = Expand(x, s); y = Neg(a)")
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = name
    assert ("Expand" not in op_types(optimized(model, **options).model)) == equal


def test_annotations_are_believed_only_on_request_and_corrected_otherwise():
    text = "g (float[n] x) => (int64[1] y, float[9] z) <float[1] a, float[3] w = {1, 2, 3}> { a = Neg(x) y = Shape(a) z = Abs(w) }"
    assert op_types(optimized(parse(text), trust_shapes=True).model) == []
    after = optimized(parse(text.replace("Shape(a)", "ArgMax(a)"))).model
    assert (dims(after.graph.output[1]), dims(after.graph.value_info[0])) == ([3], [0])
    assert run(optimized(parse(text)).model, {"x": np.ones(4, "f")})[0].tolist() == [4]


def test_writing_shapes_is_a_change_once():
    result = keeps_promises(sketch("float[n,4] x", "", "a = Transpose(x); y = Neg(a)"), write_shapes=True)
    assert (result.status, [(info.name, dims(info)) for info in result.model.graph.value_info]) == (
        Status.SUCCESS,
        [("a", [4, "n"])],
    )


@pytest.mark.parametrize("pattern", ["shape*", "*e", "*_[0-9]"])
def test_a_new_node_gets_no_name_that_a_second_run_would_keep(pattern):
    body = "t = Neg(x); s = Shape(t); n = Gather(s, first); u = Slice(t, first, one, one); y = Abs(u); y2 = Neg(n)"
    model = sketch("float[n,50] x", "int64[1] first = {0}, int64[1] one = {1}", body)
    names = [node.name or node.output[0] for node in keeps_promises(model, keep=[pattern]).model.graph.node]
    assert not fnmatch.filter(names, pattern)


def test_the_keywords_and_the_flags_are_the_fields_of_the_options():
    """Type checkers need the keywords spelled out, and the command needs its flags before NumPy is loaded."""
    assert get_type_hints(Keywords) == get_type_hints(Options)
    flags = {f"--{name.replace('_', '-')}": name for name in get_type_hints(Options)}
    assert flags.items() <= {flag: action.dest for flag, action in make_parser()._option_string_actions.items()}.items()
