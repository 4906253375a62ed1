"""The parts that the lowerings of all attention ops share."""

from folding.errors import Reason, require
from passes.lowering.terms import Term

HEADS_FIRST = (0, 2, 1, 3)  # its own inverse


def in_heads(x: Term, heads: int) -> Term:
    """Turn [batch, length, heads * size] into [batch, length, heads, size]."""
    require(heads > 0 and x.fixed(2), Reason.BAD_ATTRIBUTE, "an input of rank 3 needs the number of heads")
    return x.reshaped([0, 0, heads, x.fixed(2) // heads])


def joined_heads(x: Term) -> Term:
    return x.reshaped([0, 0, x.fixed(2) * x.fixed(3)])


def rotated(x: Term, cos: Term, sin: Term, width: int, interleaved: int) -> Term:
    """Rotate pairs among the first `width` elements of each head. The tables must broadcast to half as many."""
    half = width // 2
    require(width == 2 * half > 0, Reason.SHAPE_MISMATCH, "it rotates an odd number of elements")
    first, second = (
        (x.cut(3, 0, width, 2), x.cut(3, 1, width, 2)) if interleaved else (x.cut(3, 0, half), x.cut(3, half, width))
    )
    first, second = first * cos - second * sin, first * sin + second * cos
    parts = [first, second]
    if interleaved:
        parts = [first.unsqueezed(4).joined(second.unsqueezed(4), axis=4).reshaped([0, 0, 0, width])]
    if width != x.shape[3]:
        parts.append(x.cut(3, width))
    return parts[0].joined(*parts[1:], axis=3)
