"""Sizes that must be equal, because a node that always runs would fail otherwise.

The names of axes prove nothing, so each input axis starts as an atom of its own. If `MatMul(a[n, k], b[m, 4])` runs,
`m` is `k`. The equation is solved for one of its atoms, and from then on the algebra gives the solution in that atom's
place. Facts that were worked out before are still true, and the next sweep makes them as simple as the later ones.
"""

from collections import Counter
from functools import reduce
from math import gcd
from operator import and_

from folding import limits
from folding.shapes.calculus import broadcast
from folding.shapes.dims import Atom, Dim, Expr, atoms_behind, low, product, terms_of


def learn_positive(size: Dim) -> None:
    """Record that the model fails unless this size is at least 1. That may settle which side of a broadcast wins."""
    if isinstance(size, Expr) and low(size) < 1:
        size.algebra.learn_positive(size)
        for atom in [atom for atom in size.atoms() if atom.kind == "broadcast" and atom.low > 0]:
            learn_equal(size.algebra.polynomial({(atom.number,): 1}), reduce(broadcast, atom.arguments))


def simplified(dim: Dim) -> Dim:
    """Give the dim with each solved atom replaced by its solution."""
    if not isinstance(dim, Expr) or dim.algebra.solved.keys().isdisjoint([dim.atom] if dim.atom else dim.atoms()):
        return dim
    algebra = dim.algebra
    factors = {a.number: algebra.solved.get(a, algebra.polynomial({(a.number,): 1})) for a in dim.atoms()}
    return sum(product(tuple(factors[number] for number in term)) * scale for term, scale in dim.terms.items())


def learn_equal(a: Dim, b: Dim) -> None:
    """Record that the model fails unless these two sizes are equal."""
    for size, other in ((a, b), (b, a)):
        if low(other) > 0:
            learn_positive(size)
    difference = simplified(a - b)
    if not isinstance(difference, Expr):
        return
    algebra, atoms = difference.algebra, atoms_behind(difference)
    # Any other unknown is made anew by each sweep, so nothing would be left of what was learned about it.
    is_lasting = all(atom.arguments or atom.kind == "axis" for atom in atoms)
    if not is_lasting or not algebra.solved.keys().isdisjoint(atoms) or algebra.proved >= limits.PROVED_SIZES:
        return
    if solution := _solution(_cancelled(difference)):
        algebra.solve(*solution)


def _cancelled(difference: Expr) -> Dim:
    """Divide by the factors that all terms share, as far as these cannot be 0."""
    algebra, divisor = difference.algebra, gcd(*difference.terms.values())
    shared = reduce(and_, (Counter(n for n in term if algebra.atoms[n].low > 0) for term in difference.terms))
    terms = {tuple((Counter(term) - shared).elements()): factor for term, factor in difference.terms.items()}
    return algebra.polynomial({term: factor // divisor for term, factor in terms.items()})


def _solution(difference: Dim) -> tuple[Atom, Dim] | None:
    """Solve for the newest atom, which no other is a function of. Among input axes alone, any will do."""
    if not isinstance(difference, Expr):
        return None
    algebra, atoms = difference.algebra, sorted(difference.atoms(), key=lambda atom: -atom.number)
    for atom in atoms if all(atom.kind == "axis" for atom in atoms) else atoms[:1]:
        sign = difference.terms.get((atom.number,), 0)
        if sign in (1, -1) and atoms.count(atom) == 1:
            rest = algebra.polynomial(difference.terms | {(atom.number,): 0}) * -sign
            if min(terms_of(rest).values()) >= 0:  # a difference would hide that the size cannot be negative
                return atom, rest
    return None
