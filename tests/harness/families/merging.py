"""Nodes that do nothing, nodes that repeat others, and shorter routes to a size."""

from itertools import permutations, product

from harness import BOUNDS, SIZES, case, family, shapes, typed


@family("no_op")
def whole_slices():
    for size, start, end, step in product(SIZES, BOUNDS, BOUNDS, (1, 2, -1)):
        yield case(f"float[{size}] x", f"t = Slice(x, [{start}], [{end}], [0], [{step}]); y = Neg(t)", sizes=range(6))


@family("no_op")
def same_shapes():
    nodes = ["Identity(x)", "Cast<to = 1>(x)", "Cast<to = 10>(x)", "Concat<axis = 0>(x)", "Flatten(x)", "Squeeze(x)"]
    nodes += ["Transpose(x)", "Transpose<perm = [0, 1]>(x)", "Split<num_outputs = 1>(x)", "Max(x)", "Sum(x)"]
    nodes += [f"{op}(x, {list(own)})" for op in ("Reshape", "Expand", "Tile") for own in shapes([2], (-1, 0, 1, 2))]
    nodes += [f"Pad(x, {pads})" for pads in ([0, 0, 0, 0], [1, 0, -1, 0], [0, 1, 0, 0])]
    nodes += [f"Gather(x, {indices})" for indices in ([0], [0, 1], [1, 0], [0, 0])]
    nodes += [f"{op}(x, [0])" for op in ("ReduceSum", "ReduceMax", "ReduceL1")]
    for shape, node in product(shapes([2], (0, 1, 2, "n")), nodes):
        yield case(f"{typed(shape)} x", f"t = {node}; y = Neg(t)")


@family("repeat")
def pairs_of_nodes():
    nodes = [
        "Add(a, b)",
        "Add(b, a)",
        "Sub(a, b)",
        "Sub(b, a)",
        "Max(a, b)",
        "Max(b, a)",
        "Mul(a, 0.0)",
        "Mul(a, -0.0)",
    ]
    nodes += ["LeakyRelu(a)", "LeakyRelu<alpha = 0.01>(a)", "LeakyRelu<alpha = 0.5>(a)", "Softmax<axis = 0>(a)"]
    nodes += ["Softmax(a)", "Concat<axis = 0>(a, b)", "Concat<axis = 0>(b, a)", "Clip(a, 0.5)", "Clip(a, , 0.5)"]
    for first, second, use in product(nodes, nodes, ("Neg", "Identity")):
        body = f"t = {first}; u = {second}; y1 = Abs(t); y2 = {use}(u)"
        yield case("float[n, 2] a, float[n, 2] b", body)
    for first, second in product(("t = Split<num_outputs = 1>(a)", "t, v = Split<num_outputs = 2>(a)"), repeat=2):
        yield case("float[4] a", f"{first}; {second.replace('t =', 'u =').replace('t, v', 'u, w')}; y = Sub(t, u)")


@family("repeat", "sources")
def routes_to_sizes():
    layers = [
        "Neg(x)",
        "Transpose(x)",
        "Concat<axis = 0>(x, x)",
        "Slice(x, [1], [9])",
        "Add(x, z)",
        "Unsqueeze(x, [1])",
    ]
    picks = [*permutations((0, -1), 2), (0,), (-1,), (0, 0), (-1, 1, 0)]
    for shape, layer, own, opset in product([("n", "m"), ("n", 2), ("n", "n")], layers, picks, (11, 18)):
        parts = "; ".join(f"g{i} = Gather(s, {pick}); u{i} = Unsqueeze(g{i}, [0])" for i, pick in enumerate(own))
        names = ", ".join(f"u{i}" for i in range(len(own)))
        for earlier, constant in product(("", "y0 = Shape(x);"), ("", ", [3]")):
            body = f"{earlier} t = {layer}; s = Shape(t); {parts}; y = Concat<axis = 0>({names}{constant})"
            yield case(f"{typed(shape)} x, float[k, 1] z", body, opset=opset)
