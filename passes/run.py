"""What the passes of one run share."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from folding.analysis.last_bits import LastBits, rounds_by_shape, truncates_floats
from folding.analysis.sweep import Sweep
from folding.errors import Declined, NotChanged, Reason
from folding.graph.editing import Editor
from folding.graph.ir import Node, Value, label_of
from folding.storage.tensors import Tensor
from passes.constants.pool import Pool
from passes.engine.budget import SizeBudget
from passes.interface import Interface
from passes.options import Options

Found = TypeVar("Found")

HELD = NotChanged(
    Reason.FUSION_PATTERN, "it is part of an attention block or an embedding, which runtimes fuse by its form"
)


class Change(NamedTuple):
    node: Node
    rule: str


class Run:
    def __init__(
        self, options: Options, interface: Interface, sweep: Sweep, size: int, skipped: frozenset[str]
    ) -> None:
        self.options = options
        self.interface = interface
        self.sweep = sweep
        self.module = sweep.indexer.module
        self.editor = Editor(self.module, copies="Identity" not in options.avoid_ops)
        self.budget = SizeBudget(self.editor, size, options.max_growth)
        self.pool = Pool(self.editor, self.budget)
        self.skipped = skipped  # passes and rules
        self.changes: list[Change] = []
        self.seconds: dict[str, float] = {}  # by pass
        self.held: set[Node] = set()  # part of a pattern that the next tool looks for
        self.remembered: dict[Hashable, Any] = {}  # until the next sweep
        self.changed = False  # whether the model's proto was written anew
        self.is_exact = True  # whether no rewrite so far can have changed a bit
        self.limit: NotChanged | None = None  # what ended the run before its work did
        self.lowerings: dict[str, tuple[Callable[..., object], bool]] = {}  # of avoided ops, and whether each is exact
        self.last_bits: LastBits | None = None  # None until the pass that runs asks for them
        self.sparse: dict[Tensor, bool] = {}  # which weights may have a channel of zeros
        self._trained: dict[Tensor, bool] = {}
        self._credited: dict[Node, str] = {}

    def avoids(self, node: Node) -> bool:
        return node.operation.op_type in self.options.avoid_ops

    def has_too_many_axes(self, value: Value | None) -> bool:
        """Tell whether a value is above `max_rank`, and is no input or output of its graph."""
        most = self.options.max_rank
        if most is None or value is None or len(value.fact.shape or ()) <= most:
            return False
        return bool(value.producer or value.tensor) and not value.is_output

    def find_last_bits(self) -> LastBits:
        if self.last_bits is None:
            self.last_bits = LastBits(self.module, self._trained)
        return self.last_bits

    def needs_bits(self, value: Value) -> NotChanged | None:
        """Say why no other kernel may compute this value, if that is so."""
        reader = None if "last_bits" in self.skipped else self.find_last_bits().reader_of_bits(value)
        return self.refusal_before(reader) if reader else None

    def needs_shape(self, node: Node) -> NotChanged | None:
        """Say why this node must keep the shape that it works on, if another one could show in its last bits."""
        if truncates_floats(node):
            return NotChanged(Reason.RUNTIMES_DISAGREE, "a runtime may give other integers for another shape")
        if not rounds_by_shape(node):
            return None
        if self.options.exact:
            return NotChanged(Reason.INEXACT, "a runtime may round it differently for another shape")
        return next(filter(None, (self.needs_bits(value) for value in node.outputs if value)), None)

    @staticmethod
    def refusal_before(reader: Node) -> Declined:
        name = f'{reader.operation.op_type} "{label_of(reader)}"'
        return Declined(Reason.LAST_BITS, f"its result would round differently, and {name} could magnify that")

    def once_a_round(self, function: Callable[..., Found], *arguments: Hashable) -> Found:
        """Remember what a function makes of a wide node or of the whole model, which a thousand nodes may ask."""
        key = (function, *arguments)
        if key not in self.remembered:
            self.remembered[key] = function(*arguments)
        found: Found = self.remembered[key]
        return found

    def credit(self, node: Node, rule: str) -> None:
        """Name the rule to report, should this node go."""
        self._credited[node] = rule

    def collect(self, rule: str, forced: bool = False) -> None:
        """Remove what is no longer read, and put it down to this rule unless it was constant or is credited."""
        self.editor.collect(forced)
        for node in self.editor.removed:
            constant = any(value and value.fact.constant for value in node.outputs)
            self.changes.append(Change(node, self._credited.pop(node, "fold" if constant else rule)))
        self.editor.removed.clear()

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + perf_counter() - start
