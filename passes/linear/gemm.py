"""Rules that choose the op of a product: MatMul or Gemm. A runtime may then add in another order, so none is exact."""

from math import prod

from folding.analysis.arguments import operand, perm_of, result, shape_of
from folding.analysis.axis_maps import reduced_by
from folding.analysis.range_rules import terms_of_reduction
from folding.dtypes import FLOAT, FLOATS
from folding.errors import matched, required
from folding.graph.ir import Node, Value
from folding.ops.traits import RESHAPES
from folding.shapes.dims import low, nominal, product
from passes.engine.builder import cast, in_shape, reshaped
from passes.engine.proposal import Proposal
from passes.engine.rule import rule
from passes.engine.sizes import Places, size_vector
from passes.linear.decoding import data_of, is_quantized
from passes.lowering.einsum import contracted, spelled_einsum
from passes.next_tools import quirks

_LEAST_PRODUCT = 1024  # multiply-adds for one pair of matrices; a runtime takes as long to set up a smaller product


def _with_constant(add: Node) -> tuple[Value, Value] | None:
    """Give the run-time operand and the constant one."""
    a, b = operand(add), operand(add, 1)
    return (a, b) if b.fact.tensor else (b, a) if a.fact.tensor else None


@rule("weights", "Add", after=["MatMul"], exact=False)
def matmul_add_to_gemm(node: Node, proposal: Proposal) -> Value | None:
    """MatMul(a, b) + constant -> Gemm(a, b, constant), for matrices"""
    pair = _with_constant(node)
    inner = pair and proposal.sole_source(pair[0], "MatMul")
    if not pair or not inner:
        return None
    factors = [operand(inner), operand(inner, 1)]
    if any(len(f.fact.shape or ()) != 2 or is_quantized(f) for f in factors):
        return None
    # Gemm only stretches C. An axis of the product that may be 1 could itself be stretched by the Add.
    sizes, own = required(pair[0].fact.shape), required(pair[1].fact.shape)
    if len(own) > 2 or any(size not in (1, whole) for size, whole in zip(own[::-1], sizes[::-1])):
        return None
    return proposal.inheriting(inner, proposal.emit("Gemm", *factors, pair[1]))


@rule("weights", "MatMul", when=data_of, exact=False)
def gemm_between_reshapes(node: Node, proposal: Proposal) -> bool:
    """Reshape(MatMul(Reshape(x), w) + b) -> Reshape(Gemm(Reshape(x), w, b)), with x made a matrix on the way"""
    batched = operand(node)
    shape = batched.fact.shape or ()
    matmuls = proposal.visit_readers(batched, "MatMul") if len(shape) > 2 and not batched.pinned else []
    inner = proposal.source(batched, *RESHAPES)
    data = operand(inner) if inner else batched
    # A lone MatMul would only trade its Add for a Reshape, and be the rarer form for it.
    if len(matmuls) < len(batched.uses) or is_quantized(data) or not (inner or len(matmuls) > 1):
        return False
    for matmul in matmuls:
        weights, add = required(operand(matmul, 1).tensor), matched(proposal.sole_reader(result(matmul), "Add"))
        bias, last = matched(_with_constant(add))[1], matched(proposal.sole_reader(result(add), *RESHAPES))
        if len(weights.shape) != 2 or bias.fact.shape != weights.shape[1:]:
            return False
        matrix = matched(reshaped(proposal, data, (product(shape[:-1]), shape[-1])))
        gemm = proposal.inheriting(matmul, proposal.emit("Gemm", matrix, operand(matmul, 1), bias))
        proposal.replace(result(last), matched(reshaped(proposal, gemm, shape_of(result(last)))))
    return True


@rule("weights", "Gemm", after=["Transpose"], exact=False)
def transpose_into_gemm(node: Node, proposal: Proposal) -> Value | None:
    """Gemm(a, Transpose(b)) -> Gemm(a, b) with transB; a Transpose of a only cancels a transA"""
    for position, flag in enumerate(("transA", "transB")):
        inner = proposal.sole_source(operand(node, position), "Transpose")
        if inner and perm_of(inner) == [1, 0] and quirks.takes_flipped(node, flag):
            inputs = [*node.inputs[:position], operand(inner), *node.inputs[position + 1 :]]
            return proposal.copy(node, *inputs, **{flag: int(not node.operation.attributes[flag])})
    return None


@rule("weights", "Einsum", exact=False)
def einsum_with_weights(node: Node, proposal: Proposal) -> Value | None:
    """Einsum(x, w) -> MatMul(x, w'), a layer that can merge with others"""
    is_layer = len(node.inputs) == 2 and data_of(node) and result(node).fact.dtype in FLOATS
    return spelled_einsum(node, proposal) if is_layer else None


@rule("products", "Einsum", exact=False)
def einsum_of_values(node: Node, proposal: Proposal) -> Value | None:
    """Einsum(a, b) of two values that are computed at run time -> MatMul(a, b), with Transposes around it"""
    is_product = len(node.inputs) == 2 and not data_of(node) and result(node).fact.dtype == FLOAT
    return spelled_einsum(node, proposal) if is_product else None


@rule("products", "ReduceSum", "ReduceMean", after=["Mul"], exact=False)
def sum_of_products(node: Node, proposal: Proposal) -> Value | None:
    """ReduceSum(a * b), where a and b broadcast against each other -> MatMul(a, b), and the same for ReduceMean"""
    product = matched(proposal.sole_source(operand(node), "Mul"))
    factors, shape, summed = [operand(product), operand(product, 1)], shape_of(operand(node)), reduced_by(node)
    if result(node).fact.dtype != FLOAT or any(map(is_quantized, factors)):
        return None
    # An axis of size 1 gets no label, so a factor has only the axes along which it varies.
    axes = [
        [axis for axis, size in enumerate(shape_of(x), len(shape) - len(shape_of(x))) if size != 1] for x in factors
    ]
    if axes[0] == axes[1] or (set(axes[0]) ^ set(axes[1])) & set(summed):
        return None  # a sum over one factor alone could overflow where the products do not
    if not all(low(shape[axis]) > 0 or node.kind == "ReduceSum" for axis in summed):
        return None
    batch = set(axes[0]).intersection(axes[1]).difference(summed)
    if prod(nominal(size) for axis, size in enumerate(shape) if axis not in batch) < _LEAST_PRODUCT:
        return None
    places = Places(*factors)
    values = [in_shape(proposal, x, tuple(size for size in shape_of(x) if size != 1), places.get) for x in factors]
    kept = [str(axis) for axis in sorted({*axes[0], *axes[1]}) if axis not in summed]
    total = contracted(proposal, values, [list(map(str, own)) for own in axes], kept)
    if node.kind == "ReduceMean":
        count = in_shape(proposal, size_vector(proposal, (terms_of_reduction(node),), places.get), ())
        total = proposal.emit("Div", total, cast(proposal, count, FLOAT))
    places.note(total)
    return in_shape(proposal, total, shape_of(result(node)), places.get)
