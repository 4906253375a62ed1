"""Declared shapes, once sizes are fixed."""

import pytest

from folding.graph.formulas import evaluated
from oracle import keeps_promises, optimized, parse

CACHE = """g (float[past, 4] a, float[seq, 4] b, float["past + seq", 1] mask) => (float["past + seq", 4] y, float[total, 4] z)
    <float["past + seq", 4] t, float[joined, 4] u> { t = Concat<axis=0>(a, b) u = Neg(t) y = Mul(u, mask) z = Abs(t) }"""


def first_axes(model):
    dims = {i.name: i.type.tensor_type.shape.dim[0] for i in (*model.graph.input, *model.graph.value_info, *model.graph.output)}  # fmt: skip
    return {name: dim.dim_param or dim.dim_value for name, dim in dims.items()}


@pytest.mark.parametrize("options", [{"dim": {"seq": 2, "past": 3}}, {"input_shape": {"a": [3, 4], "b": [2, 4]}}])
def test_names_give_way_to_the_sizes_that_are_now_known(options):
    after = keeps_promises(parse(CACHE), **options).model
    assert first_axes(after) == {"a": 3, "b": 2} | dict.fromkeys(("mask", "t", "u", "y", "z"), 5)


def test_a_formula_keeps_the_names_that_stay_dynamic():
    axes = first_axes(optimized(parse(CACHE), dim={"seq": 1}).model)
    assert axes == {"a": "past", "b": 1, "u": "joined", "z": "total"} | dict.fromkeys(("mask", "t", "y"), "past + 1")


def test_a_name_that_only_looks_like_a_formula_stays():
    model = parse('g (float[batch] a, float["batch-size"] b) => (float[?] y) { y = Concat<axis=0>(a, b) }')
    assert first_axes(optimized(model, dim={"batch": 2}).model)["b"] == "batch-size"


@pytest.mark.parametrize(
    ("formula", "size"),
    [
        ("((9 - 1)//2) + 1", 5),
        ("floor(7/2)*ceiling(7/2) % 7", 5),
        ("Max(1, -3) + Min(2, 8)", 3),
        *(
            (text, None)
            for text in ("7/2", "1 - 2", "1//0", "9**9**9", "exit(1)", "2 +", "n + 1", "Max()", "-" * 9999 + "1")
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_formulas(formula, size):
    assert evaluated(formula) == size


def test_written_shapes_do_not_show_that_an_old_ifs_branches_differ():
    cut = "Slice<axes = [1, 0], starts = [0, 0], ends = [1, 1]>(x)"  # ONNX infers nothing if the axes are unsorted
    branches = (
        f"then_branch = a () => (float[?,?] p) {{ p = Neg(x) }}, else_branch = b () => (float[?,?] q) {{ q = {cut} }}"
    )
    model = parse(f"g (float[2,2] x, bool c) => (float[?,?] y) {{ y = If<{branches}>(c) }}", opset=9)
    keeps_promises(model, write_shapes=True)
