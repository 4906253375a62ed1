"""Just enough of protobuf's framing to find the tensors in a model and swap their bytes.

Reading swaps each large payload for a short token before protobuf parses the rest. Writing swaps the tokens back.
"""

import mmap
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO, Protocol

from google.protobuf.message import DecodeError

from folding import limits

Buffer = bytes | mmap.mmap

FLOAT_DATA, RAW_DATA, DOUBLE_DATA = 4, 9, 10  # fields of TensorProto; packed floats are laid out like raw data
VARINT_FIELDS = {5: "int32_data", 7: "int64_data", 11: "uint64_data"}

# For each message on the way to a tensor: the field numbers that lead on, and to which message.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_VARINT, _FIXED64, _DELIMITED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)


class Payload(Protocol):
    @property
    def nbytes(self) -> int: ...
    def tobytes(self) -> bytes: ...
    def write(self, out: BinaryIO) -> None: ...


Chunk = bytes | Payload
Field = tuple[int, int, int, int]  # its number, and where its tag, its content and the next field start
Wanted = Callable[[int, int], bool]  # of a message, by where it starts and ends
Rewrite = Callable[[int, int], list[Chunk]]  # from the start and end of a tensor's bytes to its new ones


def size_of(chunks: Sequence[Chunk]) -> int:
    return sum(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes for chunk in chunks)


def header(number: int, length: int) -> bytes:
    """Encode the tag and length that open a length-delimited field."""
    out = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value > 0x7F:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    return bytes(out)


def _varint(data: Buffer, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise DecodeError("a number is longer than ten bytes")


def fields(data: Buffer, at: int, end: int, shortest: int = 0) -> Iterator[Field]:
    """Yield one message's fields of at least this length. All but length-delimited ones have their number negated."""
    groups = 0
    try:
        while at < end:
            start = at
            tag = data[at]
            if tag & 0x87 == _DELIMITED and data[at + 1] < 0x80:  # nearly every node takes this way
                content = at + 2
                at = content + data[at + 1]
            else:
                tag, content = _varint(data, at)
                kind = tag & 7
                if kind == _DELIMITED:
                    length, content = _varint(data, content)
                    at = content + length
                elif kind == _VARINT:
                    at = _varint(data, content)[1]
                elif kind in (_FIXED32, _FIXED64):
                    at = content + (4 if kind == _FIXED32 else 8)
                elif kind in (_GROUP_START, _GROUP_END):
                    groups += 1 if kind == _GROUP_START else -1
                    at = content
                else:
                    raise DecodeError("a field has an unknown wire type")
            if at > end:
                raise IndexError
            if at - content >= shortest and not groups:
                yield (tag >> 3 if tag & 7 == _DELIMITED else -(tag >> 3)), start, content, at
    except IndexError:
        raise DecodeError("it ends in the middle of a field") from None


def payload_field(data: Buffer, at: int, end: int) -> Field | None:
    """Find the field that holds a tensor's numbers, if they are all in one, end to end."""
    kinds = (FLOAT_DATA, RAW_DATA, DOUBLE_DATA, *VARINT_FIELDS)
    found = list(islice((field for field in fields(data, at, end) if abs(field[0]) in kinds), 2))
    return found[0] if len(found) == 1 and found[0][0] > 0 else None


def splice(data: Buffer, shortest: int, wanted: Wanted, rewrite: Rewrite) -> list[Chunk]:
    """Give a model's bytes with tensors rewritten, and the lengths of the messages around them corrected.

    Only messages that have at least `shortest` bytes and whose range is `wanted` are entered.
    """
    return _spliced(data, shortest, wanted, rewrite, "model", 0, len(data), 0)


def _spliced(
    data: Buffer, shortest: int, wanted: Wanted, rewrite: Rewrite, message: str, at: int, end: int, depth: int
) -> list[Chunk]:
    """Splice one message, as `splice` does a model.

    This is no closure, since one that calls itself is a cycle, which would keep the file mapped until it is collected.
    """
    if message == "tensor":
        return rewrite(at, end)
    if depth > 3 * (limits.GRAPH_DEPTH + 3):
        raise DecodeError(f"its subgraphs are nested more than {limits.GRAPH_DEPTH} deep")
    routes = _ROUTES[message]
    chunks: list[Chunk] = []
    for number, start, content, stop in fields(data, at, end, shortest):
        if number in routes and wanted(content, stop):
            inner = _spliced(data, shortest, wanted, rewrite, routes[number], content, stop, depth + 1)
            chunks += (data[at:start], header(number, size_of(inner)), *inner)
            at = stop
    chunks.append(data[at:end])
    return chunks
