"""Run both models on the same inputs, and say whether they agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from onnx import ModelProto

from folding.errors import OnnxFoldError, listing, printable
from folding.graph.halving import as_one
from folding.graph.indexing import Indexer
from folding.graph.ir import Value
from folding.storage.model import StoredModel
from folding.storage.text import text_format_of
from folding.storage.writing import Progress
from onnxfold.checking.extremes import Kind, extreme_inputs
from onnxfold.checking.feeding import Feeding
from onnxfold.checking.inputs import ENOUGH_SETS, Unfeedable, input_sets, unequal_inputs
from onnxfold.checking.interface import defined, interface_change
from onnxfold.checking.runtime import Feeds, Session, chained, require_runtime, session, write_exposed
from onnxfold.checking.tracing import blame, random_values
from onnxfold.checking.values import Sample, Tolerance, compared, holds_values, type_of
from onnxfold.checking.verdict import Comparison, Verdict
from onnxfold.optimization import Optimization, PathLike, load
from passes.options import Options


def compare(
    original: ModelProto | PathLike | StoredModel,
    result: Optimization | ModelProto | PathLike | tuple[ModelProto | PathLike, ModelProto | PathLike],
    inputs: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Progress | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    saved: Sequence[Path] = (),
) -> Verdict:
    """Check a result. If an `Optimization` has been written, `saved` has its paths, and those very files are run."""
    require_runtime()
    if not all(tolerance is None or tolerance >= 0 for tolerance in (rtol, atol)):
        raise OnnxFoldError("a tolerance must be a number from 0 up")
    with ExitStack() as stack:
        before = stack.enter_context(closing(load(original)))
        if isinstance(result, Optimization) and not saved:
            after = [model.with_proto(model.proto) for model in result.models]
            for model in after:
                model.path = None
        else:
            given = saved if isinstance(result, Optimization) else result if isinstance(result, tuple) else [result]
            after = [stack.enter_context(closing(load(each))) for each in given]
        if not 1 <= len(after) <= 2:
            raise OnnxFoldError("a result is one model, or the model that runs once and the one that takes its outputs")
        whole = as_one(after, before.proto.graph)
        optimization = result if isinstance(result, Optimization) else None
        options = optimization.run.options if optimization else Options()
        if change := interface_change(before.proto, whole, options):
            return _failed(f"FAILED: {change}")
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxfold-")))
        feeding = Feeding(before, whole.graph, options)
        check = _Check(feeding, after, optimization, scratch, Tolerance(rtol, atol), generated=inputs is None)
        try:
            return check.verdict(input_sets(feeding.graph, inputs, shapes or {}), progress or (lambda *_: None))
        except Unfeedable as error:
            return _unverified(f"{error}, so no values were compared; give inputs with --check-inputs")


def _failed(summary: str, outputs: Sequence[Comparison] = (), first: str | None = None) -> Verdict:
    return Verdict(False, True, printable(summary), tuple(outputs), first)


def _unverified(why: str, outputs: Sequence[Comparison] = ()) -> Verdict:
    return Verdict(False, False, printable(f"NOT VERIFIED: {why}"), tuple(outputs))


class _Trial(NamedTuple):
    """A set of inputs that the original accepts, and the values of both models by name."""

    kind: Kind
    feeds: Feeds
    want: dict[str, Any]
    got: dict[str, Any]


class _Check:
    def __init__(
        self,
        feeding: Feeding,
        after: Sequence[StoredModel],
        optimization: Optimization | None,
        scratch: Path,
        tolerance: Tolerance,
        generated: bool,
    ) -> None:
        self.feeding, self.before = feeding, feeding.original
        *self.once, self.after = after
        self.optimization, self.scratch = optimization, scratch
        self.tolerance, self.generated = tolerance, generated
        self.module = Indexer(self.before).index()
        self.values = {v.name: v for node in self.module.graph for v in node.outputs if v}
        self.random = random_values(self.module)
        in_result = defined(self.after.proto.graph)
        self.common = [name for name in self.values if name in in_result]
        self.outputs = [info.name for info in self.after.proto.graph.output]
        # Where outputs are random, the values that the random part reads are compared too.
        self.inner = [
            name for name in self.common if self._feeds_random(self.values[name]) and name not in self.outputs
        ]

    def _feeds_random(self, value: Value) -> bool:
        readers = (output for node in value.uses for output in node.outputs)
        return value not in self.random and bool(self.random) and any(output in self.random for output in readers)

    @contextmanager
    def _session(self, model: StoredModel, names: Sequence[str]) -> Iterator[Session]:
        """Load the original or the result. That comes after the model that runs once, if there is one."""
        with session(self._file(model, names, "model.onnx"), self.before.size) as loaded:
            if model is self.after and self.once:
                with session(self._file(self.once[0], (), "once.onnx"), self.before.size) as first:
                    yield chained(first, self.once[0].proto.graph, loaded)
            else:
                yield loaded

    def _file(self, model: StoredModel, names: Sequence[str], copy: str) -> Path:
        """Give the model's own file if that gives the values with those names, and else a copy that does."""
        path = model.path
        has_names = set(names) <= {info.name for info in model.proto.graph.output}
        if path and has_names and not text_format_of(path) and not path.is_symlink() and path.name.isprintable():
            return path
        return write_exposed(model, names, self.scratch / copy)

    def verdict(self, feed_sets: Iterable[Feeds], progress: Progress) -> Verdict:
        progress("checking", 0, 2)
        trials, rejections = self._run_original(feed_sets)
        if not trials:
            which = " on generated inputs (give your own with --check-inputs)" if self.generated else " on these inputs"
            which = "" if rejections[0].startswith("it does not load") else which
            return _unverified(
                f"the original does not run in onnxruntime{which}, so no values were compared: {rejections[0]}"
            )
        progress("checking", 1, 2)
        if failure := self._run_result(trials):
            return _failed(f"FAILED: the original runs, but the result does not: {failure}")
        return self._judged(trials, rejections)

    def _run_original(self, feed_sets: Iterable[Feeds]) -> tuple[list[_Trial], list[str]]:
        """Give the sets that the original accepts, and why it rejects the others."""
        trials, rejections = list[_Trial](), list[str]()
        with self._session(self.before, self.outputs + self.inner + self.feeding.cut) as loaded:

            def attempt(kind: Kind, feeds: Feeds) -> None:
                answer = loaded.run(self.feeding.for_original(feeds))
                if isinstance(answer, str):
                    rejections.append(answer)
                else:
                    trials.append(_Trial(kind, feeds, answer, {}))

            for feeds in feed_sets:
                attempt(Kind.ORDINARY, feeds)
                if self.generated and len(trials) == ENOUGH_SETS:
                    break
            if self.generated and trials:
                trusts_names = self.optimization and self.optimization.run.options.trust_dim_names
                for feeds in () if trusts_names else unequal_inputs(self.feeding.graph, trials[0].feeds):
                    attempt(Kind.UNEQUAL_AXES, feeds)
                for kind, feeds in extreme_inputs(self.module, trials[0].feeds):
                    attempt(kind, feeds)
        return trials, rejections

    def _run_result(self, trials: Sequence[_Trial]) -> str | None:
        """Run the result, and say why if that fails. Its own files give the outputs, and a copy any inner values."""
        for names in (self.inner, []) if self.inner else ([],):
            with self._session(self.after, names) as loaded:
                for trial in trials:
                    answer = loaded.run(self.feeding.for_result(trial.feeds, trial.want))
                    if isinstance(answer, str):
                        return answer if trial.kind is Kind.ORDINARY else f"on {trial.kind}, {answer}"
                    trial.got.update(answer)
        return None

    def _judged(self, trials: Sequence[_Trial], rejections: Sequence[str]) -> Verdict:
        outputs, ordinary = self.outputs, [trial for trial in trials if trial.kind is Kind.ORDINARY]
        rows = {name: self._row(name, trials) for name in outputs + self.inner}
        table = tuple(row for name, row in rows.items() if name in outputs or not row.ok)
        sets = f"{len(ordinary)} set{'s' * (len(ordinary) > 1)} of {'generated ' if self.generated else ''}inputs"
        if wrong := next((row for row in rows.values() if not row.ok), None):
            trial = next((trial for trial in trials if not self._row(wrong.name, [trial]).ok), None)
            first = (trial and self._first_divergence(trial)) or wrong.name
            on = sets if trial is None or trial.kind is Kind.ORDINARY else trial.kind
            return _failed(f'FAILED on {on}: "{first}" is the first value to diverge{self._blame(first)}', table, first)
        random = [name for name in outputs if rows[name].note]
        also = f" and {len(self.inner)} values that its random part reads" if self.inner else ""
        if len(random) == len(outputs):
            why = f"the original is random, so only its outputs' types and ranks{also} were compared, on {sets}"
            return _unverified(why, table)
        blank = [name for name in outputs if not any(holds_values(trial.want[name]) for trial in ordinary)]
        if len({*random, *blank}) == len(outputs):
            why = f"on {sets} the original gives only NaN or empty tensors, so no values were compared"
            return _unverified(why, table)
        parts = [f"passed on {sets}"]
        if blank:
            parts.append(f"{listing(blank, 3)} held only NaN or nothing")
        if random:
            parts.append(f"of the random {listing(random, 3)} only type and rank{also} were compared")
        if rejections and not self.generated:
            parts.append(f"the original rejects {len(rejections)} more: {rejections[0]}")
        return Verdict(True, False, printable("; ".join(parts)), table)

    def _row(self, name: str, trials: Sequence[_Trial]) -> Comparison:
        samples = [Sample(trial.want[name], trial.got[name], trial.kind) for trial in trials]
        row = compared(name, samples, self.tolerance)
        if not row.ok and self.values.get(name) in self.random:
            same_type = all(type_of(sample.want) == type_of(sample.got) for sample in samples)
            return Comparison(name, same_type, None, "random" if same_type else "another type or rank")
        return row

    def _first_divergence(self, trial: _Trial) -> str | None:
        names, answers = [name for name in self.common if self.values[name] not in self.random], []
        fed = self.feeding.for_original(trial.feeds), self.feeding.for_result(trial.feeds, trial.want)
        for model, feeds in zip((self.before, self.after), fed):
            with self._session(model, names) as loaded:
                answers.append(loaded.run(feeds))
        match answers:
            case [dict() as want, dict() as got]:
                exposed = trial._replace(want=want, got=got)
                return next((name for name in names if not self._row(name, [exposed]).ok), None)
        return None

    def _blame(self, name: str) -> str:
        if not self.optimization or name not in self.values:
            return ""
        return blame(self.optimization.run, self.values[name], set(self.common))
