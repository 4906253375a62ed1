"""The algebra of dims against plain integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from folding import limits
from folding.shapes.calculus import at_most, broadcast, exact_quotient, floor_div, maximum, minimum
from folding.shapes.dims import Algebra, high, low
from fuzzing.soundness import Valuation

OPERATIONS = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (minimum, min), (maximum, max)]


def axes(count):
    algebra = Algebra()
    return [algebra.size("axis", key=i) for i in range(count)]


@settings(max_examples=400)
@given(st.lists(st.integers(0, 9), min_size=3, max_size=3), st.data())
def test_expressions_bounds_and_proofs_agree_with_integers(sizes, data):
    symbols, valuation = axes(3), Valuation()
    valuation.atoms = {symbol.atom: size for symbol, size in zip(symbols, sizes)}
    pool = [*zip(symbols, sizes), *((n, n) for n in (-3, 1, 4))]
    for _ in range(7):
        (a, x), (b, y) = data.draw(st.sampled_from(pool[::-1])), data.draw(st.sampled_from(pool))
        assert not at_most(a, b) or x <= y
        if (quotient := exact_quotient(a, b)) is not None:
            assert valuation.of(quotient) is None or valuation.of(quotient) * y == x
        divisor = data.draw(st.integers(0, 4))
        symbolic, plain = data.draw(st.sampled_from(OPERATIONS))
        dim, real = (floor_div(a, divisor), x // divisor) if divisor > 1 else (symbolic(a, b), plain(x, y))
        assert valuation.of(dim) in (real, None)
        assert low(dim) <= real <= high(dim)
        pool.append((dim, real))


def test_equal_expressions_are_one_object():
    a, b = axes(2)
    assert (a + b) * (a - b) is a * a - b * b
    assert a + b - a - b == 0
    assert floor_div(floor_div(a + 1, 2) + 1, 2) is floor_div(a + 3, 4)
    assert exact_quotient((a + b) * a * 6, (a + b) * 2) is a * 3


def test_broadcasting_reaches_a_fixed_point():
    a, b, c = axes(3)
    both = broadcast(a, b)
    assert broadcast(both, a) is broadcast(b, both) is both
    assert broadcast(broadcast(c, a), b) is broadcast(both, c)
    assert (broadcast(a, 1), broadcast(a, 5), broadcast(a, minimum(a, 512))) == (a, 5, a)


def test_an_expression_past_the_cap_is_an_unknown():
    a, b = axes(2)
    dim = a + b
    for _ in range(200):
        dim = dim * dim + a
        assert sum(len(monomial) + 1 for monomial in dim.terms) <= limits.EXPRESSION_SIZE
