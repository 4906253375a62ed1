"""Are the facts true? Run a model with every value exposed, and hold each inferred dim and symbol to the real one."""

from math import prod

import numpy as np
import onnx

import oracle
from folding.analysis.numbering import SweepSettings
from folding.analysis.ranges import range_of
from folding.analysis.sweep import Sweep
from folding.graph.indexing import Indexer
from folding.kernels.checks import KernelSettings
from folding.shapes.dims import Expr, high, low
from folding.storage.reading import adopt_model


def _broadcast(*sizes):
    return next((size for size in sizes if size != 1), 1)


def _truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_DEFINITIONS = {
    "min": min,
    "max": max,
    "broadcast": _broadcast,
    "div": lambda a, b: a // b,
    "truncated": _truncated,
    "modulo": lambda a, b: a % b,
    "or": lambda size, fallback: size or fallback,
    "equal": lambda a, b: int(a == b),
    "less": lambda a, b: int(a < b),
    "where": lambda condition, a, b: a if condition else b,
}


class Valuation:
    """The values of the atoms in one run. One without a definition takes the first value that it is seen with."""

    def __init__(self):
        self.atoms = {}

    def of(self, dim):
        if not isinstance(dim, Expr):
            return dim
        factors = {atom.number: self._atom(atom) for atom in dim.atoms()}
        if None in factors.values():
            return None
        return sum(coefficient * prod(factors[n] for n in monomial) for monomial, coefficient in dim.terms.items())

    def _atom(self, atom):
        if atom not in self.atoms and atom.kind in _DEFINITIONS:
            arguments = [self.of(argument) for argument in atom.arguments]
            if None not in arguments:
                self.atoms[atom] = _DEFINITIONS[atom.kind](*arguments)
        return self.atoms.get(atom)

    def check(self, dim, real, where):
        assert low(dim) <= real <= high(dim), f"{where}: {real} is outside [{low(dim)}, {high(dim)}]"
        if self.of(dim) is None and dim.atom:
            self.atoms[dim.atom] = real
        assert self.of(dim) in (None, real), f"{where}: inferred {self.of(dim)}, but it is {real}"
        return self.of(dim) is not None


def assert_in_range(value, real):
    with np.errstate(all="ignore"):
        found = range_of(value)
    if real.dtype.kind in "biuf":
        numbers = real[real == real].tolist()
        assert found.nan or len(numbers) == real.size, f"{value.name} holds NaN: {found}"
        assert all(map(found.holds, numbers)), f"{value.name} holds {min(numbers)} to {max(numbers)}: {found}"
        assert found.minus_zero or not np.signbit(real[real == 0]).any(), f"{value.name} holds -0.0: {found}"


def assert_sound(model, feed_sets):
    """Gives how many dims and symbolic elements were compared, over the feeds that the model accepts."""
    indexer = Indexer(adopt_model(model))
    graph = indexer.index().graph
    with np.errstate(all="ignore"):  # only exact constants: the pass `last_bits` decides which others may be believed
        Sweep(indexer, SweepSettings(KernelSettings(exact=True))).run()
    values = [value for node in graph for value in node.outputs if value]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    declared = {info.name for info in model.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=v.name) for v in values if v.name not in declared)
    session, compared = oracle.session(exposed), 0
    for feeds in feed_sets:
        try:
            reals = feeds | dict(zip((info.name for info in exposed.graph.output), session.run(None, feeds)))
        except oracle.RUNTIME_ERRORS:
            continue
        valuation, numbered = Valuation(), {}
        for value in (*graph.inputs, *values):
            fact, real = value.fact, reals.get(value.name)
            if not isinstance(real, np.ndarray):
                continue
            assert not fact.dtype or onnx.helper.np_dtype_to_tensor_dtype(real.dtype) == fact.dtype, value.name
            if numbered.setdefault(fact, real) is not real:
                oracle.assert_same(real, numbered[fact], 1e-2 if real.dtype == np.float16 else 1e-5)
            if fact.shape is not None:
                assert len(fact.shape) == real.ndim, value.name
                compared += sum(
                    valuation.check(*pair, f"shape of {value.name}") for pair in zip(fact.shape, real.shape)
                )
            assert_in_range(value, real)
            known = fact.symbols or fact.integers() or ()
            compared += sum(valuation.check(symbol, int(n), value.name) for symbol, n in zip(known, real.flat))
    return compared
