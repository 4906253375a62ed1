"""Linear layers in a row and side by side, and what comes before them."""

from fuzzing.builder import MAX
from fuzzing.patterns import pattern


def convolved(b, x, channels, stride=1, pointwise=False):
    """With the padding that keeps the size, or now and then another."""
    taps = [1 if pointwise else b.choice([1, 3]) for _ in x.shape[2:]]
    dilation = b.between(1, 2)
    group = b.choice([n for n in (1, 1, 2, channels) if not x.shape[1] % n and not channels % n])
    pads = [size // 2 * dilation + b.chance(0.05) for size in taps * 2]
    inputs = [b.floats([channels, x.shape[1] // group, *taps]), *([b.floats([channels])] if b.chance() else [])]
    window = {"pads": pads, "strides": [stride] * len(taps), "dilations": [dilation] * len(taps)}
    return b.add("Conv", x, *inputs, group=group, **window)


def summed(b, terms):
    total, *others = (terms[i] for i in b.rng.permutation(len(terms)))
    for term in others:
        total = b.add(b.choice(["Add", "Add", "Sub", "Sum"]), *(total, term)[:: b.choice([1, -1])])


@pattern
def branches(b):
    x, stride = b.pick(ranks=[3, 4], fits=lambda v: v.sample.size), b.choice([1, 1, 2])
    channels = x.shape[1]
    terms = [convolved(b, x, channels, stride) for _ in range(b.between(1, 3))]
    if b.chance():
        terms.append(convolved(b, convolved(b, x, 2, stride), channels, pointwise=True))
    if b.chance():
        terms.append(x if b.chance() else b.add("Mul", x, b.floats([channels, *[1] * (x.rank - 2)])))
    summed(b, terms)


@pattern
def adapter(b):
    x, width = b.pick(ranks=range(1, 5), fits=lambda v: v.sample.size), b.between(1, 4)
    base = b.add("MatMul", x, b.floats([x.shape[-1], width]))
    base = b.add("Add", base, b.floats([width])) if b.chance() else base
    low = b.add("MatMul", b.add("MatMul", x, b.floats([x.shape[-1], 2])), b.floats([2, width]))
    summed(b, [base, b.add("Mul", low, b.floats([])), *([b.pick()] if b.chance(0.3) else [])])


@pattern
def prepared_input(b):
    x = b.pick(ranks=[3, 4], fits=lambda v: v.sample.size)
    for _ in range(b.between(1, 3)):
        op = b.choice(["Mul", "Add", "Sub", "Gather", "Transpose", "Slice"])
        if op == "Gather":
            x = b.add(op, x, b.ints(b.rng.permutation(x.shape[1])), axis=1)
        elif op == "Transpose":
            x = b.add(op, x, perm=[0, *map(int, 1 + b.rng.permutation(x.rank - 1))])
        elif op == "Slice":
            parts = [b.listed(op, x, starts=[i], ends=[MAX], axes=[-1], steps=[2]) for i in b.rng.permutation(2)]
            x = b.add("Concat", *parts, axis=1)
        else:
            x = b.add(op, x, b.floats(b.choice([[], [x.shape[1], *[1] * (x.rank - 2)], x.shape[-1:]])))
    convolved(b, x, b.between(1, 4), b.between(1, 2))


@pattern
def slow_product(b):
    x = b.pick(ranks=[2, 3], fits=lambda v: 0 < v.sample.size < 200)
    z = (
        b.pick(ranks=[x.rank], fits=lambda v: v.shape[-1] == x.shape[-1])
        if b.chance(0.7)
        else b.floats([16, x.shape[-1]])
    )
    if b.opset >= 12 and b.chance():
        b.add("Einsum", x, z, equation=f"{'bld'[-x.rank :]},{'bsd'[-z.rank :]}->{b.choice(['ls', 'sl'])}")
        return
    rows, columns = (b.listed("Unsqueeze", v, axes=[v.rank - place]) for v, place in ((x, 1), (z, 2)))
    product = b.add("Mul", rows, columns, offered=b.chance(0.1))
    b.listed(
        b.choice(["ReduceSum", "ReduceMean"]),
        product,
        attributes={"keepdims": int(b.chance())},
        axes=[b.choice([-1, -1, -2])],
    )
