"""Which part of a logical tensor one rank of a OneFlow mesh has."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from folding.errors import NotChanged, Reason, require
from folding.kernels.checks import SETTINGS
from folding.kernels.frameworks.conventions import Sizes
from folding.kernels.slicing import Cut


class Share(NamedTuple):
    """One rank's share of a split axis."""

    held: range | None  # the positions that the rank's result covers; None if it covers the whole slice
    owned: range  # the positions of x that the rank has


def _split_axis(x_label: str, y_label: str, rank: int) -> int | None:
    """Give the axis of x that one axis of the mesh splits, or None if x is broadcast over it."""
    for label in (x_label, y_label):
        require(re.fullmatch(r"B|P|S\([0-9]{1,9}\)", label), Reason.BAD_ATTRIBUTE, '"{}" is not S(k), B or P', label)
    require(x_label != "P", Reason.PARTIAL_SUM, "x is a partial sum, and a rank's addend cannot be told from the total")
    offered = y_label == x_label or (y_label == "P" and x_label != "B")
    require(offered, Reason.BAD_ATTRIBUTE, "OneFlow has no slice from {} to {}", x_label, y_label)
    axis = None if x_label == "B" else int(x_label[2:-1])
    require(axis is None or axis < rank, Reason.BAD_AXIS, "{} is no axis of rank {}", x_label, rank)
    return axis


def _piece(whole: range, parts: int, part: int, evenly: bool) -> range:
    size, rest = divmod(len(whole), parts)
    detail = "a mesh of several axes must split evenly, not {} into {}"
    require(not (evenly and rest), Reason.SHAPE_MISMATCH, detail, len(whole), parts)
    piece = whole[part * size + min(part, rest) :][: size + (part < rest)]
    require(piece, Reason.SHAPE_MISMATCH, "{} elements over {} ranks leave this one none", len(whole), parts)
    return piece


def shares(
    sizes: Sizes, cuts: Mapping[int, Cut], mesh: Sequence[int], x_sbp: Sequence[str], y_sbp: Sequence[str]
) -> dict[int, Share]:
    """Give the share of each split axis of x, for the rank that the run specialises for."""
    require(len(mesh) == len(x_sbp) == len(y_sbp), Reason.BAD_ATTRIBUTE, "mesh, x_sbp and y_sbp differ in length")
    require(min(mesh, default=1) > 0, Reason.BAD_ATTRIBUTE, "the mesh is {}", list(mesh))
    axes = [_split_axis(x_label, y_label, len(sizes)) for x_label, y_label in zip(x_sbp, y_sbp)]
    rank = SETTINGS.get().rank
    if not mesh:
        return {}
    if rank is None:
        raise NotChanged(Reason.NEEDS_RANK, f"each of the {prod(mesh)} ranks of its mesh has a result of its own")
    require(rank < prod(mesh), Reason.BAD_ARGUMENT, "there is no rank {} in a mesh of {}", rank, prod(mesh))
    found: dict[int, Share] = {}
    for position, (axis, parts, label) in enumerate(zip(axes, mesh, y_sbp)):
        if axis is None:
            continue
        if (size := sizes[axis]) is None:
            raise NotChanged(Reason.DYNAMIC_AXIS, f"axis {axis} is split over the ranks, but its size is not fixed")
        held, before = found.get(axis, Share(None, range(size)))
        owned = _piece(before, parts, rank // prod(mesh[position + 1 :]) % parts, evenly=len(mesh) > 1)
        if label != "P":
            require(
                cuts[axis] == (0, size, 1), Reason.BAD_ARGUMENT, "axis {} stays split, so it cannot be sliced", axis
            )
            nested = parts == 1 or before == (held or range(size))
            require(nested, Reason.BAD_ATTRIBUTE, "axis {} cannot stay split below a partial sum over it", axis)
            held = owned if parts > 1 else held
        found[axis] = Share(held, owned)
    return found
