"""Run both models on the same inputs, compare their outputs, and trace a difference to the change behind it."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto

from folding.dtypes import is_float
from folding.errors import OnnxFoldError, listing, printable
from folding.graph.indexing import Indexer
from folding.graph.ir import Module, Node, Value, callee_of
from folding.storage.model import StoredModel
from folding.storage.text import text_format_of
from folding.storage.writing import Progress
from onnxfold.checking.inputs import Unfeedable, generated_inputs, given_inputs
from onnxfold.checking.runtime import Feeds, OutputsOrFailure, require_runtime, run_model, write_exposed
from onnxfold.checking.verdict import Comparison, Verdict
from onnxfold.optimization import Optimization, PathLike, load
from onnxfold.reporting.report import success_remark, successes

_ENOUGH = 4  # sets of generated inputs
_TOLERANCES = {8: 1e-6, 4: 1e-4, 2: 1e-2, 1: 0.25}  # relative, by the bytes of a float
_NOISE = 1e-6  # absolute: onnxruntime's Sigmoid and Erf are this far off however small their results


def compare(
    original: ModelProto | PathLike,
    result: Optimization | ModelProto | PathLike,
    inputs: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Progress | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Verdict:
    require_runtime()
    if not all(tolerance is None or tolerance >= 0 for tolerance in (rtol, atol)):
        raise OnnxFoldError("a tolerance must be a number from 0 up")
    before, after = load(original), result.model if isinstance(result, Optimization) else load(result)
    graph = after.proto.graph
    try:
        given = Path(inputs) if isinstance(inputs, str | os.PathLike) else inputs
        feed_sets = list(generated_inputs(graph, shapes or {})) if given is None else given_inputs(graph, given)
    except Unfeedable as error:
        return _unverified(f"{error}, so no values were compared; give inputs with --check-inputs")
    with TemporaryDirectory(prefix="onnxfold-") as scratch:
        check = _Check(before, after, result if isinstance(result, Optimization) else None, Path(scratch), rtol, atol)
        return check.verdict(feed_sets, generated=inputs is None, progress=progress or (lambda *_: None))


def _unverified(why: str, outputs: Sequence[Comparison] = ()) -> Verdict:
    return Verdict(False, False, printable(f"NOT VERIFIED: {why}"), tuple(outputs))


class _Check:
    def __init__(
        self,
        before: StoredModel,
        after: StoredModel,
        optimization: Optimization | None,
        scratch: Path,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self.before, self.after, self.optimization, self.scratch = before, after, optimization, scratch
        self.rtol, self.atol = rtol, atol
        self.module = Indexer(before).index()
        self.values = {v.name: v for node in self.module.graph for v in node.outputs if v}
        self.random = _random_values(self.module)
        defined = _defined(after.proto.graph)
        self.common = [name for name in self.values if name in defined]

    def _run(
        self, model: StoredModel, names: Sequence[str], feed_sets: Sequence[Feeds], enough: int = -1
    ) -> list[OutputsOrFailure]:
        path = model.path
        is_as_read = model is not (self.optimization and self.optimization.model) and path and not text_format_of(path)
        has_names = set(names) <= {info.name for info in model.proto.graph.output}
        if not (path and is_as_read and has_names and not path.is_symlink()):
            path = write_exposed(model, names, self.scratch / "model.onnx")
        return run_model(path, feed_sets, self.scratch, enough)

    def verdict(self, feed_sets: list[Feeds], generated: bool, progress: Progress) -> Verdict:
        outputs = [info.name for info in self.after.proto.graph.output]
        if unknown := [name for name in outputs if name not in _defined(self.before.proto.graph)]:
            return Verdict(False, True, printable(f"FAILED: the original has no output {listing(unknown)}"))
        chosen = self.optimization and self.optimization.run.options.outputs
        if not chosen and (lost := [info.name for info in self.before.proto.graph.output if info.name not in outputs]):
            return Verdict(False, True, printable(f"FAILED: the result has no output {listing(lost)}"))
        # Where outputs are random, the values that the random part reads are compared too.
        inner = [name for name in self.common if self._feeds_random(self.values[name]) and name not in outputs]
        progress("checking", 0, 2)
        answers = self._run(self.before, outputs + inner, feed_sets, _ENOUGH if generated else -1)
        runs = [(feeds, answer) for feeds, answer in zip(feed_sets, answers) if isinstance(answer, dict)]
        failure = next((answer for answer in answers if isinstance(answer, str)), "")
        if not runs:
            which = " on generated inputs (give your own with --check-inputs)" if generated else " on these inputs"
            which = "" if failure.startswith("it does not load") else which
            return _unverified(
                f"the original does not run in onnxruntime{which}, so no values were compared: {failure}"
            )
        progress("checking", 1, 2)
        got = self._run(self.after, inner, [feeds for feeds, _ in runs])
        if failures := [answer for answer in got if isinstance(answer, str)]:
            return Verdict(False, True, printable(f"FAILED: the original runs, but the result does not: {failures[0]}"))
        pairs = [(want, answer) for (_, want), answer in zip(runs, got) if isinstance(answer, dict)]
        rows = {name: self._row(name, pairs) for name in outputs + inner}
        table = tuple(row for name, row in rows.items() if name in outputs or not row.ok)
        sets = f"{len(runs)} set{'s' * (len(runs) > 1)} of {'generated ' * generated}inputs"
        if wrong := next((row for row in rows.values() if not row.ok), None):
            feeds = next(feeds for (feeds, _), pair in zip(runs, pairs) if not self._row(wrong.name, [pair]).ok)
            first = self._first_divergence(feeds) or wrong.name
            summary = f'FAILED on {sets}: "{first}" is the first value to diverge{self._blame(first)}'
            return Verdict(False, True, printable(summary), table, first)
        random = [name for name in outputs if rows[name].note]
        also = f" and {len(inner)} values that its random part reads" * bool(inner)
        if len(random) == len(outputs):
            return _unverified(
                f"the original is random, so only its outputs' types and ranks{also} were compared, on {sets}", table
            )
        blank = [name for name in outputs if not any(_holds_values(want[name]) for want, _ in pairs)]
        if len({*random, *blank}) == len(outputs):
            return _unverified(
                f"on {sets} the original gives only NaN or empty tensors, so no values were compared", table
            )
        summary = f"passed on {sets}"
        summary += f"; {listing(blank, 3)} held only NaN or nothing" * bool(blank)
        summary += f"; of the random {listing(random, 3)} only type and rank{also} were compared" * bool(random)
        summary += f"; the original rejects {len(feed_sets) - len(runs)} more: {failure}" * (
            not generated and len(runs) < len(feed_sets)
        )
        return Verdict(True, False, printable(summary), table)

    def _feeds_random(self, value: Value) -> bool:
        readers = (output for node in value.uses for output in node.outputs)
        return value not in self.random and bool(self.random) and any(output in self.random for output in readers)

    def _row(self, name: str, pairs: Sequence[tuple[Feeds, Feeds]]) -> Comparison:
        rows = [self._compared(name, want[name], got[name]) for want, got in pairs]
        sizes = [row.largest_difference for row in rows if row.largest_difference is not None]
        wrong = next((row for row in rows if not row.ok), None)
        if wrong and self.values.get(name) in self.random:
            same_type = all(_type_of(want[name]) == _type_of(got[name]) for want, got in pairs)
            return Comparison(name, same_type, None, "random" if same_type else "another type or rank")
        return Comparison(name, wrong is None, max(sizes, default=None), wrong.note if wrong else "")

    def _compared(self, name: str, want: Any, got: Any) -> Comparison:
        if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
            want, got = (np.array([mapping[key] for key in want]) for mapping in (want, got))
            want, got = (array.astype(np.float32) if array.dtype.kind == "f" else array for array in (want, got))
        if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
            return self._row(name, [({name: a}, {name: b}) for a, b in zip(want, got)])
        if not isinstance(want, np.ndarray) or not isinstance(got, np.ndarray):
            same = want is None and got is None
            return Comparison(name, same, None, "" if same else "another type or length")
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            return Comparison(name, False, None, f"{want.dtype}{list(want.shape)} became {got.dtype}{list(got.shape)}")
        if want.dtype == object:
            return Comparison(name, np.array_equal(want, got), None)
        with np.errstate(all="ignore"):
            a, b = (array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) for array in (want, got))
            equal = (want == got) | (np.isnan(a) & np.isnan(b))
            gaps = np.where(equal, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
            if is_float(want.dtype):
                rtol = _TOLERANCES[want.dtype.itemsize] if self.rtol is None else self.rtol
                ordinary = np.abs(a[np.abs(a) < 1e4])  # the huge values of a mask must not widen the tolerance
                atol = max(rtol * ordinary.max(initial=0), _NOISE) if self.atol is None else self.atol
                equal |= np.isfinite(gaps) & (gaps <= atol + rtol * np.abs(a))
        return Comparison(name, bool(equal.all()), float(gaps.max(initial=0)))

    def _first_divergence(self, feeds: Feeds) -> str | None:
        names = [name for name in self.common if self.values[name] not in self.random]
        match [self._run(model, names, [feeds]) for model in (self.before, self.after)]:
            case [[dict() as want], [dict() as got]]:
                return next((name for name in names if not self._compared(name, want[name], got[name]).ok), None)
        return None

    def _blame(self, name: str) -> str:
        """The changes that lie between a value and the last values before it that both models have."""
        if not self.optimization or name not in self.values:
            return ""
        changes = [success_remark(*change) for change in successes(self.optimization.run)]
        remarks = {output: remark for remark in changes for output in remark.outputs}
        suspects: dict[str, None] = {}
        pending, seen, common = deque([self.values[name]]), set[Node](), set(self.common)
        while pending and len(suspects) < 3:
            node = pending.popleft().producer
            if node and node not in seen:
                seen.add(node)
                inner = (inner for graph in node.subgraphs.values() for inner in graph.walk())
                for remark in (remarks.get(v.name) for each in (node, *inner) for v in each.outputs if v):
                    if remark:
                        how = "the fold" if remark.rule == "fold" else f"the rule {remark.rule}"
                        suspects[
                            f'{how} {"of" if remark.rule == "fold" else "on"} {remark.op_type} "{remark.node}"'
                        ] = None
                pending += (value for value in node.reads() if value.name not in common)
        if not suspects:
            return "; its node was not changed, so it amplifies rounding before it: try --exact"
        return f", after {listing(suspects, 3)}"


def _defined(graph: GraphProto) -> set[str]:
    names = {name for node in graph.node for name in node.output}
    return names | {tensor.name for tensor in graph.initializer} | {info.name for info in graph.input}


def _holds_values(output: Any) -> bool:
    if isinstance(output, np.ndarray):
        return bool((output == output).any())
    return any(map(_holds_values, output)) if isinstance(output, list) else output is not None


def _type_of(value: Any) -> object:
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value)


def _random_values(module: Module) -> set[Value]:
    """The values of the main graph that depend on a random op."""

    def is_random(node: Node, calls: frozenset[object]) -> bool:
        signature, key = node.operation.signature, callee_of(node)
        if node.kind == "Dropout":
            training = node.inputs[2] if len(node.inputs) > 2 else None
            return training is not None and (training.tensor is None or bool(training.tensor.array().any()))
        bodies = [
            *node.subgraphs.values(),
            *([module.functions[key]] if key in module.functions.keys() - calls else []),
        ]
        return bool(signature and signature.random) or any(is_random(n, calls | {key}) for body in bodies for n in body)

    random: set[Value] = set()
    for node in module.graph:
        if is_random(node, frozenset()) or not random.isdisjoint(node.reads()):
            random.update(filter(None, node.outputs))
    return random
