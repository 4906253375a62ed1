"""Sizes, shapes, values and lists as people type them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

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


def parse_list(words: Iterable[str]) -> list[str]:
    return [name for word in words for part in word.split(",") if (name := part.strip())]


def parse_words(words: Iterable[str]) -> list[str]:
    """Read names that hold no space, such as op types, separated by commas or spaces."""
    return [name for part in parse_list(words) for name in part.split()]


def parse_steady_inputs(words: Iterable[str]) -> list[str]:
    if not (names := parse_list(words)):
        raise OnnxFoldError("--precompute names no input: give the inputs that stay the same for many runs")
    return names


def parse_shapes(words: Iterable[str]) -> Shapes:
    """Read `NAME:1,3,224,224` or `NAME:1x3x224x224`. The name may hold colons, or be left out for the only input."""
    shapes: Shapes = {}
    for word in words:
        several = re.split(r"(?<=[\d\])])(?:\s+|\s*[;,]\s*)(?=[^\W\d][^\s,;:]*:)", word.strip(",; "))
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
    """Read `NAME=SIZE`, one in each word or several separated by commas or spaces."""
    sizes: dict[str, int] = {}
    for item in (item for word in words for item in _assignments(word)):
        match = re.fullmatch(r"\s*(.+?)\s*[=:]\s*([0-9]{1,18})\s*", item)
        if not match:
            raise OnnxFoldError(f'"{item}" does not give an axis a size: write NAME=SIZE, as in batch=1')
        if sizes.setdefault(match[1], int(match[2])) != int(match[2]):
            raise OnnxFoldError(f'two different sizes are given for "{match[1]}"')
    return sizes


def _assignments(word: str) -> list[str]:
    """Split a word after each size. The name of an axis may hold spaces and commas, as `Max(a, b) + 1` does."""
    return re.sub(r"([=:]\s*[0-9]+)[\s,;]+", "\\1\0", word).removesuffix("\0").split("\0")


def parse_values(words: Iterable[str]) -> dict[str, object]:
    """Read `NAME=VALUE`, one in each word or several with commas between them."""
    values: dict[str, object] = {}
    for item in (item for word in words for item in re.split(r"[,;](?=[^=,;]+=)", word.rstrip(",; "))):
        name, _, text = map(str.strip, item.partition("=") if "=" in item else item.rpartition(":"))
        if not name or not text:
            raise OnnxFoldError(f'"{item}" does not give an input a value: write NAME=VALUE, as in sr=16000')
        value = _value(text)
        if repr(values.setdefault(name, value)) != repr(value):
            raise OnnxFoldError(f'two different values are given for "{name}"')
    return values


def _value(text: str) -> object:
    """Read a file's name, one element, a list, or lists in brackets for the rows of a table."""
    if text.lower().endswith(".npy"):
        return Path(text).expanduser()
    if not re.search(r"[,\[(]", text):
        return _element(text)
    rows: list[list[object]] = [[]]
    for token in re.findall(r"[][()]|[^][(),\s]+", text):
        if token in "[(":
            rows.append([])
        elif token not in "])":
            rows[-1].append(_element(token))
        elif len(rows) > 1:
            row = rows.pop()
            rows[-1].append(row)
    if len(rows) > 1:
        raise OnnxFoldError(f'"{text}" leaves a bracket open')
    (items,) = rows
    words = [item for item in items if isinstance(item, str)]
    if words and len(words) < len(items):
        raise OnnxFoldError(f'"{words[0]}" in "{text}" is not a number')
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def _element(text: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower(), text)
