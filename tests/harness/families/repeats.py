"""Copies before all kinds of readers, and pointwise layers beside Resizes and averages."""

from itertools import product

from harness import case, family

_NEAREST = '<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
_RESIZES = [
    f'Resize{attributes}(X, "", {arguments})'
    for attributes in (
        "",
        _NEAREST,
        '<nearest_mode="floor">',
        '<coordinate_transformation_mode="align_corners">',
        '<mode="linear">',
        '<mode="cubic">',
        '<mode="linear", coordinate_transformation_mode="align_corners">',
    )
    for arguments in ("float[4]{1,1,2,3}", "float[4]{1,1,2.4,1}", "float[4]{1,1,0.5,0.5}", '"", SIZES')
]


@family("repeats")
def copies_and_readers():
    # Each makes a tensor of [n, 4, 32] from z, or from nothing.
    sources = [
        ("float[1,4,32] z", "e = Expand(z, s)"),
        ("float[32] z", "e = Expand(z, s)"),
        ("float[m,1,32] z", "e = Expand(z, s)"),
        ("float[1,2,32] z", "r = Concat<axis=0>(n, [2,1]); e = Tile(z, r)"),
        ("float[n,2,32] z", "e = Gather<axis=1>(z, [0,0,1,1])"),
        ("float[n,2,32] z", "u = Unsqueeze(z, [2]); v = Expand(u, [1,1,2,1]); e = Reshape(v, s)"),
        ("float z", "e = ConstantOfShape<value=float[1]{0.5}>(s)"),
        ("float z", "e = Expand(float[4,32]?, s)"),
    ]
    steps = ["Tanh(X)", "Softmax<axis=1>(X)", "Softmax(X)", "Mul(X, x)", "Mul(X, X)", "Add(X, float[4,1]?)"]
    steps += ["MatMul(X, float[32,32]?)", "MatMul(float[4,4]?, X)", "Conv(X, float[4,4,1]?)", "Slice(X, [1], [9], [0])"]
    steps += ["Concat<axis=2>(X, X)", "Concat<axis=2>(X, x)", "ReduceSum(X, [0])", "ReduceMax<keepdims=0>(X, [1])"]
    steps += ["Reshape(X, [-1,32])", "Reshape(X, [0,2,64])", "Flatten(X)", "Transpose<perm=[1,0,2]>(X)", "Shape(X)"]
    steps += [
        "LayerNormalization(X, float[32]?)",
        "Gather<axis=2>(X, [3,1])",
        "Expand(X, [2,1,1,1])",
        "Pad(X, [0,1,0,0,0,0])",
    ]
    for (inputs, source), first, second, opset in product(sources, steps, steps[:8:2], (13, 18)):
        body = f"s = Shape(x); n = Slice(s, [0], [1]); {source}; a = {first.replace('X', 'e')}; y = {second.replace('X', 'a')}"
        yield case(f"float[n,4,32] x, {inputs}", body, opset=opset, sizes=(0, 1, 3))


@family("repeats")
def grouped_products():
    repeats = ["Gather<axis=1>(k, [0,0,0,1,1,1])", "Tile(k, [1,3,1,1])", "Gather<axis=1>(k, [0,1,0,1,0,1])"]
    shapes = product(
        ("n,6,l,32", "6,l,32", "n,1,l,32", "n,h,l,32", "l,32", "32", "1,1,6,l,32"), ("n,2,32,32", "1,2,32,32")
    )
    for (q, k), repeat, is_turned, opset in product(shapes, repeats, (False, True), (13, 18)):
        body = f"r = {repeat}; y = {'MatMul(r, q)' if is_turned else 'MatMul(q, r)'}"
        yield case(
            f"float[{q.replace('l,32', '32,l') if is_turned else q}] q, float[{k}] k",
            body,
            opset=opset,
            sizes=(0, 1, 6),
        )
    for own, heads, target in product(("6", "g"), ("n,1", "n,h", "1,1"), ("[1,6,1,1]", "[6,6,1,1]")):
        body = f"e = Expand(k, {target}); y = MatMul(q, e)"
        yield case(f"float[n,{own},l,32] q, float[{heads},32,t] k", body, sizes=(0, 1, 6))


@family("repeats", "layer_before_resize", "layer_after_average", "layer_along_concat", "resize_to_same_size")
def resizes():
    layer = "Conv(X, float[4,16,1,1]?, float[4]?)"
    for resize, sizes in product(_RESIZES, ("[1,C,8,12]", "[1,C,4,4]")):
        wide, narrow = (resize.replace("SIZES", sizes.replace("C", channels)) for channels in ("16", "4"))
        bodies = [
            f"r = {wide.replace('X', 'x')}; t = Tanh(r); y = Exp(t)",
            f"r = {wide.replace('X', 'x')}; y = {layer.replace('X', 'r')}",
            f"r = {layer.replace('X', 'x')}; y = {narrow.replace('X', 'r')}",
            f"r = {wide.replace('X', 'x')}; c = Concat<axis=1>(r, z); y = Conv(c, float[4,20,1,1]?, float[4]?)",
        ]
        for body in bodies:
            yield case("float[1,16,4,4] x, float[1,4,8,12] z", body)


@family("layer_after_average", "layer_along_concat")
def averages_and_joined_vectors():
    layers = [
        "a = Conv(x, float[8,4,1]?, float[8]?)",
        "m = MatMul(x, float[6,8]?); a = Add(m, float[8]?)",
        "a = MatMul(float[8,4]?, x)",
    ]
    averages = [
        f"ReduceMean<keepdims={keep}>(a, {axes})" for keep in (0, 1) for axes in ([0], [1], [2], [0, 1], [0, 2])
    ]
    averages += ["GlobalAveragePool(a)"]
    averages += [
        f"AveragePool<kernel_shape=[3], strides=[2], pads=[{pad},{pad}], count_include_pad={counts}, ceil_mode={ceil}>(a)"
        for pad, counts, ceil in product((0, 1), repeat=3)
    ]
    for layer, average, batch in product(layers, averages, (2, "n")):
        yield case(f"float[{batch},4,6] x", f"{layer}; y = {average}")
    for vector, parts, tail in product(
        ("n,1,32", "32", "1,1,32", "n,1,1"), ("x, e", "e, x", "e, x, e"), ("", "y2 = Neg(c)")
    ):
        width = 4 + 32 * parts.count("e")
        body = f"s = Shape<end=2>(x); t = Concat<axis=0>(s, [32]); e = Expand(v, t); c = Concat<axis=2>({parts})"
        yield case(
            f"float[n,m,4] x, float[{vector}] v",
            f"{body}; a = MatMul(c, float[{width},32]?); y = Add(a, float[32]?); {tail}",
        )
