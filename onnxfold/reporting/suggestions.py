"""The options that would save the most time or bytes on this model, by the cost model.

Each needs something that only the user knows, such as that the batch is always 1. That is why none is a default.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from shlex import quote

from onnx import GraphProto

from folding.analysis.cost import CALL, PACKED, ticks_of
from folding.analysis.dependence import CHANCE, input_bits, other_axes, sources_of_nodes, steady_nodes
from folding.analysis.work import elements_of, sizes_of
from folding.dtypes import FLOATS
from folding.errors import format_size, listing
from folding.graph.annotations import InputAxis
from folding.graph.ir import Node, Value
from folding.ops.traits import RESHAPES
from onnxfold.checking.sizes import PROMPT, KnownSizes, Shapes, caches_of, dynamic_axes, is_batch, key_of, usual_shapes
from onnxfold.reporting.arithmetic import assuming
from passes.constants.tying import likely_ties
from passes.run import Run

_MOST = 3
_LEAST_SHARE = 0.02  # of the time or the bytes; less would be lost in the noise of a measurement
_LEAST_PRECOMPUTED, _MOST_PRECOMPUTED = 0.1, 0.9  # A second model must be worth the trouble, and leave some work.
_MOST_INPUTS = 3  # to precompute. Nearly all of a decoder depends only on all inputs but its last cache.
_VOCABULARY = 1000  # tokens, at least


@dataclass(frozen=True)
class Suggestion:
    option: str  # as it is typed in a shell
    saves: str  # "time" or "bytes"
    share: float  # of the result's time or bytes
    detail: str  # what it saves, and when it may be used


def suggest(run: Run, graph: GraphProto, shapes: Shapes, size: int, knows_time: bool) -> list[Suggestion]:
    """Rank the options. `graph` declares the inputs, `shapes` are assumed for them, and the files take `size` bytes."""
    found = list(_tied_weights(run, size))
    if knows_time:
        with assuming(run, shapes):
            times = _Times(run, graph, shapes)
            found += (*times.fixed_axes(), *times.frozen_initializers(), *times.precomputed())
        found += _last_logits(run, graph, shapes)
    return sorted((each for each in found if each.share >= _LEAST_SHARE), key=lambda each: -each.share)[:_MOST]


def _tied_weights(run: Run, size: int) -> Iterator[Suggestion]:
    pairs = () if run.options.tie_weights else likely_ties(run.module)
    if saved := sum(copy.tensor.nbytes for _, copy in pairs if copy.tensor):
        condition = "you will not quantize the model later (quantizers skip a tied layer)"
        detail = f"saves {format_size(saved)} ({saved / size:.0%} of the file), if {condition}"
        yield Suggestion("--tie-weights", "bytes", saved / size, detail)


def _time_saver(option: str, ticks: float, total: int, condition: str, of: str = "the time") -> Iterator[Suggestion]:
    if ticks:
        yield Suggestion(option, "time", ticks / total, f"saves about {ticks / total:.0%} of {of}, if {condition}")


class _Times:
    """The estimated time of each node of the main graph, and the inputs whose values the node depends on."""

    def __init__(self, run: Run, graph: GraphProto, shapes: Shapes) -> None:
        self.run, self.graph, self.shapes = run, graph, shapes
        self.ticks = {node: ticks_of(node) for node in run.module.graph}
        self.total = CALL + sum(self.ticks.values())
        self.bits = input_bits(run.module)
        self.sources = sources_of_nodes(run.module, doubting=True, by_shapes=False)
        self.strict = sources_of_nodes(run.module, doubting=True)  # by their shapes too

    def _of(self, nodes: Iterable[Node]) -> int:
        return sum(self.ticks[node] for node in nodes)

    def _fixing(self, axes: Collection[InputAxis]) -> str:
        """Give the options that fix these axes at their assumed sizes, or a blank if a decoder could not do that."""
        declared = {axis[:2]: axis for axis in dynamic_axes(self.graph)}
        own = [declared[axis[:2]] for axis in axes if axis[:2] in declared]
        if caches_of(self.graph) and not all(is_batch(axis, len(self.shapes[axis.input])) for axis in own):
            return ""
        sizes = {axis.name: self.shapes[axis.input][axis.axis] for axis in own if axis.name}
        flags = [f"--dim {quote(','.join(f'{name}={size}' for name, size in sizes.items()))}"] if sizes else []
        for name in dict.fromkeys(axis.input for axis in own if not axis.name):
            flags.append(f"--input-shape {quote(name + ':' + ','.join(map(str, self.shapes[name])))}")
        return " ".join(flags)

    def fixed_axes(self) -> Iterator[Suggestion]:
        """The nodes that depend only on shapes become constants."""
        if option := self._fixing(list(dynamic_axes(self.graph))):
            ticks = self._of(node for node, bits in self.sources.items() if not bits and self.strict[node])
            yield from _time_saver(option, ticks, self.total, "the inputs always have these sizes")

    def frozen_initializers(self) -> Iterator[Suggestion]:
        """Work on the defaults is folded, a BatchNormalization is merged, and the runtime packs each weight once."""
        stored = self.run.module.graph.stored
        defaults, ticks = sum(bit for value, bit in self.bits.items() if value in stored), 0
        for node, bits in self.sources.items() if defaults else ():
            weights = [value for value in node.inputs[1:] if value in self.bits and value in stored]
            if (bits and not bits & ~defaults) or (weights and node.kind == "BatchNormalization"):
                ticks += self.ticks[node]
            elif weights and node.kind in ("MatMul", "Gemm"):
                ticks += min(PACKED * elements_of(weights[0].fact), self.ticks[node])
        condition = "you never feed the inputs that have an initializer"
        yield from _time_saver("--freeze-initializers", ticks, self.total, condition)

    def precomputed(self) -> Iterator[Suggestion]:
        """The work that depends on only a few of the inputs runs once. After a split, more of it may move."""
        inputs = [value for value in self.bits if value not in self.run.module.graph.stored]
        if chosen := self.run.options.precompute:
            passed = [value for value in inputs if value.name not in self.shapes or value.name in chosen]
            nodes = steady_nodes(self.sources, sum(map(self.bits.__getitem__, passed)))
            if option := self._fixing(other_axes(nodes, chosen)):
                condition = "these sizes never change, since more of the work can then be precomputed"
                yield from _time_saver(option, self._of(nodes), self.total, condition)
            return
        by_set = Counter[int]()
        for node, bits in self.sources.items():
            by_set[bits] += self.ticks[node]
        sets = [own for own in by_set if not own & CHANCE and 0 < own.bit_count() <= min(_MOST_INPUTS, len(inputs) - 1)]
        found: list[int] = []
        for own in sorted((own for own in sets if by_set[own] >= _LEAST_SHARE * self.total), key=int.bit_count):
            if all(smaller & ~own for smaller in found):
                for suggestion in self._precomputing([value for value in inputs if self.bits[value] & own], own):
                    found.append(own)
                    yield suggestion

    def _precomputing(self, inputs: list[Value], bits: int) -> Iterator[Suggestion]:
        names, nodes = [value.name for value in inputs], steady_nodes(self.sources, bits)
        ticks = self._of(steady_nodes(self.strict, bits))
        option = f"--precompute {quote(','.join(names))}"
        quoted = listing(f'"{name}"' for name in names)
        condition = f"{quoted} {'stay' if names[1:] else 'stays'} the same for many runs"
        if self._of(nodes) > 2 * ticks and (fixing := self._fixing(other_axes(nodes, names))):
            option, ticks, condition = (
                f"{option} {fixing}",
                self._of(nodes),
                f"{condition} and these sizes never change",
            )
        has_data = any(value.fact.dtype in FLOATS for value in inputs)  # token ids change with every run
        passed = (v for node in nodes for v in node.outputs if v and not nodes.keys() >= v.uses.keys())
        can_split = len(names) == bits.bit_count() and all(value.fact.shape is not None for value in passed)
        if has_data and can_split and _LEAST_PRECOMPUTED <= ticks / self.total <= _MOST_PRECOMPUTED:
            yield from _time_saver(option, ticks, self.total, condition, "each run")


def _last_logits(run: Run, graph: GraphProto, shapes: Shapes) -> list[Suggestion]:
    """A language model computes its last layer for each token, and only the last one is read to generate text."""
    logits = next((value for value in run.module.graph.sink.inputs if value and value.name == "logits"), None)
    shape = logits.fact.shape if logits else None
    if not (logits and shape and len(shape) == 3) or run.options.exact or "logits" in run.options.output_slices:
        return []
    if any("encoder" in name for name in shapes):  # the decoder of a translation or of speech gets no long prompt
        return []
    layer = logits.producer
    while layer and layer.kind in ("Add", "Mul", "Cast", *RESHAPES):
        layer = next((value.producer for value in layer.inputs if value and not value.fact.constant), None)
    for assumed in (shapes, usual_shapes(graph, KnownSizes(), PROMPT)):
        with assuming(run, assumed):
            _, tokens, words = sizes_of(logits.fact)
            if layer and layer.kind in ("MatMul", "Gemm") and tokens > 1 and words >= _VOCABULARY:
                ticks, total = ticks_of(layer) * (1 - 1 / tokens), sum(map(ticks_of, run.module.graph))
                condition = "you read only the logits of the last token, as text generation does"
                if assumed is not shapes:
                    sizes = {key_of(axis): assumed[axis.input][axis.axis] for axis in dynamic_axes(graph)}
                    flag = ",".join(f"{name}={size}" for name, size in sizes.items() if "+" not in name)
                    condition += f"; to time a prompt, add --check-dim {quote(flag)}"
                of = f"the time of a prompt of {tokens:,} tokens"
                return list(_time_saver("--output-slice 'logits[:, -1:]'", ticks, total, condition, of))
    return []
