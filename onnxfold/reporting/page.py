"""The report as one self-contained page. The data goes in as JSON, and the page only ever shows it as text."""

import json
from collections import Counter
from pathlib import Path

from folding.errors import printable
from onnxfold.reporting.report import Report
from passes.run import Run

_MOST_CAUSES = 50


def render_page(report: Report, run: Run) -> str:
    path = run.module.model.path
    data = {
        "model": path.name if path else "model",
        "status": report.status,
        "check": None if report.check is None else [report.check.ok, report.check.differs, report.check.summary],
        "ops": [
            [op, report.ops_before.get(op, 0), report.ops_after.get(op, 0)]
            for op in {**report.ops_before, **report.ops_after}
        ],
        "bytes": _bytes(run, report.bytes_before, report.bytes_after),
        "arithmetic": [report.arithmetic.before, report.arithmetic.after, report.arithmetic.assumption],
        "latency": report.latency and [report.latency.before_ms, report.latency.after_ms],
        "passes": list(run.log.seconds.items()),
        "opSeconds": Counter(run.sweep.seconds).most_common(12),
        "causes": [
            [c.reason, c.subject, c.way_out, len(c.nodes), c.alone, c.path] for c in report.causes[:_MOST_CAUSES]
        ],
        "remarks": [
            [r.status, r.op_type, r.node, r.reason or r.rule, r.detail, r.way_out or "", " ".join(r.outputs)]
            for r in sorted(report.remarks, key=lambda remark: remark.reason is None)
        ],
    }
    # JSON has "<" only inside strings, so after this no name can close the script element or open a comment.
    text = json.dumps(_printable(data), separators=(",", ":")).replace("<", "\\u003c")
    return Path(__file__).with_name("page.html").read_text("utf-8").replace("/*DATA*/", text)


def _bytes(run: Run, before: int, after: int) -> list[tuple[str, int, int]]:
    """List the bytes that each part of the model takes, before and after."""
    module = run.module
    stored = [value for root in module.roots() for graph in root.graphs() for value in graph.stored]
    size = run.budget.bytes_of
    kept = sum(size(value) for value in stored if value.proto is not None)
    made = sum(size(value) for value in stored if value.proto is None)
    dropped = sum(size(value) for value in run.editor.dropped if value.proto is not None)
    return [
        ("constants that were kept", kept, kept),
        ("constants that were used up or merged", dropped, 0),
        ("folded results", 0, made),
        ("nodes, names and annotations", max(before - kept - dropped, 0), max(after - kept - made, 0)),
        ("total", before, after),
    ]


def _printable(data: object) -> object:
    if isinstance(data, dict):
        return {key: _printable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_printable(item) for item in data]
    return printable(data) if isinstance(data, str) else data
