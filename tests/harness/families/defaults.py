"""Optional inputs that equal their default."""

from itertools import product

from harness import case, family

_SIZES = "s = Shape(x); t = Gather(s, [0]); b = Gather(s, [1]); size = Concat<axis = 0>([1], b, [2])"


@family("default_state")
def recurrent_states():
    states = (
        "h = ConstantOfShape(size)",
        "h = ConstantOfShape<value = float[1] {1}>(size)",
        "h = Expand(0.0, size)",
        "h = Expand(float[2]{0, 1}, size)",
        "e = Expand(0, size); f = Cast<to = 1>(e); g = Concat<axis = 0>(f, f); h = Slice(g, [1], [2], [0])",
        "e = Expand(0.0, size); f = Expand(1.0, size); g = Concat<axis = 0>(e, f); h = Slice(g, [1], [2], [0])",
    )
    lengths = ("l = Expand(t, b)", "l = Expand([1], b)", "l = Expand(b, b)")
    for (op, gates), state, length, outputs in product(
        (("LSTM", 8), ("GRU", 6), ("RNN", 2)), states, lengths, ("y", '"", y', "y1, y2")
    ):
        weights = f"float[1, {gates}, 3]?, float[1, {gates}, 2]?"
        node = f'{outputs} = {op}<hidden_size = 2>(x, {weights}, "", lens, h{", h" if op == "LSTM" else ""})'
        yield case("float[t, b, 3] x", f"{_SIZES}; {state}; {length}; lens = Cast<to = 6>(l); {node}", sizes=(1, 2, 3))
    for length in ("t", 3):  # an empty sequence too
        weights = "float[1, 8, 3]?, float[1, 8, 2]?"
        node = f'y1, y2, y3 = LSTM<hidden_size = 2>(x, {weights}, "", lens, float[1, 1, 2]?, float[1, 1, 2]?)'
        yield case(f"float[{length}, 1, 3] x", f"{_SIZES}; lens = Cast<to = 6>(t); {node}", sizes=(0, 2))
    for state, peepholes in product((0, 1), repeat=2):
        given = f'"", int32[2]{{3}}, float[1, 2, 2]{{0}}, float[1, 2, 2]{{{state}}}, float[1, 6]{{{peepholes}}}'
        yield case("float[3, 2, 3] x", f"y = LSTM<hidden_size = 2>(x, float[1, 8, 3]?, float[1, 8, 2]?, {given})")


@family("zero_bias")
def biases():
    for op, bias in product(("Conv", "ConvTranspose"), ("{0}", "{0, 1}")):
        yield case("float[n, 2, 3] x", f"y = {op}(x, float[2, 2, 1]?, float[2]{bias})")
    for filling, beta, opset in product((0.0, 1.0), (1.0, 0.5), (9, 13)):
        body = f"s = Shape(x); c = Expand({filling}, s); y = Gemm<beta = {beta}>(x, float[2, 2]?, c)"
        yield case("float[n, 2] x", body, opset=opset)
