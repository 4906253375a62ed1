"""The report as one self-contained page. The data goes in as JSON, and the page only ever shows it as text."""

import json
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from onnx import GraphProto, ValueInfoProto

from folding.errors import printable
from folding.graph.interface import describe, type_name
from onnxfold.checking.sizes import fed_inputs
from onnxfold.checking.verdict import Comparison
from onnxfold.reporting.causes import named
from onnxfold.reporting.changes import ChangeGroup, kind_of
from onnxfold.reporting.drawing import svg_of
from onnxfold.reporting.report import Report
from onnxfold.reporting.warnings import notable_refusals
from onnxfold.version import __version__
from passes.run import Run

_MOST_CAUSES = 50


def render_page(data: dict[str, Any]) -> str:
    """Write the page of one model from its `page_data`, or that of a folder from its `name` and its `models`."""
    # JSON has "<" only inside strings, so after this no name can close the script element or open a comment.
    text = json.dumps(_printable(data | {"version": __version__}), separators=(",", ":")).replace("<", "\\u003c")
    return Path(__file__).with_name("page.html").read_text("utf-8").replace("/*DATA*/", text)


def page_data(name: str, report: Report, run: Run, original: GraphProto, result: GraphProto) -> dict[str, Any]:
    data = report.to_dict()
    causes = report.causes[:_MOST_CAUSES]
    return data | {
        "name": name,
        "inputs": _interface(fed_inputs(original), fed_inputs(result)),
        "outputs": _interface(original.output, result.output),
        "differences": [[row.name, row.ok, f"{row.largest_difference or 0:.3g}", row.note] for row in _rows(report)],
        "changes": [
            {
                "text": group.text,
                "meaning": kind_of(group.rules[0]).meaning,
                "rules": group.rules,
                **_pictures(run, group),
            }
            for group in report.changes
        ],
        "refusals": [
            [named(node), refusal.reason, refusal.detail] for node, refusal in islice(notable_refusals(run), 20)
        ],
        "bytes": _bytes(run, report.bytes_before, report.bytes_after),
        "passes": list(run.log.seconds.items()),
        "sweep": Counter(run.sweep.seconds).most_common(8),
        "causes": [[c.reason, c.subject, c.way_out, len(c.nodes), c.alone, c.path] for c in causes],
        "remarks": [
            [r.status, r.op_type, r.node, r.reason or r.rule, r.detail, r.way_out or "", " ".join(r.outputs)]
            for r in sorted(report.remarks, key=lambda remark: remark.reason is None)
        ],
    }


def _rows(report: Report) -> Sequence[Comparison]:
    return sorted(report.check.outputs, key=lambda row: row.ok) if report.check is not None else ()


def _interface(before: Iterable[ValueInfoProto], after: Iterable[ValueInfoProto]) -> list[list[str]]:
    """List the name of each input or output, its type, and how that has changed. Those that have changed come first."""
    old, new = (
        {info.name: type_name(info.type) + describe(info)[len(info.name) :].replace(",", ", ") for info in infos}
        for infos in (before, after)
    )
    rows = [
        [name, kind, "" if old.get(name) == kind else f"was {old[name]}" if name in old else "new"]
        for name, kind in new.items()
    ]
    rows += ([name, kind, "removed"] for name, kind in old.items() if name not in new)
    return sorted(rows, key=lambda row: not row[2])


def _pictures(run: Run, group: ChangeGroup) -> dict[str, str]:
    example = next((run.log.examples[rule] for rule in group.rules if rule in run.log.examples), None)
    if example is None:
        return {}
    return {
        side: b64encode(svg_of({side.title(): sketch}).encode()).decode() for side, sketch in example._asdict().items()
    }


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
        ("constants that were replaced or removed", dropped, 0),
        ("new constants", 0, made),
        ("nodes, names and annotations", max(before - kept - dropped, 0), max(after - kept - made, 0)),
        ("total", before, after),
    ]


def _printable(data: object) -> object:
    if isinstance(data, dict):
        return {key: _printable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_printable(item) for item in data]
    return printable(data) if isinstance(data, str) else data
