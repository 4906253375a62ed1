"""Run both models on the same inputs, and say whether they agree.

They are compared twice. With onnxruntime's optimizations off, they must agree to the tolerances. In a default session,
the result must run wherever the original does, and agree with it about as well as that agrees with itself.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnx import AttributeProto, ModelProto

from folding.errors import OnnxFoldError, listing, printable
from folding.graph.indexing import Indexer
from folding.graph.ir import Value
from folding.graph.pairs import as_one
from folding.storage.model import StoredModel, nodes_of
from folding.storage.writing import Progress
from onnxfold.checking.extremes import Kind, extreme_inputs
from onnxfold.checking.feeding import Feeding
from onnxfold.checking.inputs import ENOUGH_SETS, InputSets, Unfeedable, input_sets, unequal_inputs
from onnxfold.checking.interface import defined, interface_change
from onnxfold.checking.leeway import allow_own_difference
from onnxfold.checking.models import Models, Trial
from onnxfold.checking.near_ties import follow_choices
from onnxfold.checking.runtime import Feeds, Mode, require_runtime
from onnxfold.checking.sizes import USUAL, VARIED, KnownSizes
from onnxfold.checking.tracing import blame, random_values
from onnxfold.checking.values import COMPARED, Sample, Tolerance, compared, holds_values, type_of
from onnxfold.checking.verdict import Comparison, Verdict
from onnxfold.optimization import Optimization, PathLike, load
from passes.options import Options

_IN_DEFAULT_SESSION = " in a default session, with onnxruntime's optimizations on"


def compare(
    original: ModelProto | PathLike | StoredModel,
    result: Optimization | ModelProto | PathLike | Sequence[ModelProto | PathLike],
    inputs: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Progress | None = None,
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
            given: Any = saved or (result if isinstance(result, list | tuple) else [result])
            after = [stack.enter_context(closing(load(each))) for each in given]
        if not 1 <= len(after) <= 2:
            raise OnnxFoldError("a result is one model, or the model that runs once and the one that takes its outputs")
        whole = as_one(after, before.proto.graph)
        optimization = result if isinstance(result, Optimization) else None
        options = optimization.run.options if optimization else Options()
        if change := interface_change(before.proto, whole, options):
            return _failed(f"FAILED: {change}")
        before, note = _in_full_precision(before, whole)
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="onnxfold-")))
        feeding = Feeding(before, whole.graph, options, optimization.run.interface.closed if optimization else {})
        models = Models(feeding, after[-1], after[0] if after[1:] else None, scratch)
        check = _Check(models, optimization, Tolerance(rtol, atol), generated=inputs is None)
        known = optimization.known_sizes if optimization else KnownSizes()
        try:
            sets = input_sets(feeding.graph, inputs, known, [USUAL, *VARIED] if known.axes else VARIED)
            verdict = check.verdict(sets, progress or (lambda *_: None))
        except Unfeedable as error:
            return _unverified(f"{error}, so no values were compared; give inputs with --check-inputs")
        return replace(verdict, summary=verdict.summary + note)


def _in_full_precision(original: StoredModel, result: ModelProto) -> tuple[StoredModel, str]:
    """Give the original to compare with, and a note for the summary if that is not quite the one that was given.

    `accuracy_level` lets onnxruntime round the input of a MatMulNBits to int8, which changes its result by a percent.
    The standard ops that replace such a node have no such attribute.
    """

    def levels(model: ModelProto) -> list[AttributeProto]:
        nodes = (node for node in nodes_of(model.graph.node) if node.op_type == "MatMulNBits")
        return [own for node in nodes for own in node.attribute if own.name == "accuracy_level" and own.i > 1]

    if not levels(original.proto) or any(node.op_type == "MatMulNBits" for node in nodes_of(result.graph.node)):
        return original, ""
    precise = original.copied()
    precise.path = None
    for attribute in levels(precise.proto):
        attribute.i = 0
    return precise, "; the original ran its MatMulNBits nodes in full precision, without their accuracy_level"


def _failed(summary: str, outputs: Sequence[Comparison] = (), first: str | None = None) -> Verdict:
    return Verdict(False, True, printable(summary), tuple(outputs), first)


def _unverified(why: str, outputs: Sequence[Comparison] = ()) -> Verdict:
    return Verdict(False, False, printable(f"NOT VERIFIED: {why}"), tuple(outputs))


class _Check:
    def __init__(
        self, models: Models, optimization: Optimization | None, tolerance: Tolerance, generated: bool
    ) -> None:
        self.models, self.feeding = models, models.feeding
        self.before, self.after = models.feeding.original, models.result
        self.optimization, self.tolerance, self.generated = optimization, tolerance, generated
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
        self.names = self.outputs + self.inner

    def _feeds_random(self, value: Value) -> bool:
        readers = (output for node in value.uses for output in node.outputs)
        return value not in self.random and bool(self.random) and any(output in self.random for output in readers)

    def verdict(self, inputs: InputSets, progress: Progress) -> Verdict:
        progress("checking", 0, 3)
        trials, rejections = self._run_original(inputs.sets)
        if not trials:
            advice = "choose other sizes with --check-dim, or give your own with --check-inputs"
            which = f" on generated inputs ({advice})" if self.generated else " on these inputs"
            which = "" if rejections[0].startswith("it does not load") else which
            return _unverified(
                f"the original does not run in onnxruntime{which}, so no values were compared: {rejections[0]}"
            )
        progress("checking", 1, 3)
        if failure := self._run_result(self.models, trials):
            return _failed(f"FAILED: the original runs, but the result does not: {failure}")
        plain = [replace(trial) for trial in trials]  # with the original's own choices
        self._allow_near_ties(self.models, trials)
        progress("checking", 2, 3)
        difference = self._difference(self.models, trials)
        if difference is None:
            difference = self._difference_by_default(plain)
        return self._agreement(trials, rejections, inputs.spare) if difference is None else difference

    def _run_original(self, feed_sets: Iterable[Feeds]) -> tuple[list[Trial], list[str]]:
        """Give the sets that the original accepts, and why it rejects the others."""
        trials, rejections = list[Trial](), list[str]()
        with self.models.session(self.before, self.names + self.feeding.cut) as loaded:

            def attempt(kind: Kind, feeds: Feeds) -> None:
                answer = loaded.run(self.feeding.for_original(feeds))
                if isinstance(answer, str):
                    rejections.append(answer)
                else:
                    trials.append(Trial(kind, feeds, answer))

            for feeds in feed_sets:
                attempt(Kind.ORDINARY, feeds)
                if self.generated and len(trials) == ENOUGH_SETS:
                    break
            if self.generated and trials:
                trusts_names = bool(self.optimization and self.optimization.run.options.trust_dim_names)
                for feeds in unequal_inputs(self.feeding.graph, trials[0].feeds, trusts_names):
                    attempt(Kind.UNEQUAL_AXES, feeds)
                for kind, feeds in extreme_inputs(self.module, trials[0].feeds):
                    attempt(kind, feeds)
        return trials, rejections

    def _run_result(self, models: Models, trials: Sequence[Trial]) -> str | None:
        """Run the result, and say why if that fails. Its own files give the outputs, and a copy any inner values."""
        for names in (self.inner, []) if self.inner else ([],):
            with models.session(self.after, names) as loaded:
                for trial in trials:
                    answer = loaded.run(self.feeding.for_result(trial.feeds, trial.want))
                    if isinstance(answer, str):
                        return answer if trial.kind is Kind.ORDINARY else f"on {trial.kind}, {answer}"
                    trial.got.update(answer)
        return None

    def _allow_near_ties(self, models: Models, trials: Sequence[Trial]) -> None:
        differing = [trial for trial in trials if not all(self._row(name, [trial]).ok for name in self.names)]
        follow_choices(models, [trial for trial in differing if trial.kind in COMPARED], self.names, self.tolerance)

    def _difference_by_default(self, plain: Sequence[Trial]) -> Verdict | None:
        """Run the trials again in a default session, and give the verdict if the result fails there."""
        models = replace(self.models, mode=Mode.DEFAULT)
        with models.session(self.before, self.names + self.feeding.cut) as loaded:
            answers = [
                (each, loaded.run(self.feeding.for_original(each.feeds))) for each in plain if each.kind in COMPARED
            ]
        pairs = [(each, Trial(each.kind, each.feeds, want)) for each, want in answers if not isinstance(want, str)]
        trials = [trial for _, trial in pairs]
        if trials and (failure := self._run_result(models, trials)):
            return _failed(f"FAILED{_IN_DEFAULT_SESSION}: the original runs, but the result does not: {failure}")
        for name in self.names:
            allow_own_difference(pairs, name)
        self._allow_near_ties(models, trials)
        return self._difference(models, trials)

    def _sets(self, trials: Sequence[Trial]) -> str:
        count = sum(trial.kind is Kind.ORDINARY for trial in trials)
        return f"{count} set{'s' * (count > 1)} of {'generated' if self.generated else 'given'} inputs"

    def _difference(self, models: Models, trials: Sequence[Trial]) -> Verdict | None:
        """Give the verdict if a value differs."""
        rows = [self._row(name, trials) for name in self.names]
        if (wrong := next((row for row in rows if not row.ok), None)) is None:
            return None
        trial = next((trial for trial in trials if not self._row(wrong.name, [trial]).ok), None)
        on = self._sets(trials) if trial is None or trial.kind is Kind.ORDINARY else trial.kind
        table = [row for row in rows if row.name in self.outputs or not row.ok]
        if models.mode is Mode.DEFAULT:  # showing the inner values would undo the fusions that are at fault
            return _failed(f'FAILED on {on}{_IN_DEFAULT_SESSION}: "{wrong.name}" differs', table)
        first = (trial and not trial.moved and self._first_divergence(trial)) or wrong.name
        return _failed(f'FAILED on {on}: "{first}" is the first value to diverge{self._blame(first)}', table, first)

    def _agreement(self, trials: Sequence[Trial], rejections: Sequence[str], spare: Sequence[str]) -> Verdict:
        """Give the verdict on trials in which no value differs."""
        outputs, ordinary = self.outputs, [trial for trial in trials if trial.kind is Kind.ORDINARY]
        rows, sets = {name: self._row(name, trials) for name in outputs}, self._sets(trials)
        table = tuple(rows.values())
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
        if moved := sum(trial.moved for trial in trials):
            parts.append(f"{moved:,} near-tie{'s' * (moved > 1)} moved, where an op chose among nearly equal values")
        if spare:
            parts.append(f"the model has no input {listing(spare, 3)}, so that was not used")
        if blank:
            parts.append(f"{listing(blank, 3)} held only NaN or nothing")
        if random:
            parts.append(f"of the random {listing(random, 3)} only type and rank{also} were compared")
        if rejections and not self.generated:
            parts.append(f"the original rejects {len(rejections)} more: {rejections[0]}")
        return Verdict(True, False, printable("; ".join(parts)), table, near_ties=moved)

    def _row(self, name: str, trials: Sequence[Trial]) -> Comparison:
        samples = [Sample(trial.want[name], trial.got[name], trial.kind) for trial in trials]
        row = compared(name, samples, self.tolerance)
        if not row.ok and self.values.get(name) in self.random:
            same_type = all(type_of(sample.want) == type_of(sample.got) for sample in samples)
            return Comparison(name, same_type, None, "random" if same_type else "another type or rank")
        return row

    def _first_divergence(self, trial: Trial) -> str | None:
        names, answers = [name for name in self.common if self.values[name] not in self.random], []
        fed = self.feeding.for_original(trial.feeds), self.feeding.for_result(trial.feeds, trial.want)
        for model, feeds in zip((self.before, self.after), fed):
            with self.models.session(model, names) as loaded:
                answers.append(loaded.run(feeds))
        match answers:
            case [dict() as want, dict() as got]:
                exposed = replace(trial, want=want, got=got)
                return next((name for name in names if not self._row(name, [exposed]).ok), None)
        return None

    def _blame(self, name: str) -> str:
        if not self.optimization or name not in self.values:
            return ""
        return blame(self.optimization.run, self.values[name], set(self.common))
