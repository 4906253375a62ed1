"""Sizes, shapes and lists as people type them."""

import re
from collections.abc import Iterable

from folding.errors import OnnxFoldError

Shapes = dict[str, tuple[int | str | None, ...]]

_SIZE = re.compile(
    r"(?i)(?P<number>\d+\.?\d*|\.\d+)(?P<exponent>e\d{1,2})?\s*(?:(?P<prefix>[kmgt])(?P<binary>i)?)?(?:b|bytes?)?"
)
_TIMES = re.compile(
    "(?<=[\\d?])\\s*[xX\N{MULTIPLICATION SIGN}]\\s*|\\s*[xX\N{MULTIPLICATION SIGN}]\\s*(?=-?[\\d?]+(?:$|[xX,]))"
)


def parse_size(text: str) -> int:
    """Bytes. KB, MB and GB count in thousands; KiB, MiB and GiB in 1,024s."""
    match = _SIZE.fullmatch(text.strip().replace("_", ""))
    if not match:
        hint = (
            "write it without a comma, which could mean a fraction or thousands"
            if "," in text
            else "try 4096, 10MB or 1.5GiB"
        )
        raise OnnxFoldError(f'"{text}" is not a size: {hint}')
    power = " kmgt".index((match["prefix"] or " ").lower())
    unit: int = (1024 if match["binary"] else 1000) ** power
    return round(float(match["number"] + (match["exponent"] or "")) * unit)


def format_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(size) >= 10 * scale or (abs(size) >= scale > 1000):
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def parse_list(words: Iterable[str]) -> list[str]:
    return [name for word in words for part in word.split(",") if (name := part.strip())]


def parse_shapes(words: Iterable[str]) -> Shapes:
    """`NAME:1,3,224,224` or `NAME:1x3x224x224`. The name may hold colons, or be left out for a model's only input."""
    shapes: Shapes = {}
    for word in words:
        several = re.split(r"(?<=[\d\])])(?:\s+|\s*[;,]\s*)(?=[^\W\d][^\s,;:]*:)", word.strip())
        for item in several:
            name, _, sizes = item.rpartition("=" if "=" in item.rpartition(":")[2] else ":")
            shape = _shape(sizes, item)
            if shapes.setdefault(name.strip(), shape) != shape:
                raise OnnxFoldError(f'two different shapes are given for "{name}"')
    return shapes


def _shape(text: str, whole: str) -> tuple[int | str | None, ...]:
    text = text.strip().strip("[]()").strip().rstrip(",")
    sizes: list[int | str | None] = []
    for part in map(str.strip, text.split(",") if "," in text else _TIMES.split(text) if text else ()):
        if re.fullmatch("[0-9]{1,18}", part):
            sizes.append(int(part))
        elif part in ("-1", "?", "None") or part.isidentifier():
            sizes.append(part if part.isidentifier() and part != "None" else None)
        else:
            raise OnnxFoldError(f'"{whole}" is not a shape: write NAME:1,3,224,224 or NAME:1x3x224x224')
    if sizes and not any(isinstance(size, int) for size in sizes):
        raise OnnxFoldError(f'"{whole}" fixes no axis: write NAME:1,3,224,224 or NAME:1x3x224x224')
    return tuple(sizes)


def parse_dims(words: Iterable[str]) -> dict[str, int]:
    """`NAME=SIZE`, one in each word or several with commas between them."""
    sizes: dict[str, int] = {}
    for item in (item for word in words for item in re.split(r"(?<=[0-9])\s*,\s*(?=[^=]*=)", word)):
        match = re.fullmatch(r"\s*(.+?)\s*[=:]\s*([0-9]{1,18})\s*", item)
        if not match:
            raise OnnxFoldError(f'"{item}" does not give an axis a size: write NAME=SIZE, as in batch=1')
        if sizes.setdefault(match[1], int(match[2])) != int(match[2]):
            raise OnnxFoldError(f'two different sizes are given for "{match[1]}"')
    return sizes
