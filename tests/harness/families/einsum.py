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
