"""Linear layers in a row and side by side, and what goes into them from before."""

import random
import re
from itertools import combinations_with_replacement, permutations, product

from harness import MAX, case, family, typed
from harness.families.weights import CONSTANTS, LAYERS, member

# A window along one axis: its taps, and its attributes.
WINDOWS = [
    (taps, f"pads = {pads}, strides = [{stride}], dilations = [{dilation}]")
    for taps, pads, stride, dilation in product((1, 2, 3), ([0, 0], [1, 1], [0, 1], [2, 2]), (1, 2), (1, 2))
    if taps > 1 or dilation == 1
]
WINDOWS += [
    (taps, f'auto_pad = "{mode}", strides = [{stride}]')
    for taps, mode, stride in product((1, 2, 3), ("SAME_UPPER", "SAME_LOWER"), (1, 2))
]
POINT = (1, "strides = [1]")
NORM = "BatchNormalization({}, float[4]?, float[4]?, float[4]?, float[4]?)"
PRODUCTS = [
    "MatMul({}, T[2, 2]?)",
    "MatMul(T[2, 2]?, {})",
    "Gemm({}, T[2, 2]?, T[2]?)",
    "Gemm<transB = 1, alpha = 2.0, beta = 0.5>({}, T[2, 2]?, T[1, 2]?)",
    "Gemm<transA = 1>({}, T[2, 2]?)",
    "Gemm({}, T[2, 2]?, T[2, 1]?)",
]


def conv(x, window, group=1, bias=True, inputs=4, outputs=4):
    weights = typed((outputs, inputs // group, window[0]))
    return f"Conv<{window[1]}, group = {group}>({x}, {weights}?{f', float[{outputs}]?' if bias else ''})"


def signal(body, channels=4):
    return case(f"float[1, {channels}, n] x", body, sizes=(1, 2, 5, 6, 7))


@family("layers_in_a_row")
def convolutions_in_a_row():
    for first, second, bias in product(WINDOWS, WINDOWS, (False, True)):
        body = f"t = {conv('x', first, 1, bias, 1, 8)}; y = {conv('t', second, 1, True, 8, 1)}"
        yield signal(body, channels=1)
    for window, groups, flipped in product(WINDOWS[::3], product((1, 2, 4), repeat=2), (False, True)):
        first, second = (POINT, window) if flipped else (window, POINT)
        yield signal(
            f"t = {conv('x', first, groups[0], not flipped, 4, 8)}; y = {conv('t', second, groups[1], True, 8)}"
        )
    for group, other in product((1, 2), (1, 2)):
        spread = f"ConvTranspose<strides = [2], group = {group}>({{}}, float[4, {4 // group}, 2]?, float[4]?)"
        yield signal(f"t = {spread.format('x')}; y = {conv('t', POINT, other)}")
        for bias in (False, True):
            yield signal(f"t = {conv('x', POINT, other, bias)}; y = {spread.format('t')}")


@family("layers_in_a_row", "layers_side_by_side")
def pairs_of_products():
    shapes, dtypes = [(2,), ("n", 2), (2, 2), ("n", 2, 2)], ("float", "float16", "double", "int32")
    for shape, first, second, dtype in product(shapes, PRODUCTS, PRODUCTS, dtypes):
        a = f"a = {first.format('x')}"
        yield member(shape, f"{a}; y = {second.format('a')}", dtype)
        yield member(shape, f"{a}; b = Add(a, T[2]?); c = {second.format('b')}; y = Add(T[2]?, c)", dtype)
        yield member(shape, f"{a}; b = {second.format('x')}; y = Add(a, b)", dtype)


@family("layers_side_by_side")
def convolutions_side_by_side():
    for a, b in combinations_with_replacement(WINDOWS, 2):
        yield signal(f"a = {conv('x', a)}; b = {conv('x', b, bias=False)}; y = Add(a, b)")
    others = ["Identity(x)", NORM.format("x"), "Mul(x, float[4, 1]?)", "Add(x, 0.5)", conv("x", POINT, 1, True, 4, 1)]
    others += [conv("x", POINT, group) for group in (1, 2, 4)]
    others += [f"AveragePool<kernel_shape = [3], pads = [1, 1], count_include_pad = {n}>(x)" for n in (0, 1)]
    for window, group, other, op in product(WINDOWS, (1, 2, 4), others, ("Add(a, b)", "Sub(b, a)")):
        yield signal(f"a = {conv('x', window, group)}; b = {other}; y = {op}")
    for window, bias, flipped in product(WINDOWS, (False, True), (False, True)):
        first, second = (POINT, window) if flipped else (window, POINT)
        adapter = f"d = {conv('x', first, 1, bias, 4, 1)}; u = {conv('d', second, 1, bias, 1)}; b = Mul(u, 0.5)"
        yield signal(f"a = {conv('x', window)}; {adapter}; y = Add(a, b)")


@family("layers_side_by_side")
def kernels_of_two_axes():
    sizes = [(3, 3), (1, 3), (3, 1), (1, 1)]
    for kernels, stride in product(permutations(sizes, 3), (1, 2)):
        layers = [
            f"{name} = Conv<pads = {[h // 2, w // 2] * 2}, strides = [{stride}, 1]>(x, float[2, 2, {h}, {w}]?)"
            for name, (h, w) in zip("abc", kernels)
        ]
        yield case("float[1, 2, n, m] x", f"{'; '.join(layers)}; t = Add(a, b); y = Add(t, c)", sizes=(1, 2, 3))


@family("layers_side_by_side")
def sums_of_many_terms():
    layers = "a = MatMul(x, float[2, 2]?); d = MatMul(x, float[2, 1]?); b = MatMul(d, float[1, 2]?)"
    sums = [
        f"t = {f}({{}}, {{}}); y = {g}({order})"
        for f, g in product(("Add", "Sub"), repeat=2)
        for order in ("t, {}", "{}, t")
    ]
    for third, form in product(("x", "z", "float[2]?", "a"), [*sums, "y = Sum({}, {}, {})"]):
        for terms, other in product(permutations(("a", "b", third)), ("", "y2 = Neg(d)", "y2 = Neg(a)")):
            body = f"{layers}; {form.format(*terms)}; {other}"
            yield case("float[n, 2] x, float[3, 1, 1] z", body, skip_passes=["scale_limit"])


@family("input_into_weights")
def scaled_and_shifted_inputs():
    ops = ["Mul(x, {})", "Div(x, {})", "Div({}, x)", "Add({}, x)", "Sub(x, {})", "Sub({}, x)"]
    for (shape, layer), op, own, dtype in product(LAYERS, ops, CONSTANTS, ("float", "float16", "int32")):
        body = f"t = {op.format(typed(own, 'T') + '?')}; y = {layer.replace('x', 't')}"
        yield member(shape, body, dtype, skip_passes=["scale_limit"])
    fronts = [
        f"t = {NORM.format('x')}",
        "s = Sub(x, 0.5); t = Div(s, float[4, 1]?)",
        "s = Mul(x, 0.0); t = Add(s, 0.5)",
    ]
    for front, window, group in product([*fronts, "s = Mul(x, 2.0); t = Add(s, 0.5)"], WINDOWS, (1, 2, 4)):
        yield signal(f"{front}; y = {conv('t', window, group)}")


@family("input_into_weights", "scale_into_weights", "bias_into_weights")
def layers_across_moves():
    moves = [f"Transpose<perm = {list(perm)}>({{}})" for perm in permutations(range(3))] + ["Reshape({}, [-1, 2, 2])"]
    layers = ["Conv({}, T[2, 2, 1]?)", "Conv<pads = [1, 0]>({}, T[2, 2, 2]?)", "MatMul({}, T[2, 2]?)"]
    steps = [f"{op}({{}}, {typed(own, 'T')}?)" for op in ("Mul", "Add") for own in CONSTANTS]
    steps += [f"Gather<axis = {axis}>({{}}, [1, 0])" for axis in range(3)]
    for move, layer, step in product(moves, layers, steps):
        for a, b, c in ((step, move, layer), (layer, move, step)):
            body = f"t = {a.format('x')}; u = {b.format('t')}; y = {c.format('u')}"
            yield member((2, 2, 2), body, skip_passes=["scale_limit"])


@family("input_into_weights")
def reordered_channels():
    picks = [
        f"t = Gather<axis = {axis}>(x, {own})" for axis in (1, 2) for own in ([3, -2, 0, 1], [1, 0, 3, 2], [0, 0, 1, 2])
    ]
    picks += [f"t = Slice(x, [{start}], [-9], [1], [-1])" for start in (-1, 9)]
    picks += ["a, b = Split<axis = 1>(x, [1, 3]); t = Concat<axis = 1>(b, a)"]
    picks += ["a = Slice(x, [1], [9], [1], [2]); b = Slice(x, [0], [9], [1], [2]); t = Concat<axis = 1>(a, b)"]
    picks += ["s = Sub(x, float[4, 1]?); t = Gather<axis = 1>(s, [3, 2, 0, 1])"]
    picks += ["s = Gather<axis = 1>(x, [3, 2, 0, 1]); r = Mul(s, float[4, 1]?); t = Add(r, float[4, 1]?)"]
    for pick, window, group in product(picks, WINDOWS[::2], (1, 2)):
        yield signal(f"{pick}; y = {conv('t', window, group)}")
    for pick, layer in product(picks, ("MatMul(t, float[4, 2]?)", "MatMul(float[2, 4]?, t)")):
        yield case("float[n, 4, 4] x", f"{pick}; y = {layer}")


@family("input_into_weights")
def tiles_as_channels():
    starts = [(0, 1), (1, 0), (0, 0), (0, 2), (1, 2)]
    for (a, b), end, size, window in product(starts, (MAX, 5, -1), ("n", 6), WINDOWS):
        parts = f"a = Slice(x, [{a}], [{end}], [2], [2]); b = Slice(x, [{b}], [{MAX}], [2], [2])"
        body = f"{parts}; t = Concat<axis = 1>(a, b); y = {conv('t', window)}"
        yield case(f"float[1, 2, {size}] x", body, sizes=(2, 4, 5, 6, 7))
    for taps, pad, stride in product((1, 2), (0, 1), (1, 2)):
        layer = f"y = Conv<pads = [{pad}, 0, 1, {pad}], strides = [1, {stride}]>(t, float[2, 8, {taps}, 2]?)"
        yield case("float[1, 2, n, m] x", f"t = SpaceToDepth<blocksize = 2>(x); {layer}", sizes=(4, 6))
    for order in permutations(range(1, 6)):
        for split in ([0, 2, 2, 2, 2, 2], [0, 2, 1, 4, 2, 2]):
            turned = f"s = Reshape(x, {split}); r = Transpose<perm = {[0, *order]}>(s); t = Reshape(r, [0, 8, 2, 2])"
            yield case(
                "float[n, 2, 4, 4] x", f"{turned}; y = Conv<pads = [1, 0, 0, 1]>(t, float[2, 8, 2, 2]?)", sizes=(2,)
            )
    for order, split in product(permutations(range(4)), ([2, 2, 3, 2], [2, 3, 2, 2], [2, 6, 1, 2], [1, 2, 6, 2])):
        turned = f"s = Reshape(x, {split}); r = Transpose<perm = {list(order)}>(s); t = Reshape(r, [2, 6, 2])"
        yield case("float[2, 6, 2] x", f"{turned}; y = Conv(t, float[2, 6, 1]?)")


@family("pad_into_pool", "pad_into_conv")
def padded_pools():
    owns = ["", ", pads = [1, 0]", ", strides = [2], ceil_mode = 1", ", dilations = [2]", ', auto_pad = "SAME_UPPER"']
    others = ["", "y2 = Conv(t, float[2, 2, 2]?)", "y2 = Neg(t)"]
    for a, b, own, counts, other in product((-1, 0, 1, 3), (0, 2), [*owns, ", strides = [2]"], (0, 1), others):
        for opset in (10, 19):
            pool = f"AveragePool<kernel_shape = [3], count_include_pad = {counts}{own}>(t)"
            body = f"t = Pad(x, [0, 0, {a}, 0, 0, {b}]); y = {pool}; {other}"
            for size in (1, 2, 5, "n"):
                yield case(f"float[1, 2, {size}] x", body, opset=opset, sizes=(0, 1, 2, 5, 6), avoid_ops=["Pad"])


@family("layers_joined")
def joined_convolutions():
    windows = ["", "<pads=[1,1]>", "<strides=[2]>", "<group=2>", '<auto_pad="SAME_UPPER", strides=[2]>']
    for op, first, second, bias, parts in product(
        ("Conv", "ConvTranspose"), windows, windows, ("", ", float[2]?"), ("a, b", "b, a, a", "a, x, b")
    ):
        a, b = (f"{op}{own}(x, float[2,{1 if 'group' in own else 2},3]?" for own in (first, second))
        yield case("float[2,2,n] x", f"a = {a}{bias}); b = {b}); y = Concat<axis=1>({parts})", sizes=(3, 6))


@family("layers_side_by_side")
def webs():
    rng = random.Random(0)
    for _ in range(600):
        layers = rng.choice(
            [["MatMul(A, float[2,2]?)"], ["Conv(A, float[2,2,1]?)", "Conv<pads=[1,1]>(A, float[2,2,3]?)"]]
        )
        steps = [*layers, *layers, "Mul(A, 0.5)", "Sub(1.0, A)", "Add(A, float[2,1]?)", "Sub(A, A)", "Sum(A, A, A)"]
        names, lines = ["x"], []
        for i, step in enumerate([*rng.choices([*steps, "Add(A, A)"], k=rng.randint(2, 6)), "Add(A, A)"]):
            node = re.sub(r"\bA\b", lambda _, recent=names[-3:]: rng.choice(recent), step)
            lines.append(f"v{i} = {node}")
            names.append(f"v{i}")
        yield case(
            "float[n,2,2] x", f"{'; '.join(lines)}; y = Neg({names[-1]})", sizes=(1, 2), skip_passes=["scale_limit"]
        )
