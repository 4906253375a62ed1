"""Rules that make a Gemm, or give one more to do. A runtime may then add in another order, so they are not exact."""

from folding.analysis.numbering import QUANTIZERS
from folding.errors import required
from folding.graph.ir import Node, Value
from folding.shapes.dims import product
from passes.rules.layout import RESHAPES, perm_of, reshaped
from passes.rules.rewriter import Rewriter, is_open, operand, result, rule
from passes.rules.targets import constant_target
from passes.rules.weights import has_gemm, with_constant


@rule("weights", "Add", exact=False)
def matmul_add_to_gemm(node: Node, edit: Rewriter) -> Value | None:
    """MatMul(a, b) + constant -> Gemm(a, b, constant), for matrices"""
    pair = with_constant(node)
    inner = pair and edit.sole_source(pair[0], "MatMul")
    if not pair or not inner or not has_gemm(pair[0].fact.dtype):
        return None
    factors = [operand(inner), operand(inner, 1)]
    if any(len(f.fact.shape or ()) != 2 or (f.producer and f.producer.kind in QUANTIZERS) for f in factors):
        return None
    # Gemm only stretches C. An axis of the product that may be 1 could itself be stretched by the Add.
    sizes, own = required(pair[0].fact.shape), required(pair[1].fact.shape)
    if len(own) > 2 or any(size not in (1, whole) for size, whole in zip(own[::-1], sizes[::-1])):
        return None
    return edit.inheriting(inner, edit.emit("Gemm", *factors, pair[1]))


def _sole_reader(node: Node, *kinds: str) -> Node:
    value = result(node)
    reader = next(iter(value.uses))
    fits = len(value.uses) == 1 and not value.pinned and reader.kind in kinds and reader.graph is node.graph
    return required(reader if fits and is_open(reader) else None)


@rule("weights", *RESHAPES, exact=False)
def gemm_between_reshapes(node: Node, edit: Rewriter) -> bool:
    """Reshape(MatMul(Reshape(x), w) + b) -> Reshape(Gemm(Reshape(x), w, b)), with x made a matrix on the way"""
    data, batched = operand(node), result(node)
    shape = batched.fact.shape or ()
    if len(shape) < 3 or batched.pinned or not has_gemm(batched.fact.dtype):
        return False
    layers = []
    for matmul in batched.uses:
        if matmul.kind != "MatMul" or matmul.graph is not node.graph or not is_open(matmul) or not result(matmul).uses:
            return False
        weights = required(operand(matmul, 1).tensor)
        add = _sole_reader(matmul, "Add")
        bias = required(with_constant(add))[1]
        last = _sole_reader(add, *RESHAPES) if result(add).uses else None
        if last is None or len(weights.shape) != 2 or bias.fact.shape != weights.shape[1:]:
            return False
        flat, final = (product(shape[:-1]), weights.shape[1]), required(result(last).fact.shape)
        required(constant_target(flat, final))
        layers.append((matmul, bias, last, flat, final))
    if not layers or (data.producer and data.producer.kind in QUANTIZERS):
        return False
    matrix = required(reshaped(edit, data, (product(shape[:-1]), shape[-1])))
    for matmul, bias, last, flat, final in layers:
        edit.before = last
        gemm = edit.inheriting(matmul, edit.emit("Gemm", matrix, operand(matmul, 1), bias))
        edit.replace(result(last), required(reshaped(edit, gemm, final, flat)))
    return True


@rule("weights", "Gemm", exact=False)
def transpose_into_gemm(node: Node, edit: Rewriter) -> Value | None:
    """Gemm(Transpose(a), b) -> Gemm(a, b) with transA, and so for b"""
    for position, flag in enumerate(("transA", "transB")):
        inner = edit.sole_source(operand(node, position), "Transpose")
        if inner and perm_of(inner) == [1, 0]:
            inputs = [*node.inputs[:position], operand(inner), *node.inputs[position + 1 :]]
            flipped = {flag: int(not node.operation.attributes[flag])}
            return edit.emit("Gemm", *inputs, **node.operation.given() | flipped)
    return None
