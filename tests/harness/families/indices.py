"""Scatters and gathers whose indices are known."""

from itertools import product

import numpy as np

from harness import MAX, SIZES, case, family, literal, shapes, typed

_CUTS = [(0, MAX, 1), (0, 1, 1), (1, MAX, 1), (0, -1, 1), (-1, MAX, 1), (1, -1, 1), (-2, MAX, 1), (1, 3, 1)]
_CUTS += [(0, MAX, 2), (1, MAX, 2), (0, MAX, 3), (-1, -MAX, -1), (-1, -MAX, -2)]
_RUNS = [[0], [-1], [1], [4], [0, 1], [1, 2], [-2, -1], [-1, 0], [0, 2], [2, 0], [2, 1, 0], [0, 2, 4], [0, 1, 3]]


def _range(name, axis, cut):
    """The positions that a Slice takes on an axis of x, as exporters compute them."""
    start, end, step = cut
    size = f"{name}s = Shape(x); {name}n = Gather({name}s, {axis}); {name}r = Range(0, {name}n, 1)"
    return f"{size}; {name} = Slice({name}r, [{start}], [{end}], [0], [{step}])"


def _cut(name, data, cuts, axes=(0, 1)):
    starts, ends, steps = map(list, zip(*cuts))
    return f"{name} = Slice({data}, {starts}, {ends}, {list(axes)}, {steps})"


def _stacked(name, data, cuts, updates, how=""):
    """`data[cuts] = updates` as TorchScript writes it."""
    i = f"i{name}"
    return f"""{_range(f"{i}a", 0, cuts[0])}; {_range(f"{i}b", 1, cuts[1])}; {i}s = Shape({updates})
        {i}c = Reshape({i}a, [-1, 1]); {i}d = Expand({i}c, {i}s); {i}e = Expand({i}b, {i}s)
        {i}f = Unsqueeze({i}d, [-1]); {i}g = Unsqueeze({i}e, [-1]); {i} = Concat<axis = -1>({i}f, {i}g)
        {name} = ScatterND{how}({data}, {i}, {updates})"""


def _turned(name, data, cut, updates):
    """`data[:, cut] = updates` as dynamo writes it."""
    i = f"i{name}"
    return f"""{_range(f"{i}a", 1, cut)}; {i} = Unsqueeze({i}a, [-1]); {i}d = Transpose({data})
        {i}u = Transpose({updates}); {i}w = ScatterND({i}d, {i}, {i}u); {name} = Transpose({i}w)"""


@family("scatter_to_concat")
def one_window():
    for shape, cuts in product(product((0, 1, 3, "n"), (1, 5, "m")), product(_CUTS[:7] + _CUTS[8:9], _CUTS)):
        body = f"{_cut('w', 'x', cuts)}; u = Neg(w); {_stacked('y', 'x', cuts, 'u')}"
        yield case(f"{typed(shape)} x", body, sizes=(0, 1, 2, 3, 6))


@family("scatter_to_concat")
def two_writes_and_a_read():
    for size, first, second in product((0, 1, 4, 5, 6, "m"), _CUTS, _CUTS):
        updates = f"{_cut('p', 'x', [first], [1])}; u = Neg(p)"
        between = f"{_cut('q', 'a', [second], [1])}; v = Exp(q)"
        body = f"{updates}; {_turned('a', 'x', first, 'u')}; {between}; {_turned('y', 'a', second, 'v')}"
        yield case(f"float[n, {size}] x", body, sizes=(0, 1, 2, 3, 6))


@family("scatter_to_concat")
def windows_that_overlap():
    windows = list(product(_CUTS[1:4] + _CUTS[8:9], _CUTS[2:6] + _CUTS[9:10]))
    for size, first, second in product((4, "n"), windows, windows):
        updates = f"{_cut('p', 'x', first)}; u = Neg(p); {_cut('q', 'x', second)}; v = Exp(q)"
        body = f"{updates}; {_stacked('a', 'x', first, 'u')}; {_stacked('y', 'a', second, 'v')}"
        yield case(f"float[{size}, 6] x", f"{body}; y2 = Gather<axis = 1>(a, 3)")


@family("scatter_to_concat")
def writes_through_a_view():
    for size, rows, columns in product((1, 3, "n"), _CUTS[:8], _CUTS):
        view = f"{_cut('v', 'x', [rows], [0])}; {_cut('w', 'v', [columns], [1])}; u = Neg(w)"
        back = f"{_range('r', 0, rows)}; i = Unsqueeze(r, [-1]); y = ScatterND(x, i, a)"
        yield case(f"float[{size}, 4] x", f"{view}; {_turned('a', 'v', columns, 'u')}; {back}")


@family("scatter_to_concat")
def fills():
    bases = ["ConstantOfShape(s)", "ConstantOfShape<value = float[1]{2}>(s)", "Expand(-0.0, s)"]
    for size, base, cuts in product((0, 1, 3, "n"), bases, product(_CUTS[1:6:2], _CUTS[:10])):
        start = f"s = Shape(x); z = {base}; {_cut('w', 'x', cuts)}"
        yield case(f"float[{size}, 4] x", f"{start}; {_stacked('y', 'z', cuts, 'w')}", opset=11)
        yield case(f"float[{size}, 4] x", f"{start}; {_cut('u', 'z', cuts)}; {_stacked('y', 'x', cuts, 'u')}")


@family("scatter_to_concat")
def stored_indices():
    reductions = [(9, ""), (13, ""), *((18, f'reduction = "{name}", ') for name in ("add", "mul", "min", "max"))]
    for size, run, (opset, how), dtype in product((1, 3, 5, "n"), _RUNS, reductions, ("float", "int32")):
        if any(len({index % each for index in run}) < len(run) for each in (size,) if each != "n"):
            continue  # which of two updates wins is not defined
        column, data = np.array(run)[:, None], f"{dtype}[{size}, 3] x, {dtype}[{len(run)}"
        op = "Scatter" if opset == 9 else "ScatterElements"
        for width in (1, 3):
            body = f"y = {op}<{how}axis = 0>(x, {literal(column.repeat(width, 1))}, u)"
            yield case(f"{data}, {width}] u", body, opset=opset, sizes=(5,))
        body = f"y = ScatterND{how and f'<{how[:-2]}>'}(x, {literal(column)}, u)"
        yield case(f"{data}, 3] u", body, opset=opset, sizes=(5,))


@family("scatter_to_concat")
def caches():
    for length, count, starts, mode in product((1, 4), (0, 1, 2), shapes([2], (0, 1, 3)), ("linear", "circular")):
        for given in (f", {list(starts)}", ""):
            body = f'y = TensorScatter<mode = "{mode}">(x, u{given})'
            yield case(f"float[2, {length}, 3] x, float[2, {count}, 3] u", body, opset=24)


@family("scatter_to_concat", "gather_to_slice")
def computed_indices():
    steps = ["Add(e, 1)", "Sub(3, e)", "Mul(e, 2)", "Add(e, e)", "Mul(e, e)", "Sub(e, 2)", "Cast<to = 6>(e)"]
    for size, count, step, axis in product(SIZES, (1, 2, 3), steps, (0, 1)):
        run = literal(np.arange(count)[None])
        for spread in (f"Expand({run}, s)", f"Tile({run}, t)"):
            sizes = "s = Shape(u); k = Gather(s, [0]); t = Concat<axis = 0>(k, [1])"
            inputs, indices = f"float[{size}, 6] x, float[{size}, {count}] u", f"{sizes}; e = {spread}; i = {step}"
            yield case(inputs, f"{indices}; y = GatherElements<axis = {axis}>(x, i)")
            if axis:
                yield case(inputs, f"{indices}; y = ScatterElements<axis = 1>(x, i, u)")


@family("scatter_chain")
def the_same_indices_twice():
    hows = ("", '<reduction = "add">')
    for size, count, first, second in product((3, "n"), (0, 1, 3), hows, hows):
        inputs = f"float[{size}, 3] x, int64[{count}, 1] i, float[{count}, 3] u, float[{count}, 3] v"
        body = f"a = ScatterND{first}(x, i, u); y = ScatterND{second}(a, i, v)"
        yield case(inputs, body, values={"i": [2, 0, 1]})
    for first, second in product((0, 1), repeat=2):
        body = f"a = ScatterElements<axis = {first}>(x, i, u); y = ScatterElements<axis = {second}>(a, i, v)"
        yield case("float[3, 3] x, int64[1, 2] i, float[1, 2] u, float[1, 2] v", body, values={"i": [2, 1]})


@family("gather_to_slice")
def runs():
    sources = ["Identity(x)", "Concat<axis = 1>(x, x)", "Slice(x, [1], [9], [1])"]
    for size, source, run, opset in product((*SIZES, 5), sources, [*_RUNS, [1, 1], 0, -1, 2], (9, 18)):
        for indices, after in product((run, [run]), ("Identity(g)", "Unsqueeze(g, [1])")):
            body = f"d = {source}; g = Gather<axis = 1>(d, {literal(indices)}); y = {after}"
            yield case(f"float[k, {size}] x", body, opset=opset)
    for size, cut in product((*SIZES, 5), _CUTS):
        yield case(f"float[{size}, 2] x", f"{_range('i', 0, cut)}; y = Gather(x, i)", sizes=(0, 1, 2, 3, 6))


@family("gather_to_slice")
def tuples():
    for shape, counts, start, step in product(shapes([2], (1, 4, "n")), shapes([2], (1, 2)), (0, 1, -2), (1, 2)):
        grid = start + step * np.moveaxis(np.indices(counts), 0, -1)
        for indices, batch in product((grid, grid.swapaxes(0, 1), grid[..., 1:], grid[0], grid[0, 0]), (0, 1)):
            yield case(f"{typed((*shape, 2))} x", f"y = GatherND<batch_dims = {batch}>(x, {literal(indices)})")
