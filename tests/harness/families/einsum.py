"""Random equations of Einsum: with ellipses, diagonals, axes that broadcast, and up to three operands."""

import random

from harness import case, family, typed


def equations(count):
    """Each with the shapes of its operands."""
    rng = random.Random(0)
    for _ in range(count):
        sizes = {label: rng.choice([2, 3, 3, 1, "n", "m"]) for label in "abcd."}
        has_dots = rng.random() < 0.3
        terms = [rng.choices("abcd", k=rng.randint(0, 3)) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        for term in terms if has_dots else ():
            term.insert(rng.randint(0, len(term)), ".")
        labels = sorted({label for term in terms for label in term} - {"."})
        kept = rng.sample(labels, rng.randint(0, len(labels))) + ["."] * has_dots
        equation = ",".join(map("".join, terms)) + (f"->{''.join(kept)}" if rng.random() < 0.8 else "")
        shapes = [[1 if rng.random() < 0.1 else sizes[label] for label in term] for term in terms]
        yield equation.replace(".", "..."), shapes, rng


@family("einsum_as_matmul")
def avoided_equations():
    for equation, shapes, rng in equations(1500):
        dtype = rng.choice(["float", "float", "double", "int64", "int32"])
        inputs = ", ".join(f"{typed(shape, dtype)} x{i}" for i, shape in enumerate(shapes))
        body = f'y = Einsum<equation="{equation}">({", ".join(f"x{i}" for i in range(len(shapes)))})'
        yield case(inputs, body, opset=rng.choice([12, 14, 18]), avoid_ops=["Einsum"])


@family("einsum_with_weights")
def equations_with_weights():
    for equation, shapes, rng in equations(1500):
        if len(shapes) == 2 and all(isinstance(size, int) for size in shapes[1]):
            body = f'y = Einsum<equation="{equation}">(x, {typed(shapes[1])}?)'
            yield case(f"{typed(shapes[0])} x", body, opset=rng.choice([12, 18]))


@family("einsum_of_values")
def equations_of_two_values():
    for equation, shapes, rng in equations(1500):
        if len(shapes) == 2:
            body = f'y = Einsum<equation="{equation}">(a, b)'
            yield case(f"{typed(shapes[0])} a, {typed(shapes[1])} b", body, opset=rng.choice([12, 18]))


@family("sum_of_products")
def products_that_broadcast():
    rng = random.Random(0)
    for _ in range(600):
        sizes = rng.choices([16, 16, 32, "n", "m"], k=rng.randint(3, 4))
        a, b = ([size if rng.random() < 0.7 else 1 for size in sizes[rng.random() < 0.2 :]] for _ in range(2))
        axes = rng.sample(range(-min(len(a), len(b)), 0), rng.choice([1, 1, min(len(a), len(b), 2)]))
        for axis in axes if rng.random() < 0.9 else ():
            a[axis] = b[axis] = sizes[axis]
        reduction = f"{rng.choice(['ReduceSum', 'ReduceMean'])}<keepdims={rng.randint(0, 1)}>"
        is_layer = rng.random() < 0.2 and all(isinstance(size, int) for size in b)
        inputs = f"{typed(a)} a" + ("" if is_layer else f", {typed(b)} b")
        body = f"p = Mul(a, {f'{typed(b)}?' if is_layer else 'b'}); y = {reduction}(p, {axes})"
        yield case(inputs, body, opset=rng.choice([11, 13, 18]), sizes=(0, 1, 3))
