"""Models for `harm.py`: for each rule or pass that changes real work, sizes at which it should win and should lose.

A family yields graphs in ONNX's text syntax. A constant may stand where it is read: `[1, 2]` is a list of int64, and
`W(8, 3, 1, 1)` is a random weight of that shape. In `P(8, 3, 1, 1)` every second row is pruned. The values whose
names start with `y` are the outputs.
"""

import re
from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper, parser


class Member(NamedTuple):
    inputs: str  # all are float32, as in "x[n,64] z[n,64]"
    body: str
    sizes: tuple[int, ...] = (1,)  # that the dynamic axes are timed at

    def shapes(self, size: int) -> dict[str, list[int]]:
        found = re.findall(r"(\w+)\[(.*?)\]", self.inputs)
        return {name: [int(n) if n.isdigit() else size for n in axes.split(",")] for name, axes in found}

    def model(self) -> ModelProto:
        rng, constants = np.random.default_rng(0), list[TensorProto]()

        def stored(match: re.Match[str]) -> str:
            numbers = [int(word) for word in (match[2] or match[3]).split(",")]
            array = (rng.uniform(0.8, 1.2, numbers) / prod(numbers[1:])).astype("f") if match[1] else np.array(numbers)
            if match[1] == "P":
                array[::2] = 0
            constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
            return constants[-1].name

        body = re.sub(r"\b([WP])\((.*?)\)|(?<!=)\[([-\d, ]+)\]", stored, self.body)
        inputs = ", ".join(f"float{axes} {name}" for name, axes in re.findall(r"(\w+)(\[.*?\])", self.inputs))
        model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => () {{ {body} }}')
        model.graph.initializer.extend(constants)
        names = [name for node in model.graph.node for name in node.output if name.startswith("y")]
        model.graph.output.extend(ValueInfoProto(name=name) for name in names)
        return model


Family = Callable[[], Iterator[Member]]
FAMILIES: dict[str, Family] = {}
BATCHES, LENGTHS = (1, 32), (1, 16, 512)


def family(function: Family) -> Family:
    FAMILIES[function.__name__] = function
    return function


def conv(data: str, outputs: int, inputs: int, taps: int, groups: int = 1) -> str:
    weights = f"W({outputs},{inputs // groups},{taps},{taps})"
    return f"Conv<group={groups}, pads={[taps // 2] * 4}>({data}, {weights}, W({outputs}))"


@family
def unread_channels() -> Iterator[Member]:
    for (width, kept), taps, is_depthwise in product([(64, 54), (64, 33), (48, 7), (96, 80)], (3, 7), (True, False)):
        second = conv("b", width, width, taps if is_depthwise else taps // 2, width if is_depthwise else 1)
        body = f"a = {conv('x', width, width, 1)} b = Relu(a) c = {second} d = Relu(c) y = Slice(d, [0], [{kept}], [1])"
        yield Member(f"x[n,{width},20,20]", body, BATCHES)


@family
def unread_pixels() -> Iterator[Member]:
    for width, cut in product((30, 64), ("[4], [28], [3]", "[0], [32], [3], [2]", "[8,8], [16,16], [2,3]")):
        body = f"a = {conv('x', width, 16, 1)} b = Sigmoid(a) c = Mul(a, b) d = Mul(c, z) y = Slice(d, {cut})"
        yield Member(f"x[n,16,32,32] z[n,{width},32,32]", body, (1, 8))


@family
def unread_tokens() -> Iterator[Member]:
    for width, cut in product(
        (16, 384), ("[0], [1], [1]", "[-1], [99999999999], [1]", "[0], [3], [2]", "[0], [14], [2]")
    ):
        body = f"a = Add(x, z) b = Tanh(a) c = MatMul(b, W({width},{width})) d = Add(c, a) y = Slice(d, {cut})"
        yield Member(f"x[1,n,{width}] z[1,n,{width}]", body, LENGTHS)
    for width, kept, step in [(4, 2, 1), (8, 7, 1), (64, 48, 1), (64, 64, 2)]:
        body = f"a = Mul(x, z) b = Add(a, w) y = Slice(b, [0], [{kept}], [1], [{step}])"
        yield Member(f"x[n,{width}] z[n,{width}] w[n,{width}]", body, (16, 4096))


@family
def scatter_to_concat() -> Iterator[Member]:
    for (rows, width), first in product([(64, 64), (64, 4096), (512, 512)], (0, 5)):
        for count in (1, rows // 2):
            write = f"i = Unsqueeze({list(range(first, first + count))}, [1]) s = ScatterND(a, i, u)"
            yield Member(f"x[{rows},{width}] u[{count},{width}]", f"a = Exp(x) {write} y = Tanh(s)")
    for width, count in [(4, 1), (8, 4), (256, 2), (256, 128)]:
        write = f"h = Shape(u) i = Expand({list(range(1, count + 1))}, h) s = ScatterElements<axis=1>(a, i, u)"
        yield Member(f"x[n,{width}] u[n,{count}]", f"a = Exp(x) {write} y = Tanh(s)", (16, 4096))
    for rows in (8, 24, 64):  # each row is written from all those before it
        steps = (
            f"p{i} = Slice(m{i - 1}, [0], [{i}]) r{i} = ReduceMean(p{i}, [0]) k{i} = Unsqueeze([{i}], [1]) "
            f"m{i} = ScatterND(m{i - 1}, k{i}, r{i})"
            for i in range(1, rows)
        )
        yield Member(f"x[{rows},8]", f"m0 = Exp(x) {' '.join(steps)} y = Tanh(m{rows - 1})")


@family
def gather_to_slice() -> Iterator[Member]:
    for width, axis, step in product((8, 256), (1, 2), (1, 2)):
        body = f"g = Gather<axis={axis}>(x, {list(range(0, width - 2, step))}) y = Tanh(g)"
        yield Member(f"x[n,{width},{width}]", body, BATCHES)


@family
def slices_and_concats() -> Iterator[Member]:
    for width in (2, 8, 512):
        halves = f"a = Slice(x, [0], [{width // 2}], [1]) b = Slice(x, [{width // 2}], [{width}], [1])"
        yield Member(f"x[n,{width}]", f"{halves} y = Mul(a, b)", (16, 4096))
        joined = "a = Concat<axis=1>(x, z) b = Concat<axis=1>(a, x)"
        yield Member(f"x[n,{width}] z[n,{width}]", f"{joined} y = Tanh(b)", (16, 4096))
        yield Member(f"x[n,{width}] z[n,{width}]", f"{joined} y1 = Tanh(b) y2 = Slice(b, [0], [1], [1])", (16, 4096))


@family
def needless_expand() -> Iterator[Member]:
    for width, small in product((2, 16, 512), ("z[n,1]", "z[1,{}]")):
        inputs, expand = f"x[n,{width}] {small.format(width)}", "s = Shape(x) e = Expand(z, s) a = Mul(x, e)"
        yield Member(inputs, f"{expand} y = Tanh(a)", (16, 4096))
        yield Member(inputs, f"{expand} b = Tanh(a) y = Add(b, e)", (16, 4096))


@family
def transposes() -> Iterator[Member]:
    there, back = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
    for width in (3, 64):
        middles = (f"Mul(a, W({width},1,1))", "Softmax<axis=3>(a)", "Pad(a, [0,0,1,1,0,0,1,1])", "Concat<axis=1>(a, a)")
        for middle in (*middles, "ReduceMax(a, [3])"):
            yield Member(f"x[n,32,32,{width}]", f"a = {there}(x) b = {middle} c = {back}(b) y = Tanh(c)", BATCHES)
    for perm, heads in product(("[2,0,3,4,1]", "[2,0,3,1,4]"), (2, 12)):
        parts = " ".join(f"s{i} = Squeeze(p{i}, [0]) y{i} = Softmax(s{i})" for i in range(3))
        body = f"t = Transpose<perm={perm}>(x) p0, p1, p2 = Split(t, [1,1,1]) {parts}"
        yield Member(f"x[1,n,3,{heads},16]", body, LENGTHS)


@family
def scales_into_weights() -> Iterator[Member]:
    for width, taps in product((3, 30, 64), (1, 3)):
        scaled = f"a = Mul(x, W({width},1,1)) b = Add(a, W({width},1,1))"
        yield Member(f"x[n,{width},24,24]", f"{scaled} c = {conv('b', 32, width, taps)} y = Mul(c, W(32,1,1))", BATCHES)
    for width in (16, 512):
        body = f"a = MatMul(x, W({width},{width})) b = Add(a, W({width})) y = Mul(b, W({width}))"
        yield Member(f"x[n,{width}]", body, LENGTHS)
        yield Member(f"x[1,n,{width}]", f"{body.replace('y =', 'c =')} y = Reshape(c, [-1,{width}])", LENGTHS)


@family
def picks_into_weights() -> Iterator[Member]:
    for width, taps in product((3, 5, 7, 12, 13, 16, 24, 32), (1, 3)):
        body = f"a = SpaceToDepth<blocksize=2>(x) b = {conv('a', 32, 4 * width, taps)} y = Relu(b)"
        yield Member(f"x[n,{width},48,48]", body, (1, 8))
    for width in (3, 30):
        body = f"a = Gather<axis=1>(x, {list(range(width))[::-1]}) y = {conv('a', 32, width, 3)}"
        yield Member(f"x[n,{width},24,24]", body, BATCHES)


@family
def pad_into_conv() -> Iterator[Member]:
    for (width, groups), taps, side in product([(3, 1), (30, 1), (64, 1), (64, 64)], (3, 7), (8, 32)):
        pad = f"a = Pad(x, {[0, 0, taps // 2, taps // 2] * 2})"
        body = f"{pad} y = Conv<group={groups}>(a, W(64,{width // groups},{taps},{taps}))"
        yield Member(f"x[n,{width},{side},{side}]", body, (1, 8))


@family
def layers_in_a_row() -> Iterator[Member]:
    for inputs, middle, outputs in [(256, 128, 256), (256, 136, 256), (512, 2048, 512), (768, 768, 2), (16, 8, 16)]:
        body = f"a = MatMul(x, W({inputs},{middle})) y = MatMul(a, W({middle},{outputs}))"
        yield Member(f"x[n,{inputs}]", body, LENGTHS)
    for (inputs, middle, outputs), taps in product([(30, 32, 32), (32, 30, 32), (13, 16, 16), (64, 56, 64)], (1, 3)):
        body = f"a = {conv('x', middle, inputs, taps)} y = {conv('a', outputs, middle, 1)}"
        yield Member(f"x[n,{inputs},24,24]", body, (1, 8))
    for width, outputs in product((16, 30), (1, 4, 32)):
        body = f"a = {conv('x', width, width, 3, width)} y = {conv('a', outputs, width, 1)}"
        yield Member(f"x[n,{width},24,24]", body, (1, 8))


@family
def layers_side_by_side() -> Iterator[Member]:
    for width, rank in product((64, 1024), (1, 16)):
        adapter = f"d = MatMul(x, W({width},{rank})) u = MatMul(d, W({rank},{width}))"
        yield Member(f"x[1,n,{width}]", f"a = MatMul(x, W({width},{width})) {adapter} y = Add(a, u)", LENGTHS)
    for width, is_depthwise, taps in product((30, 64), (True, False), (1, 5)):
        first, second = (conv("x", width, width, each, width if is_depthwise else 1) for each in (3, taps))
        yield Member(f"x[n,{width},24,24]", f"a = {first} b = {second} c = Add(a, b) y = Add(c, x)", (1, 8))


@family
def loops() -> Iterator[Member]:
    for trips, width in product((2, 8), (16, 256)):
        step = "w = Tanh(z) m = MatMul(s, w) t = Tanh(m) d = Identity(c)"
        body = f"b (int64 i, bool c, float[?,?] s) => (bool d, float[?,?] t) {{ {step} }}"
        text = f"k = Constant<value_int={trips}>() y = Loop<body={body}>(k, , x)"
        yield Member(f"x[n,{width}] z[{width},{width}]", text, (1, 64))


@family
def guard_after_product() -> Iterator[Member]:
    for keys, width in product((16, 64, 128, 512, "n"), (32, 64)):
        guard = "p = Softmax(x) t = IsNaN(p) zero = Constant<value_float=0.0>() g = Where(t, zero, p) c = MatMul(g, v)"
        layer = f"r = Transpose<perm=[1,0,2]>(c) f = Flatten(r) y = MatMul(f, W({8 * width},{64 * width}))"
        yield Member(f"x[8,n,{keys}] v[8,{keys},{width}]", f"{guard} {layer}", LENGTHS)


@family
def pruned_channels() -> Iterator[Member]:
    for width, taps, between in product((12, 24, 40, 64), (1, 3), ("Relu(a)", "Add(a, x)")):
        first = f"Conv(x, P({width},{width},1,1))"
        yield Member(f"x[n,{width},20,20]", f"a = {first} b = {between} y = {conv('b', width, width, taps)}", BATCHES)
    for inputs, outputs in product((16, 256), (8, 64, 512)):
        yield Member(f"x[n,{inputs}]", f"a = Tanh(x) y = MatMul(a, P({inputs},{outputs}))", LENGTHS)


@family
def layers_joined() -> Iterator[Member]:
    for inputs, (first, second), taps in product((3, 32), ((8, 8), (12, 20), (64, 64)), (1, 3)):
        body = f"a = {conv('x', first, inputs, taps)} b = {conv('x', second, inputs, taps)} y = Concat<axis=1>(a, b)"
        yield Member(f"x[n,{inputs},20,20]", body, BATCHES)


@family
def einsum_with_weights() -> Iterator[Member]:
    for equation, weights in (
        ("bsd,dh->bsh", "64,96"),
        ("bsd,hs->bhd", "96,16"),
        ("bsd,dnh->bnsh", "64,4,8"),
        ("bsd,sd->bs", "16,64"),
    ):
        yield Member("x[n,16,64]", f'y = Einsum<equation="{equation}">(x, W({weights}))', LENGTHS)


@family
def einsum_of_values() -> Iterator[Member]:
    for equation, a, b in (
        ("bhld,bhsd->bhls", "1,8,n,64", "1,8,n,64"),
        ("bhls,bshd->blhd", "1,8,n,n", "1,n,8,64"),
        ("bclhn,bcshn->bclsh", "1,4,n,2,16", "1,4,n,2,16"),
        ("bhwc,wkc->bhwk", "n,14,14,64", "14,14,64"),
        ("ij,kj->ik", "n,4", "n,4"),
        ("bd,bd->b", "n,64", "n,64"),
        ("bi,bj->bij", "n,64", "n,64"),
        ("bld,bd->bl", "4,n,64", "4,64"),
    ):
        yield Member(f"a[{a}] b[{b}]", f'y = Einsum<equation="{equation}">(a, b)', (1, 16, 256))


@family
def sum_of_products() -> Iterator[Member]:
    for (rows, inner, columns), reduction in product(
        ((64, 64, 64), (1, 256, 64), (2, 2, 2), (3, 4, 1), (16, 2, 16), (8, 64, 1)), ("ReduceSum", "ReduceMean")
    ):
        body = f"p = Mul(a, b) y = {reduction}(p, [AXIS])"
        yield Member(f"a[n,{rows},{inner},1] b[n,1,{inner},{columns}]", body.replace("AXIS", "2"), (1, 16, 256))
        yield Member(f"a[n,{rows},1,{inner}] b[n,1,{columns},{inner}]", body.replace("AXIS", "3"), (1, 16, 256))


@family
def repeats_before_quantizer() -> Iterator[Member]:
    for (heads, copies), rows in product(((2, 4), (4, 2)), (1, "n")):
        grouped = f"u = Unsqueeze(k, [2]) e = Expand(u, [1,1,{copies},1,1]) r = Reshape(e, [1,8,-1,64])"
        body = f"{grouped} t = Transpose<perm=[0,1,3,2]>(r) s = MatMul(q, t) p = Softmax(s) c = MatMul(p, r)"
        layer = "y1, y2, y3 = DynamicQuantizeLinear(c) y = MatMul(x, W(512,2048))"
        yield Member(f"q[1,8,{rows},64] k[1,{heads},n,64] x[1,512]", f"{body} {layer}", LENGTHS)


@family
def repeats() -> Iterator[Member]:
    batch = "s = Shape<end=1>(x) b = Concat<axis=0>(s, [1,1])"
    for width, step in product((4, 64), ("Relu(e)", "MatMul(e, W({0},{0}))", "Softmax(e)")):
        body = f"{batch} e = Expand(z, b) a = {step.format(width)}"
        for end in ("y = Add(a, x)", "y = Concat<axis=1>(a, x)"):
            yield Member(f"x[n,50,{width}] z[1,50,{width}]", f"{body} {end}", BATCHES)
    for (heads, copies), rows in product(((1, 8), (2, 4), (4, 2)), (1, "n")):
        grouped = f"u = Unsqueeze(k, [2]) e = Expand(u, [1,1,{copies},1,1]) r = Reshape(e, [1,8,-1,64])"
        body = f"{grouped} t = Transpose<perm=[0,1,3,2]>(r) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, r)"
        yield Member(f"q[1,8,{rows},64] k[1,{heads},n,64]", body, LENGTHS)


@family
def pointwise_layers() -> Iterator[Member]:
    for (inputs, outputs), mode in product(((64, 16), (64, 64), (32, 64), (16, 128)), ("nearest", "linear")):
        resize = f'k = Cast<to=1>([1,1,2,2]) r = Resize<mode="{mode}">(x, "", k)'
        yield Member(f"x[n,{inputs},12,12]", f"{resize} y = {conv('r', outputs, inputs, 1)}", (1, 8))
        body = f"{resize} c = Concat<axis=1>(r, z) a = {conv('c', outputs, inputs + 32, 1)} y = Relu(a)"
        yield Member(f"x[n,{inputs},12,12] z[n,32,24,24]", body, (1, 8))
    for (inputs, outputs), pool in product(
        ((64, 8), (16, 64)), ("GlobalAveragePool", "AveragePool<kernel_shape=[2,2], strides=[2,2]>")
    ):
        yield Member(f"x[n,{inputs},16,16]", f"a = {conv('x', outputs, inputs, 1)} y = {pool}(a)", BATCHES)


@family
def pixel_shuffles() -> Iterator[Member]:
    for width, block in product((1, 3, 8, 64), (2, 4)):
        deep, wide = width * block * block, 32 * block
        body = f"a = Transpose<perm=[0,2,3,1]>(x) b = Reshape(a, [0,32,32,{block},{block},{width}])"
        body += f" c = Transpose<perm=[0,1,3,2,4,5]>(b) d = Reshape(c, [0,{wide},{wide},{width}])"
        yield Member(f"x[n,{deep},32,32]", f"{body} y = Transpose<perm=[0,3,1,2]>(d)", (1, 8))
        body = f"a = Reshape(x, [0,{width},{block},{block},32,32]) b = Transpose<perm=[0,1,4,2,5,3]>(a)"
        yield Member(f"x[n,{deep},32,32]", f"{body} y = Reshape(b, [0,{width},{wide},{wide}])", (1, 8))
    for width in (3, 13, 32):
        body = f"a = Reshape(x, [0,{width},24,2,24,2]) b = Transpose<perm=[0,1,3,5,2,4]>(a)"
        body += f" c = Reshape(b, [0,{4 * width},24,24]) y = {conv('c', 32, 4 * width, 3)}"
        yield Member(f"x[n,{width},48,48]", body, (1, 8))
