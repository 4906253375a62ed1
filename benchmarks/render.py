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


def _cell(row: Row, key: str, show: Callable[[Any], str]) -> str:
    return show(row[key]) if key in row else "-"


def table(results: Results) -> str:
    head = "Model | Tool | Time | To onnxfold | Peak memory | Nodes | Size | Same outputs | Latency | All threads"
    lines = [f"| {head} |", "|---|---|---:|---:|---:|---:|---:|---|---:|---:|"]
    for model, rows in results.items():
        for tool, row in rows.items():
            ours = rows["onnxfold"].get("seconds")
            cells = [
                model.replace("|", "\\|") if tool == "copy" else "",
                f"**{tool}**" if tool == "onnxfold" else tool,
                row.get("failure") or f"{row['seconds']:.2f} s",
                f"{row['seconds'] / ours:.2f}x" if ours and "seconds" in row else "-",
                _cell(row, "peak_mb", "{:,.0f} MB".format),
                _cell(row, "nodes", "{:,}".format),
                _cell(row, "bytes", lambda size: f"{size / 1e6:,.1f} MB"),
                _cell(row, "correct", str),
                _cell(row, "latency", "{:.2f}".format),
                _cell(row, "latency_all", "{:.2f}".format),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    lines.append("")
    for label, tools in (("The fastest Python peer", PYTHON_PEERS), ("onnxruntime", ("onnxruntime",))):
        ratios = [
            min(times) / rows["onnxfold"]["seconds"]
            for rows in results.values()
            if "seconds" in rows["onnxfold"]
            and (times := [rows[t]["seconds"] for t in tools if "seconds" in rows.get(t, ())])
        ]
        if ratios:
            mean = f"{geometric_mean(ratios):.1f} times as long as onnxfold"
            lines.append(f"{label} takes {mean} (geometric mean over the {len(ratios)} models where one finished).")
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
