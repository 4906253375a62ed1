"""The `onnxfold.*` operators. onnxruntime lacks them, so each is compared with standard ops that say the same.

Only members that their convention allows are listed. tests/folding/kernels/test_frameworks.py has the others.
"""

from itertools import combinations_with_replacement, product

from harness import MAX, case, family

SPANS = list(combinations_with_replacement(range(4), 2))


@family("lower_slice")
def slices():
    for size, (start, end), opset in product((3, "n"), SPANS, (9, 11, 18)):
        nodes = {
            f"ge.Slice(x, [{start}, 0], [{end - start}, -1])": (end, 1),
            f"ge.Slice(x, [{start}, 0], [-1, 2])": (MAX, 1),
            f"caffe2.Slice<starts = [{start}], ends = [{end}]>(x)": (end, 1),
            f"caffe2.Slice<starts = [{start}], ends = [-2]>(x)" if start < 3 else "": (-1, 1),
            f"oneflow.Slice<start = [{start}, 0], stop = [{end}, 2], step = [2, 1]>(x)" if opset > 9 else "": (end, 2),
        }
        for node, (stop, step) in nodes.items():
            if node:
                same = f"y = Slice(x, [{start}], [{stop}], [0], [{step}])"
                yield case(f"float[{size}, 2] x", f"y = onnxfold.{node}", same_as=same, opset=opset, sizes=(3, 4, 5))


@family("lower_slice_gradient")
def gradients():
    for size, (start, end), opset in product((3, "n"), SPANS, (13, 18)):
        body = f"y = onnxfold.caffe2.SliceGradient<starts = [{start}], ends = [{end}]>(x, dy)"
        same = f"a = Slice(x, [0], [{start}]); b = Slice(x, [{end}], [9]); p = Sub(a, a); q = Sub(b, b); y = Concat<axis = 0>(p, dy, q)"
        yield case(f"float[{size}, 2] x, float[{end - start}, 2] dy", body, same_as=same, opset=opset, sizes=(3, 4, 5))


@family("lower_dim_scatter")
def scatters():
    reductions = {"update": "none", "add": "add", "mul": "mul"}
    for size, dim, reduction, like, source in product((3, "n"), (0, 1), reductions, (0, 1), ("", "[2, 2]", "[3, 3]")):
        body = f'y = onnxfold.oneflow.DimScatter<dim = {dim}, reduction = "{reduction}", like = {like}>(x, i, u)'
        data = "d = Sub(x, x)" if like else "d = Identity(x)"
        updates = "v = Slice(u, [0, 0], [2, 2])" if source else "v = Expand(u, [2, 2])"
        same = f'{data}; {updates}; y = ScatterElements<axis = {dim}, reduction = "{reductions[reduction]}">(d, i, v)'
        inputs = f"float[{size}, 3] x, int32[2, 2] i, float{source} u"
        yield case(inputs, body, same_as=same, sizes=(3, 4), values={"i": [0, 2, 1, 0]})
