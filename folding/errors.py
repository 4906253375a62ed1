"""Errors, which end the run, and refusals, which leave one node as it is."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TypeVar

Key = TypeVar("Key")
Found = TypeVar("Found")


class OnnxFoldError(Exception):
    """A model, file or option that cannot be used. The message is one line that names the cause.

    Where there are several causes, further lines list them.
    """

    def __init__(self, message: str, *details: str) -> None:
        super().__init__(*map(printable, (message, *details)))

    def __str__(self) -> str:
        return "\n".join(self.args)


class Reason(StrEnum):
    """Why a node was kept. The codes are part of the report's format, so add new ones but never rename one."""

    # The node needs a value that is not known

    RUNTIME_INPUT = "runtime_input"
    """It depends on data that is known only at run time: an input, a loop's state or a function's argument."""
    DYNAMIC_AXIS = "dynamic_axis"
    """It needs the size of a dynamic axis, or a rank that is not known."""
    UNKNOWN_SHAPE = "unknown_shape"
    """It needs a shape that onnxfold cannot infer, such as that of a custom op's result."""
    OVERRIDABLE_INITIALIZER = "overridable_initializer"
    """It reads an initializer that is also an input, so callers may replace it."""
    BLOCKED_INPUT = "blocked_input"
    """It reads the result of another node that was kept."""
    NEEDS_RANK = "needs_rank"
    """It is a sharded OneFlow slice, and the device is not known."""

    # The node is kept on purpose

    EXCLUDED = "excluded"
    """An option or the metadata key `onnxfold.keep` excludes it."""
    QUANTIZED = "quantized"
    """Runtimes choose their integer kernels by this node."""
    FUSION_PATTERN = "fusion_pattern"
    """It is part of an attention block or an embedding, which runtimes fuse by its form."""
    INEXACT = "inexact"
    """The change would round differently, and `--exact` forbids that."""
    LAST_BITS = "last_bits"
    """The change would round differently, and an op such as Floor could magnify that."""
    UNEVEN_SCALE = "uneven_scale"
    """Merging would make a weight matrix harder to quantize."""
    PRECISION = "precision"
    """The merged weights would overflow, underflow or cancel in their type."""
    SLOWER = "slower"
    """The rewrite would not be faster."""
    IRREGULAR_INDICES = "irregular_indices"
    """The indices of a scatter or a gather are known, but are not evenly spaced."""
    GROWTH = "growth"
    """Storing its result, or unrolling it, would make the file too large."""
    TOO_LARGE = "too_large"
    """Its result is larger than the limit for one tensor."""
    TOO_MUCH_WORK = "too_much_work"
    """Evaluating or unrolling it would take too long."""
    RANDOM = "random"
    """It, or a node in its body, gives other values on each run."""
    MULTI_DEVICE = "multi_device"
    """It has a multi-device annotation, which folding would lose."""
    NOT_STORABLE = "not_storable"
    """Its result is a sequence, which cannot be an initializer."""

    # The node has no single right answer

    UNDEFINED_RESULT = "undefined_result"
    """The spec leaves the result open, as for an integer that is divided by 0."""
    RUNTIMES_DISAGREE = "runtimes_disagree"
    """onnxruntime differs from the spec here, or would mishandle the changed model."""
    DUPLICATE_INDICES = "duplicate_indices"
    """A scatter without a reduction writes one element twice."""
    PARTIAL_SUM = "partial_sum"
    """The input of a sharded OneFlow slice is a partial sum."""

    # The node is invalid

    BAD_ARITY = "bad_arity"
    """The number of inputs or outputs is wrong."""
    BAD_ATTRIBUTE = "bad_attribute"
    """An attribute is missing, is unknown at this opset, or has an invalid value."""
    DTYPE_MISMATCH = "dtype_mismatch"
    """The type of an input is not allowed, or differs from that of another input."""
    RANK_MISMATCH = "rank_mismatch"
    """An input has the wrong rank."""
    SHAPE_MISMATCH = "shape_mismatch"
    """The sizes of the inputs do not fit together."""
    BAD_AXIS = "bad_axis"
    """An axis is out of range, or is listed twice."""
    OUT_OF_BOUNDS = "out_of_bounds"
    """An index or a bound lies outside its axis."""
    BAD_ARGUMENT = "bad_argument"
    """Another value is invalid, such as a step of 0."""

    # onnxfold cannot handle the node

    UNKNOWN_OP = "unknown_op"
    """It is a custom op, for which no kernel is registered."""
    NO_KERNEL = "no_kernel"
    """It is a known op, or a form of one, that onnxfold does not evaluate."""
    NO_LOWERING = "no_lowering"
    """It must be replaced, but onnxfold cannot write it with the ops that are allowed."""
    UNSUPPORTED_OPSET = "unsupported_opset"
    """Its version has no kernel, or the opset cannot express what would replace it."""
    INTERNAL_ERROR = "internal_error"
    """onnxfold has a bug. The node was left as it was. Please report the remark."""


class NotChanged(Exception):
    """A normal answer of a kernel or a rule: this node stays, and here is why."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.reason, self.detail), self.__dict__


class Kept(NotChanged):
    """The refusal of a node that was singled out: it stays even if nothing reads it, and keeps its outputs' names."""


class Declined(NotChanged):
    """The refusal of a rule that a user could act on. Unlike any other, it leaves a remark."""


class NoMatch(NotChanged):
    """The answer of a rule whose pattern is not there. Nothing is wrong with the node, so it has no other reason."""


class Stopped(NotChanged):
    """The reason why a Slice stays where it is, and does not move further up."""


class CopiesStopped(Stopped):
    """The reason why an Expand or its kin stays where it is, and does not move further down."""


def require(condition: object, reason: Reason, detail: str, *arguments: object) -> None:
    """Refuse unless the condition holds. The detail is a template, filled in only on refusal."""
    if not condition:
        raise NotChanged(reason, detail.format(*arguments))


def matched(something: Found | None) -> Found:
    """Give a part of a pattern back. If it is None, the pattern does not match."""
    if something is None:
        raise NoMatch(Reason.RUNTIME_INPUT, "no rewrite fits it")
    return something


def required(something: Found | None) -> Found:
    """Give a shape or a constant argument back. If it is None, refuse because it is known only at run time."""
    if something is None:
        raise NotChanged(Reason.RUNTIME_INPUT, "a shape or an argument is known only at run time")
    return something


def refusal_from(error: Exception) -> NotChanged:
    """Give the refusal to record for an exception, without the frames that would keep large arrays alive."""
    if isinstance(error, NotChanged):
        return NotChanged(error.reason, error.detail)
    if isinstance(error, MemoryError):
        return NotChanged(Reason.TOO_LARGE, "there was not enough memory to evaluate it")
    return bug(f"{type(error).__name__}: {error}", error)


def bug(detail: str, error: Exception | None = None) -> Declined:
    """Give the refusal for a fault of onnxfold's own. It is logged too, since a later round may wipe the remark."""
    logging.getLogger("onnxfold").error("a node was left as it was: %s", printable(detail), exc_info=error)
    return Declined(Reason.INTERNAL_ERROR, detail)


def remembered(answers: dict[Key, Found | NotChanged], key: Key, compute: Callable[[], Found]) -> Found:
    """Give the answer for a key, and compute it only once. A refusal is remembered too, and raised anew each time."""
    answer = answers.get(key)
    if answer is None:
        try:
            answer = compute()
        except NotChanged as refusal:
            answer = refusal_from(refusal)
        answers[key] = answer
    if isinstance(answer, NotChanged):
        raise refusal_from(answer)
    return answer


@contextmanager
def utf8_names() -> Iterator[None]:
    """Turn a Unicode error in this context into an `OnnxFoldError` that shows the name at fault.

    A name that is not UTF-8 passes through, except where protobuf must be given it anew.
    """
    try:
        yield
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        around = error.object[max(error.start - 20, 0) : error.end + 20]
        raise OnnxFoldError(f"a name is not UTF-8, as ONNX requires: {ascii(around).removeprefix('b')}") from None


def printable(text: str) -> str:
    """Spell out the control characters of a text, so that a name cannot steer a terminal or add a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"


def nearest(word: str, choices: Iterable[str]) -> str:
    """Give a phrase that offers the closest choice to a mistyped word, or an empty string."""
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1)
    return f' (did you mean "{by_lower[close[0]]}"?)' if close else ""


def format_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(size) >= 10 * scale or (abs(size) >= scale > 1000):
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
