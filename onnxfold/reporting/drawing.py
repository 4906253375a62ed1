"""Draw small graphs as SVG, from top to bottom. ElementTree writes the markup, so a name is always text."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from folding.errors import printable
from passes.examples import Box, Sketch

_LETTER, _LONGEST = 7, 42  # pixels for one letter, and the most letters in a line
_HEIGHT, _ROW, _GAP, _TOP = 38, 62, 16, 34  # of a box; from one row to the next; between boxes; for the heading
_STYLE = """
text { font: 11px ui-monospace, Menlo, Consolas, monospace; text-anchor: middle; fill: #4b5668 }
.title { font-size: 12px; font-weight: bold; fill: #1c2330 }
.heading { font: bold 14px system-ui, sans-serif; fill: #1c2330 }
.node { fill: #dcebff; stroke: #1f6feb } .value { fill: #f1f3f6; stroke: #aab3c2 }
.constant { fill: #fff1cc; stroke: #b58100 } path { fill: none; stroke: #6b7688 } marker path { fill: #6b7688 }
"""


class _Slot(NamedTuple):
    """The place of a box in its row, or of an edge that passes the row."""

    box: Box | None
    inputs: list[int]  # slots of the row above


def svg_of(panels: Mapping[str, Sketch]) -> str:
    """Draw the graphs side by side, each under its heading."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg")
    SubElement(root, "style").text = _STYLE
    marker = _add(
        root, "marker", id="tip", viewBox="0 0 8 8", refX=8, refY=4, orient="auto", markerWidth=7, markerHeight=7
    )
    _add(marker, "path", d="M0 0L8 4L0 8z")
    _add(root, "rect", width="100%", height="100%", rx=8, fill="white")
    left, height = _GAP, 0
    for heading, sketch in panels.items():
        rows = _rows(sketch or [Box("value", "nothing", "")])
        width = max(sum(_width(slot.box) + _GAP for slot in row) for row in rows)
        _add(root, "text", x=left + width // 2, y=22, kind="heading").text = heading
        _draw(root, rows, left + width // 2)
        left, height = left + width + 2 * _GAP, max(height, _TOP + _ROW * len(rows) - _GAP // 2)
    root.attrib |= {"width": str(left - _GAP), "height": str(height), "viewBox": f"0 0 {left - _GAP} {height}"}
    return tostring(root, encoding="unicode")


def _rows(sketch: Sketch) -> list[list[_Slot]]:
    """Put each box one row above its highest reader, and order each row by the places of what it reads."""
    heights = [0] * len(sketch)
    for index in reversed(range(len(sketch))):
        for source in sketch[index].inputs:
            heights[source] = max(heights[source], heights[index] + 1)
    rows: list[list[_Slot]] = []
    above: dict[int, int] = {}  # for each box so far, the slot in the row above that carries its result
    for height in range(max(heights), -1, -1):
        lower = {source for box, own in zip(sketch, heights) if own < height for source in box.inputs}
        slots = {index: _Slot(None, [place]) for index, place in above.items() if index in lower}
        for index, box in enumerate(sketch):
            if heights[index] == height:
                slots[index] = _Slot(box, [above[source] for source in box.inputs])
        order = sorted(slots, key=lambda index: (fmean(slots[index].inputs or [len(above)]), index))
        rows.append([slots[index] for index in order])
        above = {index: place for place, index in enumerate(order)}
    return rows


def _draw(root: Element, rows: list[list[_Slot]], middle: int) -> None:
    above: list[int] = []
    for number, row in enumerate(rows):
        top, centres = _TOP + _ROW * number, list[int]()
        left = middle - (sum(_width(slot.box) + _GAP for slot in row) - _GAP) // 2
        for box, inputs in row:
            width = _width(box)
            centres.append(centre := left + width // 2)
            for order, source in enumerate(sorted(inputs), 1):
                start, end, bend = above[source], left + width * order // (len(inputs) + 1), top - (_ROW - _HEIGHT) // 2
                curve = f"M{start} {top - _ROW + _HEIGHT}C{start} {bend} {end} {bend - 4} {end} {top}"
                _add(root, "path", d=curve if box else f"{curve}v{_HEIGHT}").set(
                    "marker-end", "url(#tip)" if box else "none"
                )
            if box:
                _add(
                    root,
                    "rect",
                    x=left,
                    y=top,
                    width=width,
                    height=_HEIGHT,
                    rx=5 if box.kind == "node" else 16,
                    kind=box.kind,
                )
                _add(root, "text", x=centre, y=top + (16 if box.note else 23), kind="title").text = _short(box.title)
                _add(root, "text", x=centre, y=top + 31).text = _short(box.note)
            left += width + _GAP
        above = centres


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(
        parent, tag, {"class" if name == "kind" else name: str(value) for name, value in attributes.items()}
    )


def _width(box: Box | None) -> int:
    return _LETTER * max(len(_short(box.title)) + 1, len(_short(box.note))) + 20 if box else 0


def _short(text: str) -> str:
    text = printable(str(text))
    return text if len(text) <= _LONGEST else f"{text[:18]}\N{HORIZONTAL ELLIPSIS}{text[19 - _LONGEST :]}"
