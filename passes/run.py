"""What the passes of one run share."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

from folding.analysis.sweep import Sweep
from folding.graph.editing import Editor
from folding.graph.ir import Node
from passes.constants.pool import Pool
from passes.options import Options

_SLACK = 256  # bytes of the allowance that are left for length prefixes and the like


class Change(NamedTuple):
    node: Node
    rule: str


class Run:
    def __init__(self, options: Options, sweep: Sweep, size: int, skipped: frozenset[str]) -> None:
        self.options = options
        self.sweep = sweep
        self.module = sweep.indexer.module
        self.editor = Editor(self.module, _allowance(options, size, bool(self.module.model.data_files)))
        self.pool = Pool(self.editor)
        self.skipped = skipped  # passes and rules
        self.changes: list[Change] = []
        self.seconds: dict[str, float] = {}  # by pass
        self.unsettled = False  # whether a rewrite uncovered something that only another sweep can use
        self._credited: dict[Node, str] = {}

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


def _allowance(options: Options, size: int, external: bool) -> int:
    if options.max_growth is not None:
        return options.max_growth
    reserved = size // 200 + 1024 if external else 0  # for aligning external tensors, and for longer references to them
    return max(size // 100, 4096) - reserved - _SLACK
