"""What the passes of one run share."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from folding.analysis.sweep import Sweep
from folding.errors import NotChanged, Reason
from folding.graph.editing import Editor
from folding.graph.ir import Node, Value
from passes.budget import Budget
from passes.constants.pool import Pool
from passes.options import Options

Found = TypeVar("Found")

HELD = NotChanged(
    Reason.FUSION_PATTERN, "it is part of an attention block or an embedding, which runtimes fuse by its form"
)


class Change(NamedTuple):
    node: Node
    rule: str


class Run:
    def __init__(self, options: Options, sweep: Sweep, size: int, skipped: frozenset[str]) -> None:
        self.options = options
        self.sweep = sweep
        self.module = sweep.indexer.module
        self.editor = Editor(self.module, copies="Identity" not in options.avoid_ops)
        self.budget = Budget(self.editor, size, options.max_growth)
        self.pool = Pool(self.editor, self.budget)
        self.skipped = skipped  # passes and rules
        self.changes: list[Change] = []
        self.seconds: dict[str, float] = {}  # by pass
        self.held: set[Node] = set()  # part of a pattern that the next tool looks for
        self.remembered: dict[Hashable, Any] = {}  # until the next sweep
        self.changed = False  # whether the model's proto was written anew
        self.limit: NotChanged | None = None  # what ended the run before its work did
        self.lowerings: dict[str, Callable[..., list[Value] | Value | bool | None]] = {}  # by kind, of avoided ops
        self._credited: dict[Node, str] = {}

    def avoids(self, node: Node) -> bool:
        return node.operation.op_type in self.options.avoid_ops

    def once_a_round(self, function: Callable[..., Found], *arguments: Hashable) -> Found:
        """What a function makes of a wide node, which each of a thousand readers may ask."""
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
