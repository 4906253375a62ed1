"""How long onnxruntime takes to move data, as the bytes that it could copy straight through in that time.

Besides the bytes that it writes, a node pays for each run of adjacent elements that it starts. The figures were
measured on one core of a CPU, and are right to within a factor of about two.
"""

from collections.abc import Sequence
from math import prod

from folding.analysis.arguments import axis_of, operand, optional, perm_of, result
from folding.analysis.work import bytes_moved, bytes_of
from folding.graph.ir import Node, Value
from folding.shapes.dims import nominal

_RUN = {"Concat": 32, "Expand": 32, "Slice": 128, "Gather": 128, "Pad": 256, "GatherND": 192, "ScatterND": 192}


def copy_time(node: Node) -> int:
    """With every dynamic axis at the nominal size."""
    if not bytes_moved(node):
        return 0
    kind, written = node.kind, bytes_of(node.outputs)
    if kind in ("Scatter", "ScatterElements", "GatherElements"):
        indices = _sizes(operand(node, 1))
        in_place = kind != "GatherElements" and operand(node).producer and not result(node).is_output
        return (0 if in_place else written) + 160 * prod(indices[:-1]) + 64 * prod(indices)
    if kind == "Transpose":
        return written + _transposing(perm_of(node), _sizes(result(node)))
    return written + (_RUN[kind] * _runs(node) if kind in _RUN else 0)


def _sizes(value: Value) -> list[int]:
    return list(map(nominal, value.fact.shape or ()))


def _transposing(perm: Sequence[int], sizes: list[int]) -> int:
    last = max((axis for axis, source in enumerate(perm) if axis != source), default=-1)
    if last < len(perm) - 1:
        return 128 * prod(sizes[: last + 1])
    others = ([axis for axis in perm if axis != moved] for moved in perm)
    return prod(sizes) * (4 if any(rest == sorted(rest) for rest in others) else 48)  # one axis is moved in tiles


def _runs(node: Node) -> int:
    kind, before, after = node.kind, _sizes(operand(node)), _sizes(result(node))
    if kind.endswith("ND"):
        return prod(_sizes(operand(node, 1))[:-1])
    if kind == "Concat":
        return prod(after[: axis_of(node)]) * len(node.inputs)
    if kind == "Gather":
        return prod(before[: axis_of(node)]) * prod(_sizes(operand(node, 1)))
    last = max((axis for axis in range(-len(after), 0) if before[axis:][:1] != after[axis:][:1]), default=0)
    steps = optional(node, 4)
    is_strided = steps and set(steps.fact.integers() or ()) != {1}
    return prod(after[: last + 1 if is_strided and last < -1 else last])
