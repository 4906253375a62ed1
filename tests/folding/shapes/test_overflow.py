"""Integer arithmetic wraps, unless it counts the elements of a tensor."""

import numpy as np
import pytest

from oracle import keeps_promises, op_types, sketch

CONSTANTS = "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] k = {1000}, int32[1] one = {1}"
ELEMENTS = "c = Concat<axis=0>(v, one); l = Cast<to=7>(c); a = Gather(l, i0); b = Gather(l, i1)"
REMAINDER = "q = Mul(p, k); y = Mod(q, k)"  # 0, unless the product wraps


@pytest.mark.parametrize(
    "body",
    [
        f"p = Mul(a, b); {REMAINDER}",
        f"d = Div(a, i2); e = Max(b, i0); p = Mul(d, e); {REMAINDER}",
        "p = Mul(a, b); r = ReduceProd(l); y = Equal(p, r)",
    ],
)
def test_products_of_run_time_integers(body):
    feeds = [{"v": np.array([2_000_000_011, 2_000_000_033], "i4")}]
    keeps_promises(sketch("int32[2] v", CONSTANTS, f"{ELEMENTS}; {body}"), feeds)


@pytest.mark.parametrize(
    "product",
    [
        "t = Mul(a, b); p = Mul(t, c)",
        "h = Div(a, i2); t = Mul(a, a); p = Mul(t, h)",
        "h = Div(a, i2); g = Max(a, i2); t = Mul(a, g); p = Mul(t, h)",
    ],
)
def test_products_of_axes_that_no_tensor_has_together(product):
    sizes = "a = Shape(u); b = Shape(v); c = Shape(w)"
    model = sketch("bool[n] u, bool[m] v, bool[l] w", CONSTANTS, f"{sizes}; {product}; {REMAINDER}")
    keeps_promises(model, [dict.fromkeys("uvw", np.zeros(300_001, bool))])


@pytest.mark.parametrize("product", ["p = Size(x)", "s = Shape(x); p = ReduceProd(s)", "s = Shape(x); h = Div(s, i2); p = ReduceProd(h)"])  # fmt: skip
def test_a_product_of_one_tensors_axes_does_not_wrap(product):
    assert op_types(keeps_promises(sketch("float[n,m,l] x", CONSTANTS, f"{product}; {REMAINDER}")).model) == []


@pytest.mark.parametrize("factor", ["f = Max(n, most)", "t = Add(n, l); f = Div(t, i2)"])
def test_a_factor_that_is_larger_than_the_axis_in_it(factor):
    constants = f"{CONSTANTS}, int64[1] most = {{2147483647}}, int64[1] many = {{16000}}"
    sizes = "s = Shape(x); n = Gather(s, i0); m = Gather(s, i1); l = Shape(z)"
    model = sketch(
        "bool[n,m] x, bool[l] z", constants, f"{sizes}; {factor}; g = Mul(f, m); p = Mul(g, many); {REMAINDER}"
    )
    keeps_promises(model, [{"x": np.zeros((1, 1_500_001), bool), "z": np.zeros(1_500_001, bool)}])


def test_a_size_in_a_branch_says_nothing_of_an_integer_outside():
    then = "g () => (int64[1] r) { z = ConstantOfShape(p) r = Shape(z) }"
    branch = f"small = Less(p, k); y1 = If<then_branch = {then}, else_branch = h () => (int64[1] e) {{ e = Identity(k) }}>(small)"
    body = (
        f"c = Concat<axis=0>(v, i1); a = Gather(c, i0); p = Max(a, i0); {branch}; n = Cast<to=6>(p); y2 = Cast<to=7>(n)"
    )
    keeps_promises(sketch("int64[1] v", CONSTANTS, body), [{"v": np.array([2**32 + 5])}, {"v": np.array([3])}])
