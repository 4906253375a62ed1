"""GridSample as one Gather for each corner around the sampled positions."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add, mul

from folding.dtypes import INT64
from folding.errors import Reason, require
from folding.kernels.slicing import Cut
from passes.engine.builder import known_shape, sliced, transposed
from passes.lowering.terms import Term, formula

_FAR = 1e25  # a position outside any image, that can still be multiplied by its size
_CUBIC = -0.75  # the coefficient of the cubic filter


@formula("GridSample", exact=False, wide=True)
def grid_sample_as_gathers(x: Term, grid: Term, *, mode: str, padding_mode: str, align_corners: int) -> Term:
    """GridSample(x, grid) -> the sum of Gather(x, a corner) * its weight, over the corners around each position"""
    x.require_floats()
    proposal, count, mode = x.proposal, len(known_shape(x.value)) - 2, mode.removeprefix("bi")
    require(mode in ("nearest", "linear") or count == 2, Reason.NO_LOWERING, "it is cubic along other than two axes")
    grid, sizes = grid.to(x.dtype), [x.size(axis) for axis in range(2, 2 + count)]
    grid = grid.like(-_FAR).where(grid > -_FAR, grid.clamped(-_FAR, _FAR))  # a NaN is far outside too
    axes = []
    for axis, size in enumerate(sizes):  # the grid lists the last axis first
        given = grid.like(sliced(proposal, grid.value, {count + 1: Cut(count - 1 - axis, count - axis)}))
        axes.append(list(_taps(given, size.to(x.dtype), mode, padding_mode, align_corners)))
    # With the channels last, a position is one row of a table that holds all images.
    rows = x.like(transposed(proposal, x.value, [0, *range(2, 2 + count), 1])).apply("Flatten", axis=count + 1)
    images = x.size(0).counted().reshaped([-1] + [1] * (count + 1))
    terms = []
    for corner in product(*axes):
        row = images
        for (index, _, _), size in zip(corner, sizes):
            row = row * size + index
        picked = rows.apply("Gather", row.like(proposal.emit_with_lists("Squeeze", row.value, axes=[count + 1])))
        if padding_mode == "zeros":
            picked = x.like(0).where(reduce(Term.__and__, (inside for _, _, inside in corner)), picked)
        terms.append(reduce(mul, (weight for _, weight, _ in corner)) * picked if mode != "nearest" else picked)
    total: Term = reduce(add, terms)
    return x.like(transposed(proposal, total.value, [0, count + 1, *range(1, count + 1)]))


def _taps(given: Term, size: Term, mode: str, padding: str, is_aligned: int) -> Iterator[tuple[Term, Term, Term]]:
    """Yield each element of one axis that a position reads: its index, its weight, and whether it is in the image."""
    place = (given + 1) / 2 * (size - 1) if is_aligned else ((given + 1) * size - 1) / 2
    first = place.apply("Round" if mode == "nearest" else "Floor")
    part = place - first
    weights = {0: 1 - part, 1: part} if mode == "linear" else {0: part}
    if mode == "cubic":
        weights = {-1: _far(part + 1), 0: _near(part), 1: _near(1 - part), 2: _far(2 - part)}
    for offset, weight in weights.items():
        index = _reflected(first + offset, size, is_aligned) if padding == "reflection" else first + offset
        inside = (index > -1) & (index < size)
        safe = index.like(0).where(index > 0, index)
        yield (size - 1).where(safe < size, safe).to(INT64), weight, inside


def _near(distance: Term) -> Term:
    return (distance * (_CUBIC + 2) - (_CUBIC + 3)) * distance * distance + 1


def _far(distance: Term) -> Term:
    return ((distance * _CUBIC - 5 * _CUBIC) * distance + 8 * _CUBIC) * distance - 4 * _CUBIC


def _reflected(index: Term, size: Term, is_aligned: int) -> Term:
    """Mirror a position into the image: at its outer elements if the corners are aligned, or else at its edges."""
    period = ((size - 1) * 2).clamped(1, float("inf")) if is_aligned else size * 2
    rest = index - (index / period).apply("Floor") * period
    return (period - rest - (0 if is_aligned else 1)).where(rest < size, rest)
