"""What the passes share. `Run` lasts for the whole run, `Round` until the next sweep, and `Log` ends in the report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from folding.analysis.last_bits import LastBits, looks_trained, rounds_by_shape, truncates_floats
from folding.analysis.sweep import Sweep
from folding.errors import Declined, NotChanged, Reason
from folding.graph.editing import Editor
from folding.graph.ir import Node, Value, label_of
from passes.constants.pool import Pool
from passes.engine.budget import SizeBudget
from passes.examples import Examples
from passes.interface import Interface
from passes.options import Options

Found = TypeVar("Found")

HELD = NotChanged(
    Reason.FUSION_PATTERN, "it is part of an attention block or an embedding, which runtimes fuse by its form"
)


class Change(NamedTuple):
    node: Node
    rule: str


@dataclass
class Log:
    changes: list[Change] = field(default_factory=list)
    credits: dict[Node, str] = field(default_factory=dict)  # the rule to report for a node, should it be removed
    rewrites: Counter[str] = field(default_factory=Counter)  # how many proposals each rule has had applied
    saved: Counter[str] = field(default_factory=Counter)  # the estimated ticks that they have saved, by rule
    examples: Examples = field(default_factory=Examples)
    seconds: dict[str, float] = field(default_factory=dict)  # by pass
    is_rewritten: bool = False  # whether the model's proto was written anew
    is_exact: bool = True  # whether no rewrite so far can have changed a bit
    # The nodes that had to go although that rounds differently, each with the op that could magnify the difference.
    magnified: dict[Node, Node] = field(default_factory=dict)
    lost_metadata: list[str] = field(default_factory=list)  # the keys that the new IR version has no place for
    limit: NotChanged | None = None  # what ended the run before its work was done

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + perf_counter() - start


class Memory:
    """Answers that a thousand nodes may ask for, such as one about a wide node or about the whole model."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}

    def once(self, function: Callable[..., Found], *arguments: Hashable) -> Found:
        """Call the function the first time, and give the same answer from then on."""
        key = (function, *arguments)
        if key not in self._answers:
            self._answers[key] = function(*arguments)
        found: Found = self._answers[key]
        return found


class Round(Memory):
    def __init__(self) -> None:
        super().__init__()
        self.held: set[Node] = set()  # part of a pattern that the next tool looks for
        self.rebuilt: dict[Node, None] = {}  # the nodes in and around the regions that were rebuilt
        self.last_bits: LastBits | None = None  # None until a pass asks, and again after a pass that has edited


class Run(Memory):
    def __init__(
        self, options: Options, interface: Interface, sweep: Sweep, size: int, skipped: frozenset[str]
    ) -> None:
        super().__init__()
        self.options = options
        self.interface = interface
        self.sweep = sweep
        self.module = sweep.indexer.module
        self.editor = Editor(self.module, copies="Identity" not in options.avoid_ops)
        self.budget = SizeBudget(self.editor, size, options.max_growth)
        self.pool = Pool(self.editor, self.budget)
        self.skipped = skipped  # passes and rules
        # `offer_lowerings` sets these two. Each function takes a node and a proposal, and gives the node's results.
        self.lowerings: dict[str, Callable[..., object]] = {}  # by op
        self.convert: Callable[..., list[Value]] | None = None  # for a node of another opset
        self.first = self  # the run on the model as it was read, if there were several
        self.round = Round()
        self.log = Log()

    def follow(self, earlier: Run) -> None:
        """Take in what an earlier run has done to the model, so that the report covers both."""
        self.first, log = earlier.first, self.log
        self.module.node_counts = earlier.module.node_counts
        log.changes[:0] = earlier.log.changes
        log.rewrites.update(earlier.log.rewrites)
        log.saved.update(earlier.log.saved)
        log.examples.update(earlier.log.examples)
        log.magnified |= earlier.log.magnified
        log.is_exact, log.is_rewritten = log.is_exact and earlier.log.is_exact, True
        for name, seconds in earlier.log.seconds.items():
            log.seconds[name] = log.seconds.get(name, 0) + seconds

    def avoids(self, node: Node) -> bool:
        avoided = self.options.avoid_ops
        return bool(avoided) and (node.operation.op_type in avoided or node.operation.owner in avoided)

    def has_too_many_axes(self, value: Value | None) -> bool:
        """Tell whether a value is above `max_rank`, and is no input or output of its graph."""
        most = self.options.max_rank
        if most is None or value is None or len(value.fact.shape or ()) <= most:
            return False
        return bool(value.producer or value.tensor) and not value.is_output

    def find_last_bits(self) -> LastBits:
        if self.round.last_bits is None:
            self.round.last_bits = LastBits(self.module, lambda tensor: self.once(looks_trained, tensor))
        return self.round.last_bits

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

    def collect(self, rule: str, forced: bool = False) -> None:
        """Remove what is no longer read, and put it down to this rule unless it was constant or is credited."""
        self.editor.collect(forced)
        if self.editor.removed and rule == "unused" and self.editor.removed[0] not in self.log.credits:
            last = self.editor.removed[0]
            if not any(value and value.fact.constant for value in last.outputs):
                self.log.examples.offer(rule, self.editor.removed, [], dict.fromkeys(filter(None, last.outputs)))
        for node in self.editor.removed:
            constant = any(value and value.fact.constant for value in node.outputs)
            self.log.changes.append(Change(node, self.log.credits.pop(node, "fold" if constant else rule)))
        self.editor.removed.clear()
