"""From `results.json` in a folder to `table.md` and `performance.svg` beside it."""

import json
import sys
from collections.abc import Callable
from html import escape
from importlib.metadata import version
from math import ceil, log10
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]
Results = dict[str, dict[str, Row]]

COLOURS = {"copy": "#9aa4b2", "onnxfold": "#1f6feb", "onnxsim": "#d95f02", "onnxslim": "#e6ab02"}
COLOURS |= {"onnxscript": "#b0479b", "onnxruntime": "#1b9e77"}
PYTHON_PEERS = ("onnxsim", "onnxslim", "onnxscript")


def _time(row: Row) -> str:
    return row.get("failure") or f"{row['seconds']:.2f} s, {row['peak_mb']:,.0f} MB"


def _latency(row: Row, key: str = "latency") -> str:
    share = f"{row[key]:.2f}" if row.get(key) else "-"
    return share + {"no": " (differs)", "unknown": " (unchecked)"}.get(row.get("correct", ""), "")


def _own_latencies(results: Results) -> list[str]:
    title = "The run time of onnxfold's result, as a share of the original's:"
    lines = [title, "", "| Model | onnxruntime, one thread | onnxruntime, all threads | OpenVINO, one thread |"]
    lines.append("|---|---:|---:|---:|")
    for model, rows in results.items():
        cells = (_latency(rows["onnxfold"], key) for key in ("latency", "latency_all", "latency_openvino"))
        lines += [f"| {' | '.join([model.replace('|', '&#124;'), *cells])} |"] if "latency" in rows["onnxfold"] else []
    return [*lines, ""]


def _size(row: Row) -> str:
    return f"{row['nodes']:,}; {row['bytes'] / 1e6:,.1f}" if "nodes" in row else "-"


def _grid(results: Results, title: str, cell: Callable[[Row], str]) -> list[str]:
    """One row for each model, and one column for each tool."""
    lines = [f"{title}:", "", f"| Model | {' | '.join(COLOURS)} |", "|---|" + "---:|" * len(COLOURS)]
    for model, rows in results.items():
        cells = [cell(rows[tool]) if tool in rows else "-" for tool in COLOURS]
        lines.append(f"| {' | '.join([model.replace('|', '&#124;'), *cells])} |")
    return [*lines, ""]


def table(results: Results) -> str:
    lines = _own_latencies(results)
    lines += _grid(results, "The same share for each tool's result, in onnxruntime on one thread", _latency)
    lines += _grid(results, "The tool's own time and peak memory", _time)
    lines += _grid(results, "The result's nodes, and its size in MB", _size)
    for label, tools in (("The fastest of the other Python tools", PYTHON_PEERS), ("onnxruntime", ("onnxruntime",))):
        ratios = [
            min(times) / rows["onnxfold"]["seconds"]
            for rows in results.values()
            if "seconds" in rows["onnxfold"]
            and (times := [rows[t]["seconds"] for t in tools if "seconds" in rows.get(t, ())])
        ]
        if ratios:
            mean = f"{geometric_mean(ratios):.1f} times as long as onnxfold to optimize a model"
            lines.append(f"{label} takes {mean}. That is the geometric mean over {len(ratios)} models.")
    packages = ("onnx", "numpy", "protobuf", *list(COLOURS)[1:])
    return "\n".join([*lines, "", f"Versions: {', '.join(f'{name} {version(name)}' for name in packages)}.", ""])


def chart(results: Results) -> str:
    """A dot for each tool on each model, on logarithmic scales of time and memory."""
    left, width, gap, step, top = 120, 340, 40, 34, 64
    bottom = top + step * len(results)
    parts = [f'<rect width="900" height="{bottom + 30}" fill="#fff"/>']
    for index, (tool, colour) in enumerate(COLOURS.items()):
        x = left + 120 * index
        parts.append(f'<circle cx="{x}" cy="16" r="5" fill="{colour}"/><text x="{x + 10}" y="20">{tool}</text>')
    for index, model in enumerate(results):
        parts.append(f'<text x="{left - 14}" y="{top + step * index + 20}" text-anchor="end">{escape(model)}</text>')
    for panel, (key, title, lowest) in enumerate((("seconds", "Seconds", -1), ("peak_mb", "Peak memory, MB", 1))):
        origin = left + panel * (width + gap)
        values = [row[key] for rows in results.values() for row in rows.values() if key in row]
        decades = max(ceil(log10(max(values, default=1))) - lowest, 1)
        parts.append(f'<text x="{origin}" y="{top - 12}" font-weight="bold">{title} (no dot: no result)</text>')
        for decade in range(decades + 1):
            at = origin + width * decade / decades
            parts.append(f'<path d="M{at:.0f} {top}V{bottom}" stroke="#dde2ea"/>')
            parts.append(
                f'<text x="{at:.0f}" y="{bottom + 16}" text-anchor="middle">{10 ** (lowest + decade):g}</text>'
            )
        for index, rows in enumerate(results.values()):
            parts.append(f'<path d="M{origin} {top + step * index}h{width}" stroke="#dde2ea"/>')
            for offset, (tool, row) in enumerate(rows.items()):
                if key in row:
                    at = origin + width * max(log10(row[key]) - lowest, 0) / decades
                    y = top + step * index + 7 + 4 * offset
                    parts.append(f'<circle cx="{at:.0f}" cy="{y}" r="4.5" fill="{COLOURS[tool]}"/>')
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {bottom + 30}" font-family="sans-serif" font-size="12"'
    )
    return "\n".join([f"<svg {frame}>", *parts, "</svg>", ""])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    measured = json.loads((folder / "results.json").read_text())
    (folder / "table.md").write_text(table(measured))
    (folder / "performance.svg").write_text(chart(measured))
    print(table(measured))
