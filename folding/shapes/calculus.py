"""The operations on dims that are not polynomial, and the proofs that simplify them."""

from collections.abc import Iterable
from math import gcd

from folding import limits
from folding.errors import Reason, require
from folding.shapes.dims import Algebra, Dim, Expr, Shape, Terms, high, low, terms_of

_PROOF_DEPTH = 4
_MOST_MEMBERS = 6  # of a minimum or maximum; with more it is a mere unknown


def at_most(a: Dim, b: Dim) -> bool:
    """Tell whether a <= b is provable."""
    return high(a) <= low(b) or _non_negative(b - a, _PROOF_DEPTH)


def differ(a: Dim, b: Dim) -> bool:
    """Tell whether a != b is provable."""
    return at_most(a + 1, b) or at_most(b + 1, a)


def _non_negative(dim: Dim, depth: int) -> bool:
    if low(dim) >= 0:
        return True
    if not isinstance(dim, Expr) or high(dim) < 0 or not depth:
        return False
    key = (dim, depth, dim.algebra.epoch)
    if key not in dim.algebra.proofs:
        dim.algebra.proofs[key] = _by_substitution(dim, depth - 1)
    return dim.algebra.proofs[key]


def _by_substitution(dim: Expr, depth: int) -> bool:
    """Replace an atom that has a definition by what bounds it.

    Case splits come first, since the argument that serves as a bound for another atom may differ from case to case.
    """
    algebra = dim.algebra
    linear = ((algebra.atoms[monomial[0]], factor) for monomial, factor in dim.terms.items() if len(monomial) == 1)
    defined = [
        (atom.kind != "div" and (atom.kind == "min") == (factor > 0), atom.number, factor)
        for atom, factor in linear
        if atom.kind in ("min", "max", "div")
    ]
    if not defined:
        return False
    splits, number, factor = max(defined)
    atom, rest = algebra.atoms[number], algebra.polynomial(dim.terms | {(number,): 0})
    if atom.kind == "div":
        numerator, divisor = atom.arguments
        return _non_negative(rest * divisor + (numerator - (divisor - 1) * (factor > 0)) * factor, depth)
    cases = (_non_negative(rest + argument * factor, depth) for argument in atom.arguments)
    return all(cases) if splits else any(cases)


def _members(kind: str, dims: Iterable[Dim]) -> list[Dim]:
    """List the distinct operands of an associative, idempotent operation, in a fixed order."""
    found: dict[Dim, None] = {}
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        found.update(dict.fromkeys(atom.arguments if atom and atom.kind == kind else (dim,)))
    return sorted(found, key=lambda dim: (True, dim.number) if isinstance(dim, Expr) else (False, dim))


def algebra_of(*dims: Dim) -> Algebra:
    return next(dim.algebra for dim in dims if isinstance(dim, Expr))


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    pick = min if kind == "min" else max

    def beats(x: Dim, y: Dim) -> bool:
        return at_most(x, y) if kind == "min" else at_most(y, x)

    if beats(a, b):
        return a
    if beats(b, a):
        return b
    kept: list[Dim] = []
    for member in _members(kind, (a, b)):
        if not any(beats(other, member) for other in kept):
            kept = [other for other in kept if not beats(member, other)] + [member]
    if len(kept) == 1:
        return kept[0]
    kind = kind if len(kept) <= _MOST_MEMBERS else "large"
    return algebra_of(a, b).atom(kind, tuple(kept), pick(map(low, kept)), pick(map(high, kept)), key=pick)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    result = _extreme("max", a, b)
    if isinstance(result, Expr) and low(result) < (floor := max(low(a), low(b))):  # it took a proof, so keep that
        result.algebra.raise_floor(result, floor)
    return result


def floor_div(dim: Dim, divisor: int) -> Dim:
    """Give the floor of a quotient. The divisor must be positive."""
    if not isinstance(dim, Expr):
        return dim // divisor
    algebra = dim.algebra
    whole = algebra.polynomial({m: c // divisor for m, c in dim.terms.items()})
    left = {m: c % divisor for m, c in dim.terms.items()}
    common = gcd(divisor, *(c for m, c in left.items() if m))
    rest, divisor = algebra.polynomial({m: c // common for m, c in left.items()}), divisor // common
    if low(rest) // divisor == high(rest) // divisor:
        return whole + low(rest) // divisor
    offset = terms_of(rest).get((), 0)
    inner = rest - offset
    if isinstance(inner, Expr) and inner.atom and inner.atom.kind == "div":
        numerator, first = inner.atom.arguments
        assert isinstance(first, int)
        return whole + floor_div(numerator + offset * first, first * divisor)
    return whole + algebra.atom("div", (rest, divisor), low(rest) // divisor, high(rest) // divisor)


def ceil_div(dim: Dim, divisor: int) -> Dim:
    return floor_div(dim + (divisor - 1), divisor)


def exact_quotient(dim: Dim, divisor: Dim) -> Dim | None:
    """Give the polynomial q with dim == q * divisor, or None if there is none."""
    if not isinstance(dim, Expr) and not isinstance(divisor, Expr):
        return dim // divisor if divisor and not dim % divisor else None
    if divisor == 0:
        return None
    algebra = algebra_of(dim, divisor)
    lead, scale = max(terms_of(divisor).items(), key=lambda term: (len(term[0]), term[0]))
    quotient: Terms = {}
    rest = dim
    for _ in range(2 * len(terms_of(dim))):
        if rest == 0:
            break
        monomial, coefficient = max(terms_of(rest).items(), key=lambda term: (len(term[0]), term[0]))
        factors = list(monomial)
        for number in lead:
            if number not in factors:
                return None
            factors.remove(number)
        if coefficient % scale:
            return None
        quotient[tuple(factors)] = quotient.get(tuple(factors), 0) + coefficient // scale
        rest = rest - algebra.polynomial({tuple(factors): coefficient // scale}) * divisor
    return algebra.polynomial(quotient) if rest == 0 else None


def broadcast(a: Dim, b: Dim) -> Dim:
    """Give the size that two axes broadcast to, assuming that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    require(Expr in (type(a), type(b)), Reason.SHAPE_MISMATCH, "the sizes {} and {} do not broadcast", a, b)
    algebra = algebra_of(a, b)
    key = (a, b, algebra.epoch)
    if key not in algebra.broadcasts:
        algebra.broadcasts[key] = _symbolic_broadcast(a, b)
    return algebra.broadcasts[key]


def _symbolic_broadcast(a: Dim, b: Dim) -> Dim:
    for part, whole in ((b, a), (a, b)):
        if isinstance(whole, Expr) and whole.atom and whole.atom.kind == "broadcast" and _gives_way(part, whole):
            return whole
    members = [member for member in _members("broadcast", (a, b)) if member != 1]
    for member in members:
        if not isinstance(member, Expr) or low(member) > 1:
            return member
    for atom, solution in algebra_of(a, b).solved.items():  # where it is known which of some sizes wins, it does here
        if atom.kind == "broadcast" and {*atom.arguments} <= {*members}:
            members = _members("broadcast", (solution, *(m for m in members if m not in atom.arguments)))
    sides = [set(_members("broadcast", [side])) for side in (a, b)]  # the members of one were compared before
    for member in members[::-1]:
        rivals = set(members).difference([member], *(side for side in sides if member in side))
        if any(_gives_way(member, other) for other in members if other in rivals):
            members.remove(member)
    if len(members) == 1:
        return members[0]
    kind = "broadcast" if len(members) <= limits.EXPRESSION_SIZE else "large"
    return algebra_of(a, b).atom(kind, tuple(members), min(map(low, members)), max(map(high, members)))


def _gives_way(dim: Dim, whole: Dim) -> bool:
    """Tell whether broadcasting the two can only give `whole`.

    That is so if dim is from 1 to whole, or min(whole, n) for an n above 1.
    """
    if low(dim) > 0 and at_most(dim, whole):
        return True
    atom = dim.atom if isinstance(dim, Expr) else None
    if atom and atom.kind == "rounded":  # a size that went through a float is 1 only where it was 1 before
        return atom.arguments == (whole,)
    if atom is None or atom.kind != "min" or whole not in atom.arguments:
        return False
    return all(argument == whole or low(argument) > 1 for argument in atom.arguments)


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    if len(a) < len(b):
        a, b = b, a
    lead = len(a) - len(b)
    return a[:lead] + tuple(map(broadcast, a[lead:], b))


def unless_zero(size: Dim, fallback: Dim) -> Dim:
    """Give a non-negative size, or the fallback where it is 0, as Reshape does with an entry of its target."""
    if low(size) > 0 or size == fallback:
        return size
    if size == 0:
        return fallback
    if exact_quotient(fallback, size) is not None or isinstance(exact_quotient(size, fallback), int):
        return size
    if isinstance(fallback, Expr) and fallback.atom and fallback.atom.kind == "broadcast":
        if size in fallback.atom.arguments:  # 0 wins every broadcast
            return size
    bounds = (min(max(low(fallback), 0), 1), max(high(size), high(fallback)))
    return algebra_of(size).atom("or", (size, fallback), *bounds)


def simplest(dims: Iterable[Dim]) -> Dim:
    """Choose the size that says most, among sizes that must be equal for a node to run."""
    return min(dims, key=lambda dim: dim.number if isinstance(dim, Expr) else -1)
