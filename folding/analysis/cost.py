"""The cost model: how long a node takes on each run. Every proposal and every planner is judged by it.

Time is counted in *ticks*. In one tick a core does one float32 multiply-add of a large product, or reads or writes one
byte; that is about 1/40 ns. The constants are the same on every machine, so that results are too. They were fitted to
onnxruntime on a CPU, and `benchmarks/harm.py` compares them with measured times.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from folding.analysis.arguments import axis_of, operand, optional, perm_of, result
from folding.analysis.work import arithmetic_of, does_no_work, elements_of, runs_of, sizes_of
from folding.dtypes import NUMPY
from folding.errors import NotChanged
from folding.graph.ir import Node, Value
from folding.kernels.linear import einsum_labels
from folding.ops.traits import BROADCASTING, COPIES, GATHERS, INDEXED, PRODUCTS, SCATTERS, figures_of
from folding.shapes.dims import NOMINAL_SIZE

NODE = 20_000  # to start a kernel with two inputs and one result
CALL = 12 * NODE  # for a run of a model from Python, beside its nodes
_PIECE = 4_000  # for each further input or result: a piece of a Concat or Split, or a list of a Slice
_SLICE_LISTS = 2  # the pieces of any Slice: it makes up the lists that it is not given
_ELEMENT = 4  # for an operation on one element, beside moving its bytes

# For each *run*: a stretch of adjacent elements that a kernel handles in one go, after it has worked out the address.
_RUN = {
    "Concat": 100,
    "Split": 100,
    "Slice": 200,
    "Transpose": 200,
    "Gather": 320,
    "GatherND": 320,
    "ScatterND": 320,
    "Pad": 600,
    "Expand": 1000,
}
_BROADCAST_RUN = 500
PACKED = 8  # for each element that a product first copies into the order of its kernel
_RESIZED = {"nearest": 48, "linear": 100, "cubic": 2000}  # for each element of the result
_EINSUM = 3 * NODE
_EINSUM_ELEMENT = 20  # at least, for each element that an Einsum of five or more labels transposes
_WHERE = 24  # for each element: a Where makes two tensors, one for each side, and merges them
_INDEX = {True: 160, False: 64}  # for each index of a ScatterElements, or else of a GatherElements
_INDEX_ROW = 320  # and for each row of them
_TILED = 8  # for each element of a Transpose that moves one axis to or from the end, which is done in tiles
_TRANSPOSED_ROW = 700  # for each row of a Transpose that keeps its last axes; it calls a function to copy one
_SPREAD = 280  # for each row of a block of a DepthToSpace
_SHARED_IMAGE = 4096  # elements of an image, from which the Transposes of a batch use all cores
_COLLECTED = 16  # for each element of a SpaceToDepth

# A fast convolution keeps blocks of channels together, one block to a vector, and pads the last block with zeros.
LANES = 8
WIDE_LANES = 16  # with AVX-512
ALIGNMENT = 4  # It is taken only if the input channels are a multiple of this, or fewer than a vector holds.
_DEPTHWISE = 2  # for each multiply-add of a fast depthwise convolution, which uses each loaded number once
_UNFOLDED = 10  # for each number that any other convolution first copies into a matrix; a stride multiplies that
_REORDERED = 20  # for each input of such a convolution: its fast neighbours leave their blocks, and go back to them


class Cost(NamedTuple):
    """The ticks of a node, in two parts: what any kernel would take, and what is particular to this one."""

    common: int  # to start, and to move its bytes
    kernel: str = ""
    own: int = 0

    @property
    def total(self) -> int:
        return self.common + self.own


_NOTHING, _START = Cost(0), Cost(NODE)


def bytes_of(value: Value | None, at: int = NOMINAL_SIZE) -> int:
    dtype = value.fact.dtype if value else 0
    return elements_of(value.fact, at) * (NUMPY[dtype].itemsize if dtype in NUMPY else 4) if value else 0


def cost_of(node: Node, at: int = NOMINAL_SIZE, lanes: int = LANES) -> Cost:
    """Estimate a node with every dynamic axis at one size. A runtime computes a constant once, when it loads."""
    if does_no_work(node):
        return _START if [value for value in node.outputs if value and not value.fact.constant] else _NOTHING
    pieces = _SLICE_LISTS if node.kind == "Slice" else max(len(node.inputs) + len(node.outputs) - 3, 0)
    start, moved = NODE + _PIECE * pieces, _moved_bytes(node, at)
    try:
        kernel, own = _own_ticks(node, at, lanes)
    except (NotChanged, LookupError):  # a rank is not known, or does not fit the op
        kernel, own = node.kind, _ELEMENT * arithmetic_of(node, at)
    if kernel == "Slice":  # it copies on one core, where a Gather or a Concat uses all
        return Cost(start, kernel, moved + own)
    return Cost(start + moved, kernel, own)


def ticks_of(node: Node) -> int:
    """Estimate a node together with all steps of its subgraphs."""
    inner = (each for graph in node.subgraphs.values() for each in graph.walk())
    return sum(cost_of(each).total * runs_of(each.graph) for each in (node, *inner))


def cut_ticks(size: float, runs: float) -> float:
    """Estimate a Slice that copies this many bytes in this many runs."""
    return NODE + _SLICE_LISTS * _PIECE + 2 * size + _RUN["Slice"] * runs


def layer_ticks(weights: Sequence[int], groups: int, stride: int = 1, lanes: int = LANES) -> tuple[str, int]:
    """Name the kernel of a Conv with weights of this shape, or of a matrix, and give its ticks at one position."""
    outputs, width, *window = weights
    inputs, taps = width * groups, prod(window)
    if not window:
        return "MatMul", _padded(outputs) * width
    if len(window) == 2 and groups == inputs == outputs > 1 and groups % ALIGNMENT == 0:
        return "depthwise Conv", _DEPTHWISE * _padded(outputs, lanes) * taps
    if len(window) == 2 and groups == 1 and (width < lanes or width % ALIGNMENT == 0):
        return "fast Conv", _padded(outputs, lanes) * (width if width < lanes else _padded(width, lanes)) * taps
    if len(window) == 2 and width % lanes == 0 and outputs % (groups * lanes) == 0:
        return "fast Conv", outputs * width * taps
    unfolded = _UNFOLDED * inputs * taps * stride if taps * stride > 1 else 0
    rows = outputs if outputs == groups > 1 else _padded(outputs // groups) * groups
    return "Conv", rows * width * taps + unfolded + (_REORDERED * inputs if len(window) == 2 else 0)


def _padded(channels: int, lanes: int = LANES) -> int:
    return -(-channels // lanes) * lanes


def _moved_bytes(node: Node, at: int) -> int:
    """Count the bytes that a node reads and writes."""
    written = sum(bytes_of(value, at) for value in node.outputs)
    if node.kind in COPIES or node.kind in GATHERS:
        return 2 * written
    if node.kind in SCATTERS & INDEXED:
        data, made = optional(node, 0), node.outputs[0]
        in_place = node.kind != "ScatterND" and data and data.producer and made and not made.is_output
        return 2 * bytes_of(optional(node, 2), at) + (0 if in_place else 2 * written)
    return written + sum(bytes_of(value, at) for value in node.inputs if value and not value.fact.symbols)


def _own_ticks(node: Node, at: int, lanes: int) -> tuple[str, int]:
    """Name the kernel of a node, and give the ticks that it takes beside starting and moving bytes."""
    kind, after = node.kind, sizes_of(next(filter(None, node.outputs)).fact, at)  # a recurrent op may omit its first
    if kind == "Conv":
        attributes = node.operation.attributes
        weights, strides = sizes_of(operand(node, 1).fact, at), attributes.get("strides") or ()
        kernel, ticks = layer_ticks(weights, max(attributes["group"], 1), prod(strides), lanes)
        return kernel, ticks * after[0] * prod(after[2:])
    if kind in PRODUCTS:
        columns = max(after[-1], 1) if after else 1
        return "MatMul", arithmetic_of(node, at) // columns * _padded(columns) + PACKED * _packed(node, after, at)
    if kind in ("Resize", "Upsample"):
        return kind, _RESIZED[node.operation.attributes["mode"]] * prod(after)
    if kind == "Einsum":  # it plans Reshapes and a MatMul on each run, and copies the result
        planning = _EINSUM + 2 * bytes_of(result(node), at) + _einsum_transposing(node, at)
        return "MatMul", arithmetic_of(node, at) + planning
    if figures_of(kind).weights:
        return kind, arithmetic_of(node, at)
    if kind == "Transpose":
        return kind, _transposing(perm_of(node), after, bytes_of(result(node), at))
    if kind == "DepthToSpace":
        kernel = kind if prod(after[1:]) >= _SHARED_IMAGE else "Transpose"  # it uses one core, so it counts as doubtful
        return kernel, _SPREAD * prod(after) // max(node.operation.attributes["blocksize"], 1)
    if kind == "SpaceToDepth":
        return "Transpose", _COLLECTED * prod(after)
    if kind == "Gather" and elements_of(operand(node, 1).fact, at) == 1:
        return "Slice", _RUN["Slice"] * _runs(node, at)  # a runtime may take it for one
    if kind in _RUN:
        return kind, _RUN[kind] * _runs(node, at)
    if kind in INDEXED:
        indices = sizes_of(operand(node, 1).fact, at)
        return kind, _INDEX[kind in SCATTERS] * prod(indices) + _INDEX_ROW * prod(indices[:-1])
    ticks = _ELEMENT * arithmetic_of(node, at)
    if kind == "Where":
        return kind, _WHERE * prod(after) + 2 * _BROADCAST_RUN * _broadcast_runs(node, after, at)
    if kind in BROADCASTING:
        return "elementwise", ticks + _BROADCAST_RUN * _broadcast_runs(node, after, at)
    if kind == "BatchNormalization":
        return "elementwise", 2 * ticks + _BROADCAST_RUN * prod(after[:2])
    if kind in ("Softmax", "LogSoftmax") and axis_of(node) != len(after) - 1:
        ticks += 2 * (2 * bytes_of(result(node), at) + _TILED * prod(after))  # a Transpose before it, and one after
    return kind, ticks


def _packed(node: Node, after: list[int], at: int) -> int:
    """Count the elements of a MatMul's right operand that are packed: all of it, for each matrix of the result."""
    right = sizes_of(operand(node, 1).fact, at)
    return prod(after[:-2]) * prod(right[-2:]) if node.kind == "MatMul" and len(right) > 2 else 0


def _einsum_transposing(node: Node, at: int) -> int:
    """Estimate the Transposes inside an Einsum of two operands.

    onnxruntime first orders the axes of each operand as their labels appear in the equation. Then it orders them for a
    MatMul, and at last it orders the product as the equation asks.
    """
    values = [value for value in (*node.inputs, *node.outputs) if value]
    shapes = [sizes_of(value.fact, at) for value in values]
    if len(values) != 3:
        return 0
    (a, b), kept = einsum_labels(node.operation.attributes["equation"], list(map(len, shapes[:2])))
    first = list(dict.fromkeys([*a, *b]))
    batch, summed = [x for x in first if x in a and x in b and x in kept], [x for x in first if x not in kept]
    rows, columns = ([x for x in kept if x not in other] for other in (b, a))
    ways = (a, first, batch + rows + summed), (b, first, batch + summed + columns), (batch + rows + columns, kept)
    ticks = 0
    for value, shape, labels, way in zip(values, shapes, (a, b, kept), ways):
        sizes, size = {label: size for label, size in zip(labels, shape) if size != 1}, bytes_of(value, at)
        for old, new in pairwise([label for label in dict.fromkeys(order) if label in sizes] for order in way):
            if old != new:
                ticks += NODE + 2 * size + _transposing([*map(old.index, new)], [sizes[x] for x in new], size)
                ticks += _EINSUM_ELEMENT * prod(shape) if len(first) > 4 else 0
    return ticks


def _transposing(perm: Sequence[int], sizes: list[int], total_bytes: int) -> int:
    last = max((axis for axis, source in enumerate(perm) if axis != source), default=-1)
    others = ([axis for axis in perm if axis != moved] for moved in perm)
    is_one_word = total_bytes // max(prod(sizes[: last + 1]), 1) in (1, 2, 4, 8)  # such a row is moved like an element
    if is_one_word and any(rest == sorted(rest) for rest in others):
        return _TILED * prod(sizes)
    return (_RUN["Transpose"] if prod(sizes[last + 1 :]) == 1 else _TRANSPOSED_ROW) * prod(sizes[: last + 1])


def _runs(node: Node, at: int) -> int:
    """Count the runs of one of the ops of `_RUN`."""
    kind, before, after = node.kind, sizes_of(operand(node).fact, at), sizes_of(result(node).fact, at)
    if kind.endswith("ND"):
        return prod(sizes_of(operand(node, 1).fact, at)[:-1])
    if kind in ("Concat", "Split"):
        return prod(after[: axis_of(node)]) * len(node.inputs if kind == "Concat" else node.outputs)
    if kind == "Gather":
        return prod(before[: axis_of(node)]) * elements_of(operand(node, 1).fact, at)
    before = [1] * (len(after) - len(before)) + before
    last = max((axis for axis, size in enumerate(after) if before[axis] != size), default=0)
    if kind == "Expand":
        return prod(before[:last])
    steps = optional(node, 4) if kind == "Slice" else None
    if steps and set(steps.fact.integers() or ()) != {1}:
        # A plain loop takes single elements. A step along any other axis costs as much as two runs.
        return prod(after) // 2 if last == len(after) - 1 else 2 * prod(after[: last + 1])
    return prod(after[:last])


def _broadcast_runs(node: Node, after: list[int], at: int) -> int:
    """Count the runs of an elementwise op but the first. A run ends where an input starts or stops being stretched."""
    shapes = [[1] * len(after) + sizes_of(value.fact, at) for value in node.inputs if value]
    axes = [axis for axis in range(-len(after), 0) if after[axis] != 1]
    stretched = [[shape[axis] == 1 for shape in shapes] for axis in axes]
    outer = [axis for axis, own in zip(axes, stretched) if own != stretched[-1]]
    return max(prod(after[: outer[-1] + 1]) - 1, 0) if outer else 0
