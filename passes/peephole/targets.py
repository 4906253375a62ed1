"""Rules that make a computed shape argument constant, so that the nodes which computed it are removed."""

import numpy as np

from folding.analysis.arguments import constant_of, list_of, operand, optional, result, shape_of
from folding.analysis.views import constant_target
from folding.dtypes import DOUBLE, FLOAT, FLOAT8E8M0, FLOATS, INT64, INT64_MAX, NUMPY
from folding.errors import Reason, matched, require, required
from folding.graph.ir import Node, Value
from folding.kernels.checks import checked_axes
from folding.kernels.slicing import slice_arguments
from folding.ops.traits import RESHAPES
from folding.shapes.calculus import at_most, exact_quotient
from folding.shapes.dims import Dim, Shape, atoms_behind, low
from folding.shapes.facts import static_shape
from folding.storage.tensors import ArrayTensor
from passes.engine.proposal import Proposal
from passes.engine.rule import rule

_MOST_STEPS = 7  # from a size to the vector that a Resize reads


def _has_computed_target(node: Node) -> bool:
    return not operand(node, 1).fact.tensor


@rule("shapes", "Reshape", when=_has_computed_target)
def reshape_target(node: Node, proposal: Proposal) -> Value | None:
    """Reshape(x, computed) -> Reshape(x, constant with 0 and -1)"""
    data, given = operand(node), operand(node, 1)
    source, shape = data.fact.shape, shape_of(result(node))
    target = constant_target(source, shape)
    if target is None and given.fact.symbols and source is not None and not node.operation.attributes.get("allowzero"):
        # An entry that equals the input's size on its axis means the same as 0, whatever the other entries are.
        entries = [0 if e in source[axis : axis + 1] else e for axis, e in enumerate(given.fact.symbols)]
        target = [entry for entry in entries if isinstance(entry, int)]
        target = target if len(target) == len(entries) else None
    if target is None or (-1 in target and any(map(_is_disputed, source or ()))):
        return None
    return proposal.emit("Reshape", data, proposal.integers(target))


def _is_disputed(size: Dim) -> bool:
    """Tell whether a size is a count of windows that inference may fix, and at another number than a runtime."""
    kinds = {atom.kind for atom in atoms_behind(size)}
    return "windows" in kinds and "axis" not in kinds


@rule("shapes", "Expand", when=_has_computed_target)
def expand_target(node: Node, proposal: Proposal) -> Value | None:
    """Expand(x, computed) -> Expand(x, constant with 1 where x has the size already)"""
    data = operand(node)
    source, shape = shape_of(data), shape_of(result(node))
    padded = (1,) * (len(shape) - len(source)) + source
    target = [1 if size == had else size for size, had in zip(shape, padded)]
    sizes = [size for size in target if isinstance(size, int)]
    return proposal.emit("Expand", data, proposal.integers(sizes)) if len(sizes) == len(target) else None


@rule("shapes", "Expand", when=lambda node: 0 in (result(node).fact.shape or ()))
def expand_to_nothing(node: Node, proposal: Proposal) -> Value | None:
    """Expand(x) to a fixed shape with no elements -> an empty constant

    A default onnxruntime session takes such a node for one that does nothing.
    """
    fact = result(node).fact
    shape = static_shape(fact.shape)
    return proposal.constant(ArrayTensor(np.empty(shape, NUMPY[fact.dtype]))) if shape and fact.dtype in NUMPY else None


def _constant_bound(bound: Dim, size: Dim) -> int | None:
    if isinstance(bound, int):
        return bound
    if at_most(size, bound):
        return INT64_MAX
    from_end = bound - size
    return from_end if isinstance(from_end, int) and at_most(0, bound) else None


@rule("shapes", "Slice")
def slice_bounds(node: Node, proposal: Proposal) -> Value | None:
    """Slice(x, computed bounds) -> Slice(x, bounds counted from the end of the axis)"""
    inputs = list(node.inputs)
    if not any(bound and bound.fact.symbols and bound.fact.dtype == INT64 for bound in inputs[1:3]):
        return None
    shape, elements = shape_of(operand(node)), proposal.run.sweep.facts.elements
    starts, ends = (required(elements(operand(node, position).fact)) for position in (1, 2))
    cuts = slice_arguments(len(shape), starts, ends, list_of(node, 3, "axes"), list_of(node, 4, "steps"))
    if not all(low(step) > 0 for _, _, step in cuts.values()):
        return None
    for side in (0, 1):
        bounds = [_constant_bound(cut[side], shape[axis]) for axis, cut in cuts.items()]
        if operand(node, 1 + side).fact.symbols and None not in bounds:
            inputs[1 + side] = proposal.integers([matched(bound) for bound in bounds])
    return None if inputs == node.inputs else proposal.copy(node, *inputs)


def _whole_numbers(proposal: Proposal, value: Value, steps: int = _MOST_STEPS) -> Shape:
    """Give the elements of a vector of sizes, also where an exporter multiplies them as floats."""
    node = proposal.source(value, "Concat", "Cast", "Floor", "Mul", *RESHAPES) if steps else None
    if (tensor := constant_of(value)) and tensor.dtype in FLOATS and tensor.nbytes < 256:
        numbers = tensor.array().astype(float).ravel().tolist()
        require(all(number.is_integer() for number in numbers), Reason.BAD_ARGUMENT, "a factor is not whole")
        return tuple(map(int, numbers))
    if node is None or len(shape_of(value)) > 1 or value.fact.dtype not in (INT64, FLOAT, DOUBLE):
        return required(proposal.run.sweep.facts.elements(value.fact))
    count = len(node.inputs) if node.kind in ("Concat", "Mul") else 1
    parts = [_whole_numbers(proposal, operand(node, i), steps - 1) for i in range(count)]
    if node.kind == "Mul":
        return tuple(a * b for a, b in np.broadcast(*(np.array(part, object) for part in parts)))
    return sum(parts, ())


@rule("shapes", "Resize")
def resize_scales(node: Node, proposal: Proposal) -> Value | None:
    """Resize(x, computed sizes that are whole multiples of x's) -> Resize(x, constant scales)

    Runtimes multiply a size by its scale in float32, which is exact only up to 2^24. The side of an image stays below
    that, but a recording does not, so a Resize of one axis keeps its sizes.
    """
    sizes, get = optional(node, 3), node.operation.attributes.get
    if sizes is None or sizes.fact.constant or get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    shape = shape_of(operand(node))
    before = [shape[axis] for axis in checked_axes(get("axes") or range(len(shape)), len(shape))]
    after = _whole_numbers(proposal, sizes)
    scales = [1 if new == old else exact_quotient(new, old) for new, old in zip(after, before)]
    fits = len(after) == len(before) and all(isinstance(scale, int) and 0 < scale < 2**10 for scale in scales)
    if not fits or len(scales) - scales.count(1) == 1 or get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    return proposal.copy(node, *node.inputs[:2], proposal.constant(ArrayTensor(np.array(scales, np.float32))))


@rule("shapes", "CastLike")
def cast_like(node: Node, proposal: Proposal) -> Value | None:
    """CastLike(x, y) -> Cast(x)"""
    dtype = operand(node, 1).fact.dtype
    given = node.operation.given()
    if dtype != FLOAT8E8M0:  # the attribute means nothing for other types, and onnxruntime's Cast rejects it there
        given.pop("round_mode", None)
    return proposal.emit("Cast", operand(node), **given, to=dtype) if dtype in NUMPY else None
