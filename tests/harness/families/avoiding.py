"""The lowerings of `--avoid-ops`, against onnxruntime's own kernels."""

from itertools import product

from harness import case, family, literal, shapes, typed
from harness.families.formulas import opsets_of
from harness.families.loops import loop

_FLOATS = ("float", "float16", "double")


@family("identity_as_cast")
def copies():
    bodies = ("y = Identity(x)", "y1 = Concat<axis = 0>(x, x); y2 = Identity(y1)", "y = Slice(x, [0], [9])")
    for dtype, body, opset in product((*_FLOATS, "int64", "bool", "string"), bodies, opsets_of("Identity")):
        yield case(f"{dtype}[2] x", body, opset=opset, avoid_ops=["Identity"])


@family("as_reshape")
def axes_of_one():
    avoided = ["Squeeze", "Unsqueeze", "Flatten"]
    members = [*product(shapes(range(4), (0, 1, 2, "n", "m")), (11, 18)), *product([("n", 1, 2)], opsets_of("Squeeze"))]
    for shape, opset in members:
        nodes = [f"Unsqueeze(x, {axes})" for axes in ([0], [-1], [1], [0, 2])] + ["Flatten(x)"]
        nodes += [f"Squeeze(x, [{axis}])" for axis, size in enumerate(shape) if size in (1, "m")]
        for node in nodes:
            yield case(f"{typed(shape)} x", f"y = {node}", opset=opset, sizes=(0, 1, 2), avoid_ops=avoided)


@family("split_as_slices")
def splits():
    for size, axis, opset, sizes in product(
        (0, 5, 6, "n"), (0, -1), opsets_of("Split"), ("", "[1, 0, 4]", "[2, 2, 2]", "s")
    ):
        count = ", num_outputs = 3" if opset >= 18 and not sizes else ""
        body = f"y1, y2, y3 = Split<axis = {axis}{count}>(x{sizes and ', '}{sizes})"
        inputs = f"float[{size}, {size}] x, int64[3] s"
        yield case(inputs, body, opset=opset, sizes=(0, 3, 5, 6), values={"s": [3, 1, 2]}, avoid_ops=["Split"])


@family("gather_as_slices")
def gathers():
    picks = (0, -1, -2, 2, [], [2, 0], [0, 2, 2], [-2, -1, 0, 1], [-3, -1], [[0, 2], [1, -1]], [[1]])
    others = ([], ["Squeeze", "Unsqueeze"], ["Concat"])
    for shape, axis, pick, opset, more in product(shapes([1, 2], (3, "n")), (0, -1), picks, (9, 18), others):
        body = f"y = Gather<axis = {axis}>(x, {literal(pick, 'int64')})"
        yield case(f"{typed(shape)} x", body, opset=opset, sizes=(0, 1, 3, 4), avoid_ops=["Gather", *more])


@family("gemm_as_matmul")
def gemms():
    scales = ("", ", alpha = 0.5", ", beta = 0.0", ", alpha = 2.0, beta = -3.0")
    for dtype, a, b, scale, c in product(_FLOATS, (0, 1), (0, 1), scales, ("", ", c", ", d")):
        for weights in ("w", f"{dtype}[3, 3]?"):
            inputs = f"{typed((3, 'n') if a else ('n', 3), dtype)} x, {dtype}[3, 3] w, {dtype}[3] c, {dtype}[n, 1] d"
            yield case(inputs, f"y = Gemm<transA = {a}, transB = {b}{scale}>(x, {weights}{c})", avoid_ops=["Gemm"])


@family("scatter_as_sum")
def summing_scatters():
    options = {"avoid_ops": ["ScatterND", "ScatterElements"], "sizes": (0, 1, 3)}
    for dtype, reduction in product(("float", "int64"), ("add", "max")):
        for rest, places in product(((), (2,), ("n",), (2, "n")), ([[2], [0], [2]], [[[1, 0], [-1, 2], [1, 0]]])):
            updates = (3, 3, *rest) if len(places) == 3 else (1, 3, *rest)
            body = f'y = ScatterND<reduction = "{reduction}">(x, {literal(places)}, u)'
            yield case(f"{typed((3, 3, *rest), dtype)} x, {typed(updates, dtype)} u", body, **options)
        tables = ([[2, 0, 2]] * 3, [[1] * 3, [-2] * 3, [0] * 3], [[1, 1, 0], [2, 1, 0], [1, 0, 0]], [[1, 1]] * 2)
        for size, axis, places in product((3, 4, "n"), (0, -1), tables):
            body = f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, {literal(places)}, u)'
            yield case(f"{dtype}[3, {size}] x, {dtype}[{len(places)}, {len(places)}] u", body, **options)
        for shape, axis in product(("n, 3", "3, n", "n, 3, 2", "3, 3, 3"), (0, 1)):
            places = literal([[2], [0], [2]] if shape.count(",") == 2 - (shape == "3, n") else [2, 0, 2])
            body = f"s = Shape(u); i = Expand({places}, s); "
            body += f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, i, u)'
            yield case(f"{dtype}[{shape}] x, {dtype}[{shape}] u", body, **options)


@family("layer_norm_formula")
def layer_norms():
    forms = [("y", "LayerNormalization", 17), ("y", "LayerNormalization", 18), ("y, y1, y2", "LayerNormalization", 18)]
    forms += [("y", "RMSNormalization", 23), ("y", "SimplifiedLayerNormalization", 12)]
    forms += [("y, y1", "SimplifiedLayerNormalization", 17), ('y, "", y2', "LayerNormalization", 17)]
    axes = ((-1, "4"), (2, "4"), (1, "2, 4"), (-2, "1, 4"))
    for (outputs, op_type, opset), dtype, (axis, shape), scale in product(forms, _FLOATS, axes, (1, 1000)):
        for bias in ("", f", {dtype}[{shape}]?"):
            node = f"{op_type}<axis = {axis}, epsilon = 0.01>(x, {dtype}[{shape}]?{bias})"
            options = {"values": {"x": [scale * n for n in (1, -0.5, 0.25, 2, 0.75)]}, "avoid_ops": [op_type]}
            yield case(f"{dtype}[n, 2, 4] x", f"{outputs} = {node}", opset=opset, sizes=(0, 1, 3), **options)


@family("group_norm_formula")
def group_norms():
    nodes = [("InstanceNormalization", "", opset) for opset in opsets_of("InstanceNormalization")]
    nodes += [("GroupNormalization", f"<num_groups = {groups}>", 21) for groups in (1, 2)]
    for (op_type, groups, opset), dtype, shape in product(
        nodes, ("float", "float16"), ("n, 4", "n, 4, 3", "2, 4, n, 3")
    ):
        body = f"y = {op_type}{groups}(x, {dtype}[4]?, {dtype}[4]?)"
        sizes = (0, 1, 2, 3) if dtype == "float" else (1, 2, 3)  # onnxruntime dies on empty float16
        yield case(f"{dtype}[{shape}] x", body, opset=opset, sizes=sizes, avoid_ops=[op_type])


@family("attention_formula")
def attention():
    lowest = {"float": -3.4028234663852886e38, "float16": -65504, "double": -1e300}
    settings = ["is_causal = 0", "is_causal = 1", "scale = 0.7, softcap = 1.5", "left_window_size = 1"]
    settings += ["right_window_size = 1", "is_causal = 1, left_window_size = 0"]
    masks = ("", "bool[n, t]", "{}[2, 1, n, t]", "bool[4, n, t]")
    for dtype, is_flat, heads, mask, more, setting in product(_FLOATS, (0, 1), (1, 2, 4), masks, range(3), settings):
        sizes = {
            "q": (4, "n", 2),
            "k": (heads, "n" if more == 1 else "t", 2),
            "v": (heads, "n" if more == 1 else "t", 3),
        }
        inputs = [
            f"{typed((2, length, count * width) if is_flat else (2, count, length, width), dtype)} {name}"
            for name, (count, length, width) in sizes.items()
        ]
        inputs += [f"{mask.format(dtype)} mask"] if mask else []
        inputs += ([], [f"{dtype}[2, {heads}, 1, 2] pk", f"{dtype}[2, {heads}, 1, 3] pv"], ["int64[2] ends"])[more]
        arguments = "q, k, v, " + ("mask" if mask else '""') + ("", ", pk, pv", ', "", "", ends')[more]
        counts = f", q_num_heads = 4, kv_num_heads = {heads}" if is_flat else ""
        body = f"{'y, y1, y2' if more == 1 else 'y'} = Attention<{setting}{counts}>({arguments})"
        hidden = [0, 0, 0, 1, 1, 0, 1] if "bool" in mask else [-float("inf")] * 3 + [0.5, lowest[dtype], -1, 0]
        opset = 25 if "window" in setting else 24 if more == 2 else 23
        values = {"mask": hidden, "ends": [1, 2, 0]}
        yield case(", ".join(inputs), body, opset=opset, sizes=(1, 2, 3), values=values, avoid_ops=["Attention"])


@family("rotary_formula")
def rotations():
    for dtype, shape, interleaved, width, picks in product(_FLOATS, ("b, 2, n, 6", "b, n, 12"), (0, 1), (0, 4), (0, 1)):
        table = f"{dtype}[{'5' if picks else 'b, n'}, {(width or 6) // 2}]"
        inputs = f"{dtype}[{shape}] x, {table} c, {table} s, int64[b, n] i"
        attributes = f"interleaved = {interleaved}, rotary_embedding_dim = {width}, num_heads = 2"
        body = f"y = RotaryEmbedding<{attributes}>(x, c, s{', i' if picks else ''})"
        yield case(inputs, body, opset=23, sizes=(0, 1, 3), values={"i": [4, 0, 2]}, avoid_ops=["RotaryEmbedding"])


@family("unroll")
def avoided_loops():
    others = ([], ["Unsqueeze"], ["Concat"], ["Identity"])
    for trips, size, more in product((1, 2, 40), ("2", "n"), others):
        body = "go = Identity(going); next = Sin(h); row = Neg(h)"
        text = loop(f"{trips}, bool{{1}}, x", body, "y1, y2", results="float[?] next, float[?] row")
        yield case(f"float[{size}] x", text, sizes=(1, 2), avoid_ops=["Loop", *more])


@family("gather_as_slices", "gemm_as_matmul", "einsum_as_matmul", "layer_norm_formula", "scatter_as_sum")
def at_each_opset():
    nodes = {
        "Gather": "<axis = 1>(x, [2, 0])",
        "Gemm": "<transB = 1, alpha = 0.5>(x, x, float[1]?)",
        "Einsum": '<equation = "ij,kj,kl->il">(x, x, x)',
        "LayerNormalization": "(x, float[3]?)",
        "RMSNormalization": "(x, float[3]?)",
        "ScatterND": '<reduction = "add">(float[2, 3]?, int64[2, 1]{1, 1}, x)',
    }
    for op_type, rest in nodes.items():
        for opset in opsets_of(op_type):
            yield case("float[2, 3] x", f"y = {op_type}{rest}", opset=opset, avoid_ops=[op_type])


@family("elements_as_gather")
def gathered_elements():
    for shape, axis, opset, dtype in product(
        [(3, 2, 2), (1, 1, 2), (2, 0, 1)], range(-3, 3), (11, 13), ("int64", "int32")
    ):
        inputs, node = f"float[3, 2, 2] x, {typed(shape, dtype)} i", f"y = GatherElements<axis = {axis}>(x, i)"
        yield case(inputs, node, opset=opset, values={"i": [0, -1, 1, -2, 1]}, avoid_ops=["GatherElements"])
