"""The command's summary and its progress bar. Both are plain text unless they go to a terminal."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from time import monotonic
from typing import Any, TextIO

from folding.errors import format_size, listing, printable
from folding.graph.indexing import count_nodes
from folding.storage.writing import Progress
from onnxfold.checking.verdict import Verdict
from onnxfold.optimization import Optimization
from onnxfold.reporting.causes import named
from onnxfold.reporting.changes import grouped_changes
from onnxfold.reporting.latency import Latency
from onnxfold.reporting.report import Status
from onnxfold.reporting.warnings import notable_refusals

NO_SUGGESTION = "onnxfold finds no option that would save 2% or more of the time or the bytes"
_MOST_OPS, _MOST_CHANGES = 8, 10
_MOST_REFUSALS = _MOST_OUTPUTS = 3
_LABEL = 13  # columns
_PROGRESS_AFTER = 1.0  # seconds

Row = tuple[str, ...]
Note = tuple[str, Sequence[str]]  # a label, and its lines


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _row(label: str, before: int, after: int) -> Row:
    return printable(label)[:30], f"{before:,}", f"{after:,}", f"{after - before:+,}" if after != before else ""


def percent_change(before: int, after: int) -> str:
    return f"{after / before - 1:+.1%}" if before and abs(after / before - 1) >= 0.0005 else ""


def _table(optimization: Optimization) -> list[Row]:
    """List the ops whose count changed most, then the totals."""
    before, after = Counter(optimization.run.module.node_counts), Counter(count_nodes(optimization.run.module))
    changed = (op for op in before | after if before[op] != after[op])
    shown = sorted(changed, key=lambda op: -abs(after[op] - before[op]))[:_MOST_OPS]
    rows = [_row(op, before[op], after[op]) for op in shown]
    rest = [sum(count for op, count in counts.items() if op not in shown) for counts in (before, after)]
    rows += [_row("other ops", *rest)] if shown and any(rest) else []
    sizes, work = (optimization.model.size, optimization.size), optimization.arithmetic
    rows += [_row("nodes", before.total(), after.total()), ("bytes", *map(format_size, sizes), percent_change(*sizes))]
    if work.is_known:
        rows.append(("arithmetic", _count(work.before), _count(work.after), percent_change(work.before, work.after)))
    return rows


def _count(number: int) -> str:
    units = (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3))
    unit, scale = next(((unit, scale) for unit, scale in units if number >= scale), ("", 1))
    return f"{number / scale:,.{2 if number < 10 * scale else 1}f} {unit}" if unit else str(number)


def _changes(optimization: Optimization) -> list[str]:
    groups = grouped_changes(optimization.run)
    rare = sorted(groups[_MOST_CHANGES // 2 :], key=lambda group: -group.count)[_MOST_CHANGES // 2 :]
    if len(rare) < 2:
        return [group.text for group in groups]
    rest = f"and {sum(group.count for group in rare):,} other changes, which --report lists"
    return [*(group.text for group in groups if group not in rare), rest]


def _refusals(optimization: Optimization) -> list[str]:
    """Give one node for each of the first few kinds of refusal."""
    kinds = defaultdict[object, list[str]](list)
    for node, refusal in notable_refusals(optimization.run):
        kinds[node.kind, refusal.reason].append(f"{named(node)} ({refusal.reason}): {refusal.detail}")
    lines = [own[0] for own in list(kinds.values())[:_MOST_REFUSALS]]
    rest = sum(map(len, kinds.values())) - len(lines)
    return [*lines, *([f"and {rest:,} more, which --report lists"] if rest else [])]


def _check(verdict: Verdict | None) -> list[str]:
    if verdict is None:
        return ["not run (--check compares the models in onnxruntime)"]
    rows = [row for row in verdict.outputs if not row.ok or row.note]
    if verdict.ok and not rows:
        largest = max(verdict.outputs, key=lambda row: row.largest_difference or 0)
        size = largest.largest_difference
        return [
            verdict.summary,
            f'the largest difference is {size:.3g}, in "{largest.name}"' if size else "no value differs",
        ]
    shown = replace(verdict, outputs=tuple(rows[:_MOST_OUTPUTS]))
    rest = [f"and {len(rows) - _MOST_OUTPUTS} more outputs"] if len(rows) > _MOST_OUTPUTS else []
    return [verdict.summary, *(shown.table().splitlines() if rows else ()), *rest]


def _sizes(optimization: Optimization) -> list[str]:
    work, is_timed = optimization.arithmetic, isinstance(optimization.latency, Latency)
    if not work.sizes or not (work.is_known or is_timed):
        return []
    sizes = listing(optimization.assumed_sizes, 6)
    what = " and ".join(["the arithmetic"] * work.is_known + ["the time"] * is_timed)
    return [f"{what} {'are' if ' and ' in what else 'is'} for {sizes} (--check-dim sets other sizes)"]


def _notes(optimization: Optimization, outcome: str) -> Iterator[Note]:
    interface, latency, precomputed = optimization.run.interface, optimization.latency, optimization.precomputed
    yield "changed", _changes(optimization)
    yield "not changed", _refusals(optimization)
    yield "precomputed", precomputed.lines() if precomputed else ()
    yield "warning", optimization.warnings
    if interface.fixed and (optimization.options.input_shape or optimization.options.input_value):
        yield "note", [f"axes of the same names were also fixed in {listing(interface.fixed, 6)}"]
    if interface.measured:
        yield "note", [f"--input-value takes its sizes from {listing(interface.measured, 6)}"]
    yield "check", _check(optimization.verdict)
    if latency:
        yield "time", [f"not measured: {latency}" if isinstance(latency, str) else str(latency)]
    yield "sizes", _sizes(optimization)
    nothing = "nothing (give a second path to write the result)" if outcome == Status.SUCCESS else "nothing"
    yield "wrote", [" and ".join(map(str, optimization.written)) or nothing]
    yield "status", [outcome]
    if not (optimization.verdict is not None and optimization.verdict.differs):
        lines = [line for each in optimization.suggestions for line in (each.option, f"  {each.detail}")]
        yield "try next", lines or [NO_SUGGESTION]


def print_summary(optimization: Optimization, outcome: str) -> None:
    print_table([("", "before", "after", "change"), *_table(optimization)], _notes(optimization, outcome))


def print_table(rows: Sequence[Row], notes: Iterable[Note]) -> None:
    """Print a table whose first row is its head, and then the notes."""
    widths = [max(10 if i else _LABEL - 1, *(len(row[i]) for row in rows)) for i in range(len(rows[0]))]
    table = [" ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
    below = [
        printable(f"{'' if i else label:<{_LABEL}}{line}") for label, lines in notes for i, line in enumerate(lines)
    ]
    if not _is_terminal(sys.stdout) or os.environ.get("NO_COLOR"):
        print("\n".join([*table, "", *below]))
        return
    from rich.console import Console
    from rich.text import Text

    texts = [Text(line) for line in (*table, "", *below)]
    texts[0].stylize("underline")
    for text in texts[1 : len(table)]:
        text.highlight_regex(r"(?<= )-[\d.,]+%?(?= |$)", "green")
        text.highlight_regex(r"(?<= )\+[\d.,]+%?(?= |$)", "yellow")
    for text in texts[len(table) :]:
        text.stylize("cyan", 0, _LABEL)
    Console(soft_wrap=True).print(Text("\n").join(texts))


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress | None]:
    """Show a bar on standard error that appears once the work has taken a second."""
    start = monotonic()
    shown: list[Any] = []

    def update(doing: str, done: int, total: int) -> None:
        if not shown and monotonic() - start > _PROGRESS_AFTER:
            from rich.console import Console
            from rich.progress import BarColumn, TaskProgressColumn, TextColumn
            from rich.progress import Progress as Bar

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            bar = stack.enter_context(Bar(*columns, console=Console(stderr=True), transient=True))
            shown.extend((bar, bar.add_task(doing)))
        if shown:
            shown[0].update(shown[1], description=doing, completed=done, total=total)

    with ExitStack() as stack:
        yield update if wanted and _is_terminal(sys.stderr) else None
