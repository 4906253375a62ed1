"""Symbolic integers: polynomials in a normal form over atoms with bounds.

Equal polynomials of one `Algebra` are one object, and a constant one is a plain `int`. So `==` on two dims is true
only if they are provably equal, and its being false proves nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from math import prod

from folding import limits

NOMINAL_SIZE = 64  # what a dynamic axis counts as, wherever work is estimated
AXIS_SIZES = (NOMINAL_SIZE, 1, 2**16)  # all sizes at which it is estimated

Monomial = tuple[int, ...]  # the numbers of its atoms, sorted
Terms = dict[Monomial, int]


class Atom:
    """An integer that is not a polynomial of others: an input axis, a quotient, a minimum, or a mere unknown."""

    __slots__ = ("arguments", "high", "kind", "like", "low", "nominal", "number", "origin")

    def __init__(self, number: int, kind: str, arguments: Shape, low: int, high: int, origin: object) -> None:
        self.number = number
        self.kind = kind
        self.arguments = arguments  # the dims that it is a function of; none if it is independent
        self.low = low
        self.high = high
        self.origin = origin  # the input axis that it is, or the fact of which it is an element
        self.like: tuple[Dim, float] | None = None  # for the report's estimates: a size, and its share that this is
        self.nominal = {at: self.guess(at, at) for at in AXIS_SIZES}

    def guess(self, at: int, unknown: int) -> int:
        """Estimate the atom from what its arguments are at this size of the axes, or else take it for `unknown`."""
        value = _nominal_value(self.kind, [nominal(each, at) for each in self.arguments], unknown)
        return max(self.low, min(value, self.high))


class Expr:
    __slots__ = ("_products", "_sums", "algebra", "atom", "behind", "epoch", "high", "low", "number", "terms")

    def __init__(self, algebra: Algebra, terms: Terms, number: int) -> None:
        self.algebra = algebra
        self.terms = terms
        self.number = number  # the order of creation, to sort by
        (monomial, coefficient), *others = terms.items()
        self.atom = algebra.atoms[monomial[0]] if not others and coefficient == 1 and len(monomial) == 1 else None
        self.epoch = -1  # that of the algebra when the bounds were last worked out
        self.low = self.high = 0
        self.behind: list[Atom] | None = None  # None until `atoms_behind` is asked
        self._sums: dict[Dim, Dim] = {0: self}  # by the other operand; each layer of a model asks the same
        self._products: dict[Dim, Dim] = {1: self}

    def __add__(self, other: Dim) -> Dim:
        if (known := self._sums.get(other)) is None:
            terms = dict(self.terms)
            for monomial, coefficient in terms_of(other).items():
                terms[monomial] = terms.get(monomial, 0) + coefficient
            known = self._sums[other] = self.algebra.polynomial(terms)
        return known

    def __mul__(self, other: Dim) -> Dim:
        if (known := self._products.get(other)) is None:
            terms: Terms = {}
            for left, a in self.terms.items():
                for right, b in terms_of(other).items():
                    monomial = tuple(sorted(left + right))
                    terms[monomial] = terms.get(monomial, 0) + a * b
            known = self._products[other] = self.algebra.polynomial(terms)
        return known

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def refreshed(self) -> Expr:
        """Work out the bounds from what the algebra knows now."""
        algebra = self.algebra
        low = high = 0
        for monomial, coefficient in self.terms.items():
            a = b = coefficient
            for number in monomial:
                atom = algebra.atoms[number]
                corners = (a * atom.low, a * atom.high, b * atom.low, b * atom.high)
                a, b = min(corners), max(corners)
            low, high = low + a, high + b
        self.low, self.high, self.epoch = max(low, algebra.floors.get(self, low)), high, algebra.epoch
        return self

    def atoms(self) -> Iterator[Atom]:
        return (self.algebra.atoms[number] for monomial in self.terms for number in monomial)


Dim = int | Expr
Shape = tuple[Dim, ...]


class Algebra:
    """The atoms and polynomials of one run, and what has been proved about them."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.floors: dict[Expr, int] = {}  # lower bounds that were proved or learned, beyond those of the terms
        self.epoch = 0  # advances when a bound is learned
        self.solved: dict[Atom, Dim] = {}  # atoms that were proved equal to something simpler
        self.proved = 0  # how often an atom was solved, or an input axis turned out to be at least 1
        self.axis_sizes: set[Dim] = set()  # read from a tensor's shape, so within the limit on an axis
        self.element_counts: set[Monomial] = set()  # the terms of the products of such shapes
        self.proofs: dict[tuple[Expr, int, int], bool] = {}
        self.broadcasts: dict[tuple[Dim, Dim, int], Dim] = {}  # by the two sizes and the epoch
        self._polynomials: dict[Hashable, Dim] = {}
        self._keyed: dict[Hashable, Expr] = {}
        self._numbers = count()

    def polynomial(self, terms: Terms) -> Dim:
        key = tuple(sorted(item for item in terms.items() if item[1]))
        if len(key) <= 1 and not (key and key[0][0]):
            return key[0][1] if key else 0
        found = self._polynomials.get(key)
        if found is None:
            found = Expr(self, dict(key), next(self._numbers))
            too_large = sum(len(monomial) + 1 for monomial, _ in key) > limits.EXPRESSION_SIZE
            if too_large or any(abs(coefficient) > 2**128 for _, coefficient in key):
                # The bounds are kept short, or a chain of squares would double their length each time.
                bounds = (max(-(2**256), min(bound, 2**256)) for bound in (low(found), high(found)))
                found = self.atom("large", (found,), *bounds)
            self._polynomials[key] = found
        return found

    def atom(self, kind: str, arguments: Shape, low: int, high: int, key: Hashable = (), origin: object = None) -> Dim:
        """Give the one atom of this kind, arguments and key, or what it was proved equal to."""
        found = self._keyed.get((kind, arguments, key))
        if found is None:
            self.atoms.append(Atom(len(self.atoms), kind, arguments, low, high, origin))
            found = Expr(self, {(len(self.atoms) - 1,): 1}, next(self._numbers))
            self._keyed[kind, arguments, key] = self._polynomials[tuple(found.terms.items())] = found
        return self.solved.get(found.atom, found) if found.atom else found

    def solve(self, atom: Atom, solution: Dim) -> None:
        """Give the solution for this atom from now on. Older ones that rest on it go, to be learned without it."""
        self.solved = {
            other: dim
            for other, dim in self.solved.items()
            if not any(atom in atoms_behind(each) for each in (dim, *other.arguments))
        }
        self.solved[atom] = solution
        self.proved += 1
        self.epoch += 1

    def size(self, kind: str, *arguments: Dim, key: Hashable = (), origin: object = None) -> Dim:
        """Give an atom for the length of an axis, of which nothing is known but what it is a function of."""
        return self.atom(kind, arguments, 0, limits.AXIS_SIZE, key, origin)

    @contextmanager
    def assuming(self, size_of: Callable[[Atom], int]) -> Iterator[None]:
        """Let the unknowns have these sizes for a while, where they would count as `NOMINAL_SIZE`."""
        before = [atom.nominal[NOMINAL_SIZE] for atom in self.atoms]
        for atom in self.atoms:
            atom.nominal[NOMINAL_SIZE] = _likely_value(atom, size_of(atom))
        try:
            yield
        finally:
            for atom, size in zip(self.atoms, before):
                atom.nominal[NOMINAL_SIZE] = size

    def fresh(self) -> Dim:
        return self.size("unknown", key=next(self._numbers))

    def raise_floor(self, dim: Expr, floor: int) -> None:
        self.floors[dim] = floor
        if dim.atom:
            dim.atom.low = floor
        self.epoch += 1

    def learn_positive(self, size: Dim) -> None:
        """Record that the model fails unless this size is at least 1."""
        pending = [size]
        while pending:
            if isinstance(dim := pending.pop(), Expr) and low(dim) < 1:
                self.raise_floor(dim, 1)
                self.proved += bool(dim.atom and dim.atom.kind == "axis")
                if dim.atom and dim.atom.kind in ("broadcast", "min"):
                    pending += dim.atom.arguments
                elif dim.atom and dim.atom.kind == "quotient" and min(map(low, dim.atom.arguments)) >= 0:
                    pending.append(dim.atom.arguments[0])
                elif not dim.atom and len(dim.terms) == 1 and all(atom.low >= 0 for atom in dim.atoms()):
                    pending += (self.polynomial({(atom.number,): 1}) for atom in dim.atoms())


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def low(dim: Dim) -> int:
    if not isinstance(dim, Expr):
        return dim
    return dim.low if dim.epoch == dim.algebra.epoch else dim.refreshed().low


def high(dim: Dim) -> int:
    if not isinstance(dim, Expr):
        return dim
    return dim.high if dim.epoch == dim.algebra.epoch else dim.refreshed().high


def nominal(dim: Dim, at: int = NOMINAL_SIZE) -> int:
    """Give the value of a dim with every dynamic axis at one of `AXIS_SIZES`, or a guess at that."""
    if not isinstance(dim, Expr):
        return dim
    if dim.atom:
        return dim.atom.nominal[at]
    total = 0
    for monomial, term in dim.terms.items():
        for number in monomial:
            term *= dim.algebra.atoms[number].nominal[at]
        total += term
    return total


def evaluated(dim: Dim, size_of: Callable[[Atom], int]) -> int:
    """Give the value of a dim in one run. `size_of` gives that of each atom that is no function of others."""

    def value(atom: Atom) -> int:
        arguments = [evaluated(argument, size_of) for argument in atom.arguments]
        return _nominal_value(atom.kind, arguments, 1) if arguments else size_of(atom)

    if not isinstance(dim, Expr):
        return dim
    return sum(factor * prod(value(dim.algebra.atoms[n]) for n in monomial) for monomial, factor in dim.terms.items())


def _likely_value(atom: Atom, unknown: int) -> int:
    """Estimate an atom more closely than `Atom.guess`, which must be quick and need only compare two proposals."""
    if atom.like:
        return max(round(nominal(atom.like[0]) * atom.like[1]), 1)
    match atom.kind, list(map(nominal, atom.arguments)):
        case "slice", [start, end, step, size] if step and size >= 0:
            return len(range(size)[start:end:step])
        case "where", [condition, a, b]:
            return a if condition else b
        case "equal" | "less", [a, b]:
            return int(a == b if atom.kind == "equal" else a < b)
    return atom.guess(NOMINAL_SIZE, unknown)


def resembling(size: Dim, other: Dim, share: float = 1) -> Dim:
    """Note that a size which is not known is about this share of another. Only estimates rely on that."""
    if isinstance(size, Expr) and size.atom and size.atom.kind in ("unknown", "windows", "scaled"):
        size.atom.like = (other, share)
    return size


def _nominal_value(kind: str, arguments: list[int], at: int) -> int:
    match kind, arguments:
        case "min", _:
            return min(arguments)
        case "max" | "broadcast", _:
            return max(arguments)
        case "div" | "quotient" | "truncated" | "rest", [numerator, divisor, *_] if divisor:
            return numerator // divisor
        case "or" | "wrapped" | "large" | "windows" | "scaled" | "rounded" | "pad" | "joined", [first, *_]:
            return first
    return at


def product(dims: Shape) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def is_static(shape: Shape | None) -> bool:
    return shape is not None and Expr not in map(type, shape)


def atoms_behind(dim: Dim) -> list[Atom]:
    """List the atoms of a dim, and those that they are a function of, and so on."""
    if not isinstance(dim, Expr):
        return []
    if dim.behind is None:
        seen: dict[Atom, None] = {}
        pending: list[Dim] = [dim]
        while pending:
            if isinstance(current := pending.pop(), Expr):
                for atom in current.atoms():
                    if atom not in seen:
                        seen[atom] = None
                        pending += atom.arguments
        dim.behind = list(seen)
    return dim.behind


def independent_atoms(dim: Dim) -> list[Atom]:
    """List the atoms that a dim is a function of in the end."""
    return [atom for atom in atoms_behind(dim) if not atom.arguments]
