"""Assembles a random graph.

Each value carries a sample: what onnxruntime computes for it at one size of the dynamic axes. Arguments are drawn to
fit the samples, so the graph is valid at that size at least. The builder uses nothing of onnxfold.
"""

import contextlib
from typing import NamedTuple

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

import oracle

MAX, MIN = 2**63 - 1, -(2**63)
_LIST_AS_INPUT_FROM = {
    "Squeeze": 13,
    "Unsqueeze": 13,
    "Split": 13,
    "ReduceSum": 13,
    "ReduceMean": 18,
    "Slice": 10,
    "Pad": 11,
    "ReduceMax": 18,
}


class Var(NamedTuple):
    name: str
    sample: np.ndarray | list

    @property
    def shape(self):
        return self.sample.shape

    @property
    def rank(self):
        return self.sample.ndim


class Rejected(Exception):
    """The drawn node does not fit; the pattern is abandoned where it stands."""


def info_of(var, dims=None):
    dtype = helper.np_dtype_to_tensor_dtype(var.sample.dtype)
    return helper.make_tensor_value_info(var.name, dtype, [None] * var.rank if dims is None else dims)


def is_tame(array):
    """Tell whether the array is small, and holds only numbers that are far from overflowing."""
    return array.dtype.kind in "fiub" and array.size <= 20_000 and (np.abs(array.astype("f8")) < 1e5).all()


class Builder:
    def __init__(self, rng, opset, outer=None):
        self.rng, self.opset, self.outer = rng, opset, outer
        self.depth = outer.depth + 1 if outer else 0
        self.prefix = f"{outer.prefix}s{outer.count}_" if outer else ""  # sibling graphs reuse names, as exporters do
        self.count = 0
        self.nodes, self.initializers = [], []
        self.inputs, self.unread = [], set()
        self.values = list(outer.values) if outer else []
        self.everything = dict(outer.everything) if outer else {}

    def choice(self, options):
        options = list(options)
        if not options:
            raise Rejected
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def between(self, low, high):
        return int(self.rng.integers(low, max(low, high) + 1))

    def define(self, sample, offered=True):
        self.count += 1
        var = self.everything[f"{self.prefix}v{self.count}"] = Var(f"{self.prefix}v{self.count}", sample)
        if offered and isinstance(sample, np.ndarray) and sample.size <= 2000 and sample.ndim <= 5:
            self.values.append(var)
        return var

    def pick(self, kinds="f", ranks=range(6), fits=lambda var: True):
        """A value, more likely a recent one."""
        found = [v for v in self.values if v.sample.dtype.kind in kinds and v.rank in ranks and fits(v)]
        return self.choice(found[-3:] if self.chance(0.6) else found)

    def constant(self, values, dtype=None, offered=False):
        var = self.define(np.asarray(values, dtype), offered)
        tensor = numpy_helper.from_array(var.sample, var.name)
        if self.chance() or self.opset < 9:  # an older Constant holds only floats
            self.initializers.append(tensor)
        else:
            self.nodes.append(helper.make_node("Constant", [], [var.name], value=tensor))
        return var

    def input(self, sample, like=None, dynamic=0.2):
        """A new input of the graph. Its axes are declared like those of another, or each is dynamic by chance."""
        var, named = self.define(sample), self.chance()
        names = [f"n{size}" if named else None for size in sample.shape]
        dims = [name if self.chance(dynamic) else size for name, size in zip(names, sample.shape)]
        self.inputs.append((var, next((own for other, own in self.inputs if other is like), dims)))
        return var

    def ints(self, values):
        return self.constant(values, np.int64)

    def floats(self, shape, offered=False):
        """Small multiples of a half: their sums and products are exact, so no rounding blurs a difference."""
        return self.constant(self.rng.integers(-4, 5, shape) / 2, np.float32, offered)

    def listed(self, op_type, data, outputs=1, attributes=None, **lists):
        """A node whose lists are attributes or inputs, by opset."""
        if self.opset >= _LIST_AS_INPUT_FROM[op_type]:
            return self.add(op_type, data, *map(self.ints, lists.values()), outputs=outputs, **attributes or {})
        if "steps" in lists and set(lists.pop("steps")) != {1}:
            raise Rejected
        return self.add(
            op_type, data, outputs=outputs, **{k: list(map(int, v)) for k, v in lists.items()}, **attributes or {}
        )

    def add(self, op_type, *inputs, outputs=1, offered=True, **attributes):
        names = [f"out{i}" for i in range(outputs)]
        try:
            node = helper.make_node(op_type, [var.name if var else "" for var in inputs], names, **attributes)
            samples = self._run(node)
        except (*oracle.RUNTIME_ERRORS, ValueError):
            raise Rejected from None
        if not all(is_tame(sample) for sample in samples if isinstance(sample, np.ndarray)):
            raise Rejected
        results = [self.define(sample, offered) for sample in samples]
        node.output[:] = [var.name for var in results]
        node.name = f"n_{results[0].name}" if self.chance(0.8) else ""
        self.nodes.append(node)
        return results[0] if outputs == 1 else results

    def _run(self, node):
        reads = {name: self.everything[name] for name in self.reads(node) if name in self.everything}
        inputs = [
            helper.make_tensor_sequence_value_info(name, 1, None) if isinstance(var.sample, list) else info_of(var)
            for name, var in reads.items()
        ]
        graph = helper.make_graph([node], "probe", inputs, [ValueInfoProto(name=name) for name in node.output])
        return oracle.run(self.model(graph), {name: var.sample for name, var in reads.items()})

    def model(self, graph):
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def grow(self, patterns, steps):
        for _ in range(steps):
            with contextlib.suppress(Rejected):
                self.choice(patterns)(self)

    @contextlib.contextmanager
    def undone_if_rejected(self):
        lists = (self.nodes, self.initializers, self.inputs, self.values)
        lengths = [len(items) for items in lists]
        try:
            yield
        except Rejected:
            for items, length in zip(lists, lengths):
                del items[length:]
            raise

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, f"{self.prefix}graph", inputs, outputs, self.initializers)

    def reads(self, node):
        """The names that a node reads, in its bodies too."""
        yield from node.input
        for attribute in node.attribute:
            for inner in attribute.g.node:
                yield from self.reads(inner)
