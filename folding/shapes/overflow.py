"""Which integer results cannot wrap, though the bounds of their atoms would allow it.

An axis is no longer than `limits.AXIS_SIZE`, and a tensor fits in memory. Nothing else is assumed: a product of
run-time integers, of an axis with itself, or of the axes of different tensors may wrap.
"""

from folding.shapes.dims import Algebra, Atom, Expr, Monomial, Shape, independent_atoms, product, terms_of

_LARGEST_FACTOR = 2**24  # that leaves room for tensors of 2^39 elements


def note_tensor(algebra: Algebra, shape: Shape, certain: bool) -> None:
    """Learn from the shape of a tensor. One in a branch may exist only where its sizes were found to be small."""
    if certain or not any(atom.kind == "element" for size in shape for atom in independent_atoms(size)):
        algebra.axis_sizes.update(size for size in shape if certain or max(map(len, terms_of(size))) < 2)
        algebra.element_counts.update(terms_of(product(shape)))


def counts_elements(dim: Expr) -> bool:
    """Tell whether a dim is a modest sum of products that are each no larger than some tensor."""
    algebra = dim.algebra
    return sum(map(abs, dim.terms.values())) < _LARGEST_FACTOR and all(
        any(_is_within(algebra, term, count) for count in algebra.element_counts) for term in dim.terms
    )


def _is_within(algebra: Algebra, term: Monomial, count: Monomial) -> bool:
    factors = list(count)
    for number in term:
        factor = number if number in factors else _dividend(algebra.atoms[number])
        if factor is None or factor not in factors:
            return False
        factors.remove(factor)
    return True


def _dividend(atom: Atom) -> int | None:
    """Give the number of the atom that bounds a quotient: that of n, for `(n + 1) // 2`."""
    numbers = [number for term in terms_of(atom.arguments[0]) for number in term] if atom.kind == "div" else []
    return numbers[0] if len(numbers) == 1 else None
