"""The command's summary and its progress bar. Both are plain text unless they go to a terminal."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

from folding.errors import Reason, listing, printable
from folding.graph.indexing import count_nodes
from folding.storage.writing import Progress
from onnxfold.command.parsing import format_size
from onnxfold.optimization import Optimization
from onnxfold.reporting.report import refusals, successes

if TYPE_CHECKING:
    from onnxfold.checking.verdict import Verdict

_MOST_OPS = 10
_PROGRESS_AFTER = 1.0  # seconds

Row = tuple[str, str, str, str]


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _row(label: str, before: int, after: int) -> Row:
    return printable(label)[:30], f"{before:,}", f"{after:,}", f"{after - before:+,}" if after != before else ""


def _table(optimization: Optimization) -> list[Row]:
    """List the ops whose count changed most, then the totals."""
    before, after = Counter(optimization.run.module.node_counts), Counter(count_nodes(optimization.run.module))
    changed = sorted(
        (op for op in before | after if before[op] != after[op]), key=lambda op: -abs(after[op] - before[op])
    )
    shown = changed[:_MOST_OPS]
    rows = [_row(op, before[op], after[op]) for op in shown]
    rest = [sum(count for op, count in counts.items() if op not in shown) for counts in (before, after)]
    rows += [_row("other ops", *rest)] if shown and any(rest) else []
    size, new_size = optimization.model.size, optimization.size
    sizes = (
        "bytes",
        format_size(size),
        format_size(new_size),
        f"{new_size / size - 1:+.1%}" if new_size != size else "",
    )
    work = optimization.arithmetic
    change = f"{work.after / work.before - 1:+.1%}" if work.before and work.after != work.before else ""
    arithmetic = ("arithmetic", _count(work.before), _count(work.after), change)
    return [*rows, _row("nodes", before.total(), after.total()), sizes, arithmetic]


def _count(number: int) -> str:
    units = (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3))
    return next((f"{number / scale:.4g} {unit}" for unit, scale in units if number >= 10 * scale), str(number))


def _tally(label: str, counts: Counter[str]) -> list[str]:
    """Give a line that counts nodes, in all and by their most common kinds."""
    parts = [f"{name} {count:,}" for name, count in counts.most_common(5)]
    if rest := sum(count for _, count in counts.most_common()[5:]):
        parts.append(f"others {rest:,}")
    nodes = "1 node" if counts.total() == 1 else f"{counts.total():,} nodes"
    return [f"{label:<13}{nodes}: {', '.join(parts)}"] if counts else []


def _notes(optimization: Optimization, verdict: "Verdict | None", outcome: str) -> list[str]:
    # A node counts once, also if the one that took its place was rewritten in turn.
    changes = {id(node.proto or node.template): (node, rule) for node, rule in successes(optimization.run)}.values()
    refused = list(refusals(optimization.run, optimization.causes))
    lines = _tally("folded", Counter(node.operation.op_type for node, rule in changes if rule == "fold"))
    lines += _tally("rewritten", Counter(rule for _, rule in changes if rule != "fold"))
    lines += _tally("not changed", Counter(remark.reason or "" for remark in refused))
    routine = (
        Reason.RUNTIME_INPUT,
        Reason.DYNAMIC_AXIS,
        Reason.BLOCKED_INPUT,
        Reason.EXCLUDED,
        Reason.QUANTIZED,
        Reason.FUSION_PATTERN,
    )
    notable = {remark.reason: remark for remark in reversed(refused) if remark.reason not in routine}
    lines += [f'{"":13}{r.op_type} "{r.node}": {r.detail}' for r in list(notable.values())[:2]]
    lines += [f"{'':13}--explain tells why, and what would fold more"] if refused else []
    if assumption := optimization.arithmetic.assumption:
        lines.append(f"{'arithmetic':<13}is estimated with {assumption}")
    if precomputed := optimization.precomputed:
        moved, *passed = precomputed.lines()
        lines += [f"{'precomputed':<13}{moved}", *(f"{'':13}{line}" for line in passed)]
    lines += [f"{'warning':<13}{warning}" for warning in optimization.warnings]
    if fixed := optimization.run.interface.fixed:
        lines.append(f"{'by name':<13}axes were also fixed in {listing(fixed, 6)}")
    if measured := optimization.run.interface.measured:
        lines.append(f"{'by name':<13}--input-value takes its sizes from {listing(measured, 6)}")
    if verdict is None:
        lines.append(f"{'check':<13}not run (--check compares the models in onnxruntime)")
    else:
        lines.append(f"{'check':<13}{verdict.summary}")
        lines += [f"{'':13}{row}" for row in verdict.table().splitlines()] if verdict.outputs else []
    if latency := optimization.latency:
        lines.append(f"{'time':<13}{'not measured: ' * isinstance(latency, str)}{latency}")
    written = list(map(str, optimization.written)) or ["nothing"]
    lines.append(f"{'wrote':<13}{' and '.join(written)}")
    return [*map(printable, (*lines, f"{'status':<13}{outcome}"))]


def print_summary(optimization: Optimization, verdict: "Verdict | None", outcome: str) -> None:
    rows = [("", "before", "after", "change"), *_table(optimization)]
    width = max(12, *(len(row[0]) for row in rows))
    lines = [f"{label:<{width}} {before:>10} {after:>10} {change:>9}".rstrip() for label, before, after, change in rows]
    notes = _notes(optimization, verdict, outcome)
    if not _is_terminal(sys.stdout) or os.environ.get("NO_COLOR"):
        print("\n".join([*lines, "", *notes]))
        return
    from rich.console import Console
    from rich.text import Text

    texts = [Text(line) for line in (*lines, "", *notes)]
    texts[0].stylize("underline")
    for text, row in zip(texts[1:], rows[1:]):
        text.stylize("green" if row[3].startswith("-") else "yellow", len(text) - len(row[3]))
    for text in texts[len(rows) - 3 : len(rows)]:
        text.stylize("bold")
    for text in texts[len(rows) :]:
        text.stylize("cyan", 0, 13)
    Console(soft_wrap=True).print(Text("\n").join(texts))


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress | None]:
    """Show a bar on standard error that appears once the work has taken a second."""
    start = monotonic()
    shown: list[Any] = []

    def update(doing: str, done: int, total: int) -> None:
        if not shown and monotonic() - start > _PROGRESS_AFTER:
            from rich.console import Console
            from rich.progress import Progress as Bar

            bar = stack.enter_context(Bar(console=Console(stderr=True), transient=True))
            shown.extend((bar, bar.add_task(doing)))
        if shown:
            shown[0].update(shown[1], description=doing, completed=done, total=total)

    with ExitStack() as stack:
        yield update if wanted and _is_terminal(sys.stderr) else None
