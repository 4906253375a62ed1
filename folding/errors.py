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
    """The reason why a node stayed. The codes are part of the report's format: add, but never rename."""

    RUNTIME_INPUT = "runtime_input"
    DYNAMIC_AXIS = "dynamic_axis"
    UNKNOWN_SHAPE = "unknown_shape"
    OVERRIDABLE_INITIALIZER = "overridable_initializer"
    BLOCKED_INPUT = "blocked_input"
    EXCLUDED = "excluded"
    MULTI_DEVICE = "multi_device"
    RANDOM = "random"
    QUANTIZED = "quantized"
    UNKNOWN_OP = "unknown_op"
    NO_KERNEL = "no_kernel"
    UNSUPPORTED_OPSET = "unsupported_opset"
    BAD_ARITY = "bad_arity"
    BAD_ATTRIBUTE = "bad_attribute"
    DTYPE_MISMATCH = "dtype_mismatch"
    RANK_MISMATCH = "rank_mismatch"
    SHAPE_MISMATCH = "shape_mismatch"
    BAD_AXIS = "bad_axis"
    OUT_OF_BOUNDS = "out_of_bounds"
    BAD_ARGUMENT = "bad_argument"
    DUPLICATE_INDICES = "duplicate_indices"
    IRREGULAR_INDICES = "irregular_indices"
    SLOWER = "slower"
    UNDEFINED_RESULT = "undefined_result"
    RUNTIMES_DISAGREE = "runtimes_disagree"
    INEXACT = "inexact"
    GROWTH = "growth"
    TOO_LARGE = "too_large"
    TOO_MUCH_WORK = "too_much_work"
    NOT_STORABLE = "not_storable"
    NEEDS_RANK = "needs_rank"
    PARTIAL_SUM = "partial_sum"
    PRECISION = "precision"
    UNEVEN_SCALE = "uneven_scale"
    INTERNAL_ERROR = "internal_error"
    FUSION_PATTERN = "fusion_pattern"
    NO_LOWERING = "no_lowering"
    LAST_BITS = "last_bits"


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
