"""Slices of Slices and of Concats, and Slices side by side."""

from itertools import product

from harness import BOUNDS, MAX, MIN, case, family

STARTS, ENDS = (-2, 0, 1), (-1, 2, MAX)


def cut(data, start, end, step=1, axis=0):
    return f"Slice({data}, [{start}], [{end}], [{axis}], [{step}])"


@family("slice_chain")
def two_slices_of_one_axis():
    cuts = [*product(STARTS, ENDS, (1, 2)), (-1, MIN, -1), (2, 0, -1), (1, -2, 1), (2, 1, 1), (1, 4, 1)]
    for size, first, second in product((3, 5, "n"), cuts, cuts):
        yield case(f"float[{size}] x", f"t = {cut('x', *first)}; y = {cut('t', *second)}", sizes=range(8))


@family("slice_chain")
def extreme_bounds():
    cuts = [(1, MAX, MAX), (MAX, MAX, 1), (0, MIN, 1), (1, MIN + 1, 1), (1, MAX - 1, 1), (0, 2**31 - 1, 1), (1, -1, 1)]
    for size, first, second in product((0, 3, "n"), cuts, cuts):
        yield case(f"float[{size}] x", f"t = {cut('x', *first)}; y = {cut('t', *second)}", sizes=range(6))


@family("slice_chain")
def slices_of_two_axes():
    cuts = [(1, MAX, 1), (0, -1, 1), (-1, MIN, -1), (0, MAX, 2)]
    for opset, first, second, a, b in product((9, 18), cuts, cuts, (0, 1, -1), (0, 1, -2)):
        yield case("float[n, 3] x", f"t = {cut('x', *first, a)}; y = {cut('t', *second, b)}", opset=opset)


@family("slice_of_concat")
def slices_along_the_join():
    parts = [(1, 2, 1), (2, 0, 2), ("n", 2, 1), (1, 2, "n"), (1, "n", 1), ("n", "m", "n")]
    for sizes, start, end, step in product(parts, BOUNDS[1:-1], BOUNDS, (1, 2, -1)):
        inputs = ", ".join(f"float[{size}] {name}" for size, name in zip(sizes, "abc"))
        yield case(inputs, f"t = Concat<axis = 0>(a, b, c); y = {cut('t', start, end, step)}")


@family("slice_of_concat")
def slices_across_the_join():
    for width, axis, start, end, other in product((2, "n", "m"), (0, -2), (0, 1, 2), (1, 2, MAX), (0, 1)):
        inputs = f"float[1, {width}] a, float[1, 2] b, float[2, 2] c"
        body = f"t = Concat<axis = {axis}>(a, b, c); y = Slice(t, [{start}, {other}], [{end}, 2], [0, 1])"
        yield case(inputs, body, sizes=(1, 2, 3))


@family("slices_to_split")
def neighbours():
    cuts = [(0, 1), (0, 2), (0, -1), (1, 2), (1, 3), (1, MAX), (2, MAX), (-1, MAX), (1, 1)]
    for size, first, second, axis, step in product((2, 3, "n"), cuts, cuts, (0, 1), (1, 2)):
        yield case(
            f"float[{size}, {size}] x", f"y1 = {cut('x', *first)}; y2 = {cut('x', *second, step, axis)}", opset=19
        )
    for opset, first, second, third in product((9, 11, 18, 19), cuts[:4], cuts[2:7], cuts[3:]):
        body = f"y1 = {cut('x', *third)}; y = Neg(y1); y2 = {cut('x', *first)}; y3 = {cut('x', *second)}"
        yield case("float[3, n] x", body, opset=opset)
