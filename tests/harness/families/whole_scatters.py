"""Scatters that write nothing, or everything."""

from itertools import product

import numpy as np

from harness import case, family, literal, shapes, typed


@family("scatter_of_nothing")
def few_updates():
    for size, count, reduction in product((0, 1, 3, "n"), (0, 1, "m"), ("none", "add")):
        data, how = f"float[{size}, 2] x, float[{count}, 2] u", f'<reduction = "{reduction}">'
        values = {"i": [0, 1, 2] if reduction == "none" else [0]}
        yield case(f"{data}, int64[{count}, 1] i", f"y = ScatterND{how}(x, i, u)", values=values)
        yield case(f"{data}, int64[{count}, 2] i", f"y = ScatterElements{how}(x, i, u)", values=values)


@family("scatter_of_everything")
def all_rows():
    rows = [own for own in shapes([1, 2, 3], (-1, 0, 1, 2)) if len(set(own)) == len(own)]
    for size, own, reduction in product((1, 2, 3, "n"), rows, ("none", "add")):
        inputs, how = f"float[{size}, 2] x, float[{len(own)}, 2] u", f'reduction = "{reduction}"'
        if isinstance(size, int) and len({row % size for row in own}) < len(own):
            continue  # which of two updates wins is not defined
        column = np.array(own)[:, None]
        yield case(inputs, f"y = ScatterND<{how}>(x, {literal(column)}, u)", sizes=(4,))
        yield case(inputs, f"y = ScatterElements<{how}>(x, {literal(column.repeat(2, 1))}, u)", sizes=(4,))


@family("scatter_of_everything")
def all_elements():
    for shape, flipped, opset in product(shapes([2], (1, 2, 3)), (False, True), (11, 18)):
        grid = np.moveaxis(np.indices(shape), 0, -1)
        for indices in (grid, grid.reshape(-1, 2), grid.swapaxes(0, 1)):
            inputs = f"{typed(shape)} x, {typed(indices.shape[:-1])} u"
            yield case(inputs, f"y = ScatterND(x, {literal(indices[::-1] if flipped else indices)}, u)", opset=opset)
    for shape, axis, (op, opset) in product(
        shapes([2], (1, 2, 3)), (0, 1, -1), [("Scatter", 9), ("ScatterElements", 13)]
    ):
        body = f"y = {op}<axis = {axis}>(x, {literal(np.indices(shape)[axis])}, u)"
        yield case(f"{typed(shape)} x, {typed(shape)} u", body, opset=opset)
