"""A run of writes into one tensor becomes one Concat. For x of shape [n, 4] and v of shape [n, 3], `x[:, 1:] = v` is:

    i = (a dozen nodes that list each pair [row, column])         a = Slice(x, 0:1, axis 1)
    y = ScatterND(x, i, v)                                 ->     y = Concat(a, v, axis 1)

1. `grid.py` finds that the indices count evenly: the row is 0, 1, ..., and the column is 1, 2, 3.
2. `selection.py` turns that into a window of x: all n rows, and 3 columns from column 1.
3. `pieces.py` describes a tensor as a *layout*: windows of other values, joined along axes. x starts as one piece, and
   writing v into the window leaves two, `x[:, 0:1]` and `v`. No node is made yet.
4. This module follows the readers of y. A further write, a read or a Transpose only changes the layout again.
5. `assembly.py` emits Slice, Concat and Pad for each result that something outside the run still reads.

The rule `scatter_to_concat` in `rules.py` starts this, and the driver applies it if it is faster.
"""

from contextlib import suppress
from typing import NamedTuple

from folding import limits
from folding.analysis.arguments import operand, result, shape_of
from folding.analysis.views import Axes, axes_of, inverted, view_of_view
from folding.analysis.windows import Span, Spans, lengths, spans_of
from folding.dtypes import DOUBLE, FLOAT, INT64_MAX, INTEGERS
from folding.errors import Declined, NotChanged, Reason, require
from folding.graph.ir import Node, Value
from folding.kernels.slicing import Cut
from folding.ops.traits import GATHERS, SCATTERS, VIEWS
from folding.shapes.dims import Shape
from passes.engine.builder import sliced
from passes.engine.proposal import Proposal
from passes.next_tools import quirks
from passes.scatters.assembly import Assembly
from passes.scatters.pieces import Layout, piece_of, read, viewed, written
from passes.scatters.selection import Selection, reduction_of, selection_of, updates_of

_REDUCTIONS = {"add": "Add", "mul": "Mul", "min": "Min", "max": "Max"}


class _View(NamedTuple):
    """A layout with a pending permutation. A Transpose updates the permutation and leaves the pieces alone."""

    layout: Layout
    axes: Axes

    def spans(self, spans: Spans) -> Spans:
        """Translate a window of the view into one of the layout. Refuse one that may be empty or runs backward."""
        keeps_ones = all(axis is not None or span.length == 1 for axis, span in zip(self.axes, spans, strict=True))
        require(keeps_ones and 0 not in lengths(spans), Reason.SHAPE_MISMATCH, "the slice may be empty")
        require(all(span.step > 0 for span in spans), Reason.BAD_ARGUMENT, "the slice runs backward")
        return tuple(Span(0, 1) if axis is None else spans[axis] for axis in self.back())

    def back(self) -> Axes:
        """Give the axes that turn the view back into the layout."""
        return inverted(self.axes, len(self.layout.shape))


class Writes:
    """A run of scatters into one tensor, with the reads and views between them, and the layout of each result."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self.assembly = Assembly(proposal)
        self.views: dict[Value, _View] = {}  # the results of the run's nodes
        self.nodes: set[Node] = set()
        self._given: set[Value] = set()  # what the run reads from outside

    def follow(self, root: Node) -> None:
        """Add a scatter to the run, and then each write, read or view that can be followed from it."""
        reads: list[Node] = []
        writes: list[Node] = []  # taken after the reads, since a read may lead to their updates

        def take(node: Node) -> int:
            """Add a node and queue its readers. Count the pieces that must be joined for readers outside the run."""
            self._take(node)
            readers = self.proposal.visit_readers(result(node), *SCATTERS, *GATHERS, *VIEWS, "Slice")
            for reader in readers:
                (writes if reader.kind in SCATTERS else reads).append(reader)
            return self.views[result(node)].layout.pieces if len(readers) < len(result(node).uses) else 0

        joined = take(root)
        while (reads or writes) and joined <= limits.PIECES_PER_NODE * len(self.nodes):
            node = (reads or writes).pop()
            is_new = node not in self.nodes and node.outputs[0] and result(node) not in self._given
            if is_new and (node.kind in SCATTERS or operand(node) in self.views):
                with suppress(NotChanged):
                    joined += take(node)

    def propose(self) -> None:
        """Replace each result that is read from outside the run."""
        for value, view in self.views.items():
            if value.pinned or value in self._given or not self.nodes.issuperset(value.uses):
                self.proposal.replace(value, self.assembly.value_of(viewed(*view), quirks.takes_pad_before(value)))

    def _view(self, value: Value, shape: Shape) -> _View:
        """Give the view of a value. One from outside the run is a single piece, and is noted as given."""
        if value in self.views:
            return self.views[value]
        self._given.add(value)
        return _View(piece_of(value, shape), tuple(range(len(shape))))

    def _take(self, node: Node) -> None:
        """Work out the view of a node's result and add the node to the run, or raise `NotChanged`."""
        data = operand(node)
        require(not result(node).fact.constant, Reason.GROWTH, "a constant is left to the size rule")
        view = self._view(data, shape_of(data))
        if node.kind in VIEWS:
            view = view._replace(axes=view_of_view(axes_of(node), view.axes))
        elif node.kind == "Slice":
            view = view._replace(layout=read(view.layout, view.spans(spans_of(node))))
        elif node.kind in GATHERS:
            spans, shape, axes = selection_of(node)
            view = _View(read(view.layout, view.spans(spans)), view_of_view(inverted(axes, len(shape)), view.axes))
        else:
            view = self._written(node, view)
        require(view.layout.pieces <= limits.PIECES, Reason.TOO_MUCH_WORK, "another run will continue from here")
        self.views[result(node)] = view
        self.nodes.add(node)

    def _written(self, node: Node, view: _View) -> _View:
        """Give the view of a scatter's result, from the view of its data."""
        updates, selection = self._forward(updates_of(node), selection_of(node))
        require(len(shape_of(updates)) == len(selection.shape), Reason.RANK_MISMATCH, "the updates do not fit")
        spans, given = view.spans(selection.spans), self._view(updates, selection.shape)
        patch = viewed(given.layout, view_of_view(selection.axes, given.axes))
        if (reduction := reduction_of(node)) != "none":
            _check_reduction(reduction, updates.fact.dtype)
            patch = self._combined(_REDUCTIONS[reduction], viewed(read(view.layout, spans), view.axes), patch)
        return view._replace(layout=written(view.layout, spans, viewed(patch, view.back())))

    def _combined(self, op_type: str, old: Layout, patch: Layout) -> Layout:
        """Emit a scatter's reduction of the old window and the patch, and give the result as one piece."""
        order = self.assembly.order_of(patch)
        old, patch = viewed(old, order), viewed(patch, order)
        value = self.proposal.emit(op_type, self.assembly.value_of(old), self.assembly.value_of(patch))
        return viewed(piece_of(value, patch.shape), inverted(order, len(order)))

    def _forward(self, updates: Value, selection: Selection) -> tuple[Value, Selection]:
        """Make a selection run forward, and reverse the updates on each axis where it ran backward."""
        spans, cuts = list(selection.spans), {}
        for place, ((start, length, step), axis) in enumerate(zip(selection.spans, selection.axes)):
            if step < 0 and axis is not None:
                spans[place], cuts[axis] = Span(start + step * (length - 1), length, -step), Cut(-1, -INT64_MAX, -1)
        if cuts:
            self._given.add(updates)
        return sliced(self.proposal, updates, cuts), selection._replace(spans=tuple(spans))


def _check_reduction(reduction: str, dtype: int) -> None:
    """Refuse a scatter's reduction unless an elementwise op computes the same bits for this dtype.

    A scatter's minimum may pass over a NaN that Min keeps, and runtimes round a half-precision Add later.
    """
    is_sure = dtype in INTEGERS or (dtype in (FLOAT, DOUBLE) and reduction in ("add", "mul"))
    if reduction not in _REDUCTIONS or not is_sure:
        raise Declined(Reason.RUNTIMES_DISAGREE, f"no op computes its {reduction} on this dtype just as it does")
