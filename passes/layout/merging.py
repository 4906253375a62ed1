"""Rebuild nodes on values of fewer axes, by merging the neighbouring axes that a node treats alike."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from folding.analysis.arguments import axis_of, operand, perm_of, result, shape_of
from folding.analysis.axis_maps import axis_map
from folding.analysis.permutations import Factor, Factors, by_axis, merged, permuted, sizes_of_factors, unmoved
from folding.analysis.views import constant_target, extra_ones
from folding.analysis.windows import cuts_of
from folding.analysis.work import elements_of
from folding.errors import NotChanged, Reason, require, required
from folding.graph.ir import Node, Value
from folding.ops.traits import ELEMENTWISE, REDUCTIONS, RESHAPES, UNARY
from folding.shapes.dims import Shape, product
from passes.engine.builder import in_shape, stretched
from passes.engine.proposal import Proposal
from passes.engine.sizes import Places, size_vector
from passes.layout.axes import ON_ANY_AXES, data_of, may_move_axes, on_axes
from passes.layout.permuting import in_order_within

Runs = list[list[int]]  # for each new axis, the old ones that it merges
Roles = Sequence[Hashable]  # for each axis, what the node does along it. None is an axis of size 1 that plays no part.

_MERGING = ON_ANY_AXES | {"MatMul", "LayerNormalization", "RMSNormalization"}
_TOO_MANY = "it treats too many of its axes differently"


class Form(NamedTuple):
    """The elements of an old value, held in a new one of any shape. They may still have to be put in `order`."""

    data: Value
    order: Factors | None = None


class Merger:
    def __init__(self, proposal: Proposal, most: int) -> None:
        self.proposal = proposal
        self.most = most
        self.forms: dict[Value, Form] = {}
        self.places = Places(*proposal.graph.root.inputs)

    def shaped(self, value: Value, shape: Shape) -> Value:
        """Give the elements of an old value in this shape."""
        return self._reshaped(self._elements(value), shape)

    def rebuild(self, node: Node) -> None:
        """Find a form for each result of a node, or raise why that cannot be done."""
        if not may_move_axes(node):
            raise node.frozen or NotChanged(Reason.NO_LOWERING, "onnxfold does not model all of it")
        for value, form in zip(node.outputs, self._forms(node)):
            if value:
                self.forms[value] = form
                self.places.note(form.data)

    def _forms(self, node: Node) -> list[Form]:
        proposal, kind, locate = self.proposal, node.kind, self.places.get
        if kind in ("Shape", "Size"):
            sizes = required(proposal.run.sweep.facts.elements(result(node).fact))
            return [Form(size_vector(proposal, sizes, locate))]
        if kind == "ConstantOfShape":
            return [Form(proposal.copy(node, size_vector(proposal, (product(shape_of(result(node))),), locate)))]
        if kind == "GatherND":
            return [Form(self._gathered(node))]
        is_known = kind in _MERGING or kind in RESHAPES or kind in ("Transpose", "Expand", "Tile")
        require(
            is_known, Reason.NO_LOWERING, "onnxfold knows no way to do this {} with fewer axes", node.operation.op_type
        )
        data, shape = operand(node), shape_of(operand(node))
        form = self.forms.get(data, Form(data))
        if kind in RESHAPES:
            return [form]
        if kind == "Transpose":
            try:
                return [Form(form.data, permuted(form.order or unmoved(shape), shape, perm_of(node)))]
            except NotChanged:  # its axes cut across those of an earlier one
                factors = [Factor((axis,), shape[axis]) for axis in perm_of(node)]
                return [Form(self._elements(data), merged(factors))]
        if kind == "Expand":
            return [Form(self._expanded(self._elements(data), shape, shape_of(result(node))))]
        if kind == "Tile":
            counts = required(proposal.run.sweep.facts.elements(operand(node, 1).fact))
            before, after = (
                tuple(size for pair in zip(own, shape) for size in pair) for own in ([1] * len(shape), counts)
            )
            return [Form(self._expanded(self._elements(data), before, after))]
        if kind not in UNARY and (refusal := proposal.run.needs_shape(node)):
            raise refusal
        if kind in ELEMENTWISE or kind == "MatMul":
            return list(map(Form, self._broadcasting(node)))
        return self._picked_first(node, form) or list(map(Form, self._along_axes(node)))

    def _elements(self, value: Value) -> Value:
        data, order = self.forms.get(value, Form(value))
        if order:
            data = in_order_within(self.proposal, data, order, self.most, self.places.get)
            self.forms[value] = Form(data)
        return data

    def _reshaped(self, data: Value, shape: Shape) -> Value:
        """Reshape new data, and what it is a Reshape of instead, so that no two follow each other."""
        while (maker := data.producer) in self.proposal.nodes and maker.kind in RESHAPES:
            data = operand(maker)
        source = data.fact.shape
        added = extra_ones(shape, source) if source is not None else None
        if added and len(shape) > self.most + 1 and constant_target(source, shape) is None:
            # With one Unsqueeze for each axis, a value between them would have too many.
            return self.proposal.emit_with_lists("Unsqueeze", data, axes=added)
        return in_shape(self.proposal, data, shape, self.places.get)

    def _runs(self, shape: Shape, roles: Roles, like: Shape = ()) -> Runs:
        """Merge neighbours of one role: those that the shape `like` has merged, then from the last until it fits."""
        runs: Runs = [[]]  # at first each axis with a role ends a run, and those without one join a neighbour
        for axis, role in enumerate(roles):
            runs[-1].append(axis)
            if role is not None and any(other is not None for other in roles[axis + 1 :]):
                runs.append([])
        own = [next((roles[axis] for axis in run if roles[axis] is not None), None) for run in runs]
        borders = [i for i in reversed(range(1, len(runs))) if own[i - 1] == own[i]]  # run i could join run i - 1
        strides = set(accumulate(reversed(like), mul))  # `like` has a border where its later axes hold so many elements
        gone = [i for i in borders if like and product(shape[runs[i][0] :]) not in strides]
        excess = max(len(runs) - len(gone) - self.most, 0)
        gone += [i for i in borders if i not in gone][:excess]
        for i in sorted(gone, reverse=True):
            runs[i - 1] += runs.pop(i)
        return runs

    def _expanded(self, data: Value, before: Shape, after: Shape) -> Value:
        """Expand the data, seen in the shape `before`: at once if that takes few enough axes, or else one by one."""
        before = _padded(before, after)
        runs = self._runs(after, _broadcast_roles([before], after))
        if len(runs) <= self.most:
            data = self._reshaped(data, _merged_shape(before, runs))
            return stretched(self.proposal, data, _merged_shape(after, runs), self.places.get)
        last = max(axis for axis, size in enumerate(after) if size != before[axis])
        middle = (*before[:last], *after[last:])
        require(middle != after, Reason.NO_LOWERING, _TOO_MANY)
        return self._expanded(self._expanded(data, before, middle), middle, after)

    def _gathered(self, node: Node) -> Value:
        """Rebuild a GatherND on one plain list of coordinates."""
        source, shape, indices = operand(node), shape_of(operand(node)), shape_of(operand(node, 1))
        batch = node.operation.attributes.get("batch_dims", 0)
        require(len(shape) <= self.most and batch + 2 <= self.most, Reason.NO_LOWERING, _TOO_MANY)
        listed = (*indices[:batch], product(indices[batch:-1]), *indices[-1:])
        return self.proposal.copy(node, self.shaped(source, shape), self.shaped(operand(node, 1), listed))

    def _broadcasting(self, node: Node) -> list[Value]:
        """Rebuild an op whose inputs broadcast. If their axes alternate too often, the smallest are expanded first."""
        inputs, shape = data_of(node), shape_of(result(node))
        data, shapes = list(map(self._elements, inputs)), [_padded(shape_of(value), shape) for value in inputs]
        matrix = ["rows", "columns"] if node.kind == "MatMul" else []
        require(all(len(shape_of(value)) >= len(matrix) for value in inputs), Reason.NO_LOWERING, "it takes a vector")
        by_size = sorted(range(len(inputs)), key=lambda i: -elements_of(inputs[i].fact))
        like = shape_of(data[by_size[0]])
        while True:
            roles = [*_broadcast_roles(shapes, shape)[: len(shape) - len(matrix)], *matrix]
            if len(runs := self._runs(shape, roles, like)) <= self.most:
                break
            stretching = [i for i in by_size if shapes[i] != shape and set(shapes[i]) != {1}]
            require(stretching and not matrix, Reason.NO_LOWERING, _TOO_MANY)
            i = stretching[-1]
            data[i], shapes[i] = self._expanded(data[i], shapes[i], shape), shape
        for i, value in enumerate(inputs):
            own = _merged_shape(shapes[i], runs)
            while len(own) > len(shape_of(value)) and own[0] == 1:  # a scalar stays one, and a weight a matrix
                own = own[1:]
            data[i] = self._reshaped(data[i], own)
        return self.proposal.copy_all(node, [*data, *node.inputs[len(data) :]])

    def _along_axes(self, node: Node) -> list[Value]:
        """Rebuild an op that works along some axes of its data, and leaves the others alone."""
        inputs, shape = data_of(node), shape_of(operand(node))
        free = {own.get(0) for own in axis_map(node).values() if max(own, default=0) < len(inputs)}
        require(not node.operation.attributes.get("block_size"), Reason.NO_LOWERING, "its scales come in blocks")
        mixes_alike = node.kind in REDUCTIONS or (node.kind.endswith("Softmax") and node.operation.version < 13)
        roles = [
            (None if size == 1 else "free") if axis in free else "mixed" if mixes_alike else axis
            for axis, size in enumerate(shape)
        ]
        runs = self._runs(shape, roles, shape_of(self._elements(inputs[0])))
        require(len(runs) <= self.most, Reason.NO_LOWERING, _TOO_MANY)
        data = [self.shaped(value, _merged_shape(shape_of(value), runs)) for value in inputs]
        return self._on_axes(node, data, [place for place, run in enumerate(runs) for _ in run])

    def _on_axes(self, node: Node, data: list[Value], places: list[int]) -> list[Value]:
        if node.kind == "Gather":
            indices = shape_of(operand(node, 1))
            fits = len(shape_of(data[0])) + len(indices) - 1 <= self.most
            data.append(self.shaped(operand(node, 1), indices if fits else (product(indices),)))
        return on_axes(self.proposal, node, data, places)

    def _picked_first(self, node: Node, form: Form) -> list[Form] | None:
        """Pick from data that is not in order yet, if ordering takes several steps. The parts may take only one."""
        if node.kind not in ("Gather", "Split", "Slice") or not form.order or len(form.order) <= self.most:
            return None
        cut, shape = list(cuts_of(node)) if node.kind == "Slice" else [axis_of(node)], shape_of(operand(node))
        try:
            axes = by_axis(form.order, shape)
        except NotChanged:
            return None
        if len(cut) != 1 or len(axes[cut[0]]) != 1 or self.most < 3:
            return None
        [picked], factors = axes[cut[0]], [factor for axis in axes for factor in axis]
        outer = product(sizes_of_factors(factor for factor in factors if factor.place < picked.place))
        inner = product(sizes_of_factors(factor for factor in factors if factor.place > picked.place))
        parts = self._on_axes(node, [self._reshaped(form.data, (outer, picked.size, inner))], [1] * len(shape))
        sizes = (product(shape_of(part)[1:-1]) for part in parts)
        orders = ([picked._replace(size=size) if factor is picked else factor for factor in factors] for size in sizes)
        return [Form(part, merged(order)) for part, order in zip(parts, orders)]


def _padded(shape: Shape, like: Shape) -> Shape:
    return (1,) * (len(like) - len(shape)) + shape


def _merged_shape(shape: Shape, runs: Runs) -> Shape:
    return tuple(product(tuple(shape[axis] for axis in run)) for run in runs)


def _broadcast_roles(shapes: Sequence[Shape], result: Shape) -> list[Hashable]:
    """Tell for each axis which inputs have it whole, and which are stretched. One in doubt is unlike any other."""
    return [
        None
        if size == 1
        else tuple("whole" if own[axis] == size else "one" if own[axis] == 1 else axis for own in shapes)
        for axis, size in enumerate(result)
    ]
