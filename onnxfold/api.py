"""The two entry points and their result."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

from onnx import ModelProto

from onnxfold.checking.verdict import Verdict
from onnxfold.keywords import Keywords
from onnxfold.optimization import Optimization, PathLike, as_path, load_with, options_from
from onnxfold.pickling import Picklable
from onnxfold.reporting.report import Report, Status


class Result:
    """An optimized model, and the report on it."""

    def __init__(self, optimization: Optimization) -> None:
        self._optimization = optimization

    @property
    def status(self) -> Status:
        return self._optimization.status

    @cached_property
    def model(self) -> ModelProto:
        """The whole model. Reading this loads the weights that were left on disk; `save` does not."""
        return self._optimization.model.whole()

    @cached_property
    def once(self) -> ModelProto | None:
        """The whole model that `precompute` has split off, whose outputs `model` takes. Without that option, None."""
        once = self._optimization.once
        return once.whole() if once else None

    @cached_property
    def report(self) -> Report:
        return self._optimization.report()

    def explain(self, name: str | None = None) -> str:
        """Say why the named node was kept. Without a name, rank the root causes by how many nodes they keep."""
        return self._optimization.explain(name)

    def save(self, path: PathLike, *, external_data: bool = False) -> None:
        """Write the model, whole or not at all, in the form its extension names. Edits to `model` are ignored.

        With `precompute`, both models are written or neither.
        """
        self._optimization.save(as_path(path), external_data)
        self.__dict__.pop("report", None)  # it holds the size

    def save_report(self, path: PathLike) -> None:
        """Write the report: a self-contained page for the extension .html, and else JSON."""
        self._optimization.save_report(as_path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._optimization,)  # without `model`, which would be the weights once more

    def __repr__(self) -> str:
        return f"<onnxfold.Result {self.status}>"


Result.__module__ = Status.__module__ = "onnxfold"  # where users find them


def optimize(model: ModelProto | PathLike, **options: Unpack[Keywords]) -> Result:
    """Run every pass on a model, which is never modified. Each keyword is a flag of the command."""
    chosen = options_from(options)
    return Result(Picklable(load_with(model, options), chosen))


def check(
    original: ModelProto | PathLike,
    result: Result | ModelProto | PathLike | Sequence[ModelProto | PathLike],
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | PathLike | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verdict:
    """Run both models in onnxruntime, in child processes, on these inputs or on generated ones, and compare.

    The verdict on a `Result` also goes into its report.
    """
    from onnxfold.checking.check import compare

    if not isinstance(result, Result):
        return compare(original, result, inputs, rtol, atol)
    verdict = result._optimization.verdict = compare(original, result._optimization, inputs, rtol, atol)
    result.__dict__.pop("report", None)
    return verdict


def fold_constants(model: ModelProto | PathLike, **options: Unpack[Keywords]) -> Result:
    """Like `optimize`, but only fold constants, inline decided Ifs, and remove what that leaves unread."""
    chosen = options_from(options)
    return Result(Picklable(load_with(model, options), chosen, folding_only=True))
