"""Leave a constant to the runtime if the runtime may round it differently, and that could change an answer.

`Floor(Log(8192) / Log(2))` is 12 or 13, by how the logarithm is rounded. Floor is a *sensitive* op, which can turn a
rounding error into a large one. If all nodes from the constant down to such ops are constant too, they are evaluated
with the constant nudged up and down. It folds if no sensitive op gives another result.
"""

from collections.abc import Callable
from itertools import product
from math import prod

import ml_dtypes
import numpy as np

from folding.analysis.last_bits import LastBits, is_simple
from folding.analysis.sensitivity import PERIODIC, Sensitivity, sensitive_inputs
from folding.dtypes import BOOL, FLOATS, NUMPY, Array
from folding.errors import NotChanged, required
from folding.graph.ir import Graph, Node, Value
from folding.graph.ordering import in_order
from folding.ops.traits import ALGEBRAIC
from folding.storage.tensors import ArrayTensor, StreamedTensor, Tensor, exceeds_block
from passes.run import Run

_KERNEL_ERROR = 32  # roundings by which a runtime's sum or transcendental function may be off
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-6}  # those of the check, by the bytes of a float
_MOST_NODES = 256  # that are tried for one constant


def leave_to_runtime(run: Run) -> None:
    """Decide which constants are left to the runtime, and sweep again if that has changed."""
    sweep = run.sweep
    before = sweep.left_to_runtime
    if not (sweep.approximate or before):
        return
    bits = run.find_last_bits()
    readers = {node: _sensitive_reader(node, bits) for node in (*before, *sweep.approximate) if node.alive}
    sweep.left_to_runtime = {
        node: run.refusal_before(reader)
        for node, reader in readers.items()
        if reader and (node in before or _shows(run, node))
    }
    if sweep.left_to_runtime.keys() != {node for node in before if node.alive}:
        sweep.run()
        run.round.last_bits = None


def _sensitive_reader(node: Node, bits: LastBits) -> Node | None:
    """Find a sensitive op that reads the last bits of the node's results, or of a value inside its bodies."""
    bodies, seen, values = bits.bodies_of(node), set(), list(node.outputs)
    while bodies:
        if (body := bodies.pop()) not in seen:
            seen.add(body)
            values += (value for inner in body for value in inner.outputs)
            bodies += (deeper for inner in body for deeper in bits.bodies_of(inner))
    return next(filter(None, (bits.reader_of_bits(value) for value in values if value)), None)


def _shows(run: Run, source: Node) -> bool:
    """Tell whether other last bits of this node's constant results could change what a sensitive op gives."""
    bits = run.find_last_bits()
    if not any(value.fact.constant for value in source.outputs if value):
        return False
    if bits.bodies_of(source):
        return True
    try:
        if _is_exact(source):
            return False
        cone = _cone(source, bits, run.module.graph)
        return any(_notices(run, source, cone, is_far, sign) for is_far, sign in product((False, True), (1, -1)))
    except NotChanged:
        return True


def _tensor(value: Value) -> Tensor:
    return required(value.fact.tensor)


def _is_exact(node: Node) -> bool:
    tensors = (_tensor(value) for value in (*node.inputs, *node.outputs) if value and value.fact.dtype in FLOATS)
    return node.kind in ALGEBRAIC and all(is_simple(block).all() for tensor in tensors for block in tensor.blocks())


def _cone(source: Node, bits: LastBits, main: Graph) -> list[Node]:
    """List the nodes from the source to its sensitive ops, in order. Refuse unless they are few, and all constant."""
    cone: dict[Node, None] = {}
    pending = [value for value in source.outputs if value]
    while pending:
        value = pending.pop()
        for reader in value.uses if bits.reader_of_bits(value) else ():
            is_carried = any(output and bits.reader_of_bits(output) for output in reader.outputs)
            leaves_scope = reader.is_sink and reader.graph is not main
            if reader not in cone and (
                is_carried or leaves_scope or bits.bodies_of(reader) or sensitive_inputs(reader)
            ):
                is_plain = reader.operation.known and not reader.subgraphs and len(cone) < _MOST_NODES
                required(reader if is_plain and all(v.fact.tensor for v in reader.outputs if v) else None)
                cone[reader] = None
                pending += filter(None, reader.outputs)
    return in_order(list(cone))


def _notices(run: Run, source: Node, cone: list[Node], is_far: bool, sign: int) -> bool:
    """Evaluate the cone on nudged results of the source, and tell whether a sensitive op gives something else."""
    nudged = {v: _nudged(_tensor(v), is_far, sign) for v in source.outputs if v and v.fact.dtype in FLOATS}
    for node in cone:
        operation, *read = run.sweep.key(node)  # a CastLike does not read its second input
        inputs = [nudged.get(value) or _tensor(value) if value else None for value in node.inputs[: len(read)]]
        for value, tensor in zip(node.outputs, run.sweep.evaluator.evaluate(operation, inputs)):
            if value and isinstance(tensor, Tensor):
                nudged[value] = tensor
        found = {sensitivity for _, sensitivity in sensitive_inputs(node)}
        is_continuous = node.kind in PERIODIC or found <= {Sensitivity.ZERO, Sensitivity.EDGE}
        if found and not (is_far and is_continuous):
            before, after = _outcome(node, _tensor), _outcome(node, lambda value: nudged.get(value) or _tensor(value))
            tolerance = _TOLERANCES.get(NUMPY[before[0].dtype].itemsize, 0) if is_continuous else 0
            if not all(_agree(a, b, tolerance) for a, b in zip(before, after)):
                return True
    return False


def _outcome(node: Node, tensor_of: Callable[[Value], Tensor]) -> list[Tensor]:
    """Give the results of a sensitive op. A test for equality could be nudged right past it, so give the side too."""
    results = [tensor_of(value) for value in node.outputs if value]
    if node.kind == "NonZero" or (node.kind in ("Equal", "Cast", "CastLike") and results[0].dtype == BOOL):
        operands = [tensor_of(value).array().astype(np.float64) for value, _ in sensitive_inputs(node)]
        results.append(ArrayTensor(np.asarray(np.sign(operands[0] - sum(operands[1:])))))
    return results


def _nudged(tensor: Tensor, is_far: bool, sign: int) -> Tensor:
    """Move each element up or down by one rounding or, if far, by the worst error of a kernel.

    A large tensor is nudged a part at a time. The direction of its elements is the product of one sign for each axis.
    """
    own, shape, rng = float(ml_dtypes.finfo(NUMPY[tensor.dtype]).eps), tensor.shape, np.random.default_rng(0)
    peak = max(_magnitudes(block).max(initial=0) for block in tensor.blocks()) if is_far else 0
    kernel_error = _KERNEL_ERROR * min(own, float(np.finfo(np.float32).eps)) * peak  # runtimes use at least float32

    def moved(array: Array, *signs: Array) -> Array:
        error = own * _magnitudes(array) + kernel_error
        return np.asarray(array.astype(np.float64) + prod(signs, start=sign) * error).astype(array.dtype)

    if not exceeds_block(shape):
        return ArrayTensor(moved(tensor.array(), rng.choice([1, -1], shape)))
    signs = [ArrayTensor(rng.choice([1, -1], (size,) + (1,) * later)) for later, size in enumerate(reversed(shape))]
    return StreamedTensor(tensor.dtype, shape, moved, [tensor, *signs])


def _magnitudes(array: Array) -> Array:
    numbers = array.astype(np.float64)
    return np.where(np.isfinite(numbers), np.abs(numbers), 0)


def _agree(first: Tensor, second: Tensor, tolerance: float) -> bool:
    if first.shape != second.shape:
        return False
    pairs = zip(first.blocks(), second.blocks(), strict=True)
    if tolerance:
        wide = ((a.astype(np.float64), b.astype(np.float64)) for a, b in pairs)
        return all(np.allclose(a, b, tolerance, tolerance, equal_nan=True) for a, b in wide)
    return all(((a == b) | (a != a)).all() for a, b in pairs)
