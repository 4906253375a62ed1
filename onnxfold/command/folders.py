"""A folder as IN: each model in it is optimized, and the other files are copied. One bad model stops no other."""

import gc
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from folding.errors import OnnxFoldError, format_size, listing, printable
from folding.graph.indexing import count_nodes
from folding.storage.drafts import check_target
from folding.storage.files import same_file
from folding.storage.model import StoredModel
from folding.storage.reading import read_model
from folding.storage.writing import Progress
from onnxfold.checking.sizes import fed_inputs
from onnxfold.command import narrowing
from onnxfold.command.arguments import keywords_of
from onnxfold.command.exports import check_output, copy_file, files_in, is_model, make_folder, may_hold_originals
from onnxfold.command.streams import DIFFERENT, DONE, UNUSABLE, UNVERIFIED, message_of, say, standard_output
from onnxfold.command.terminal import NO_SUGGESTION, Note, Row, percent_change, print_table, progress_bar
from onnxfold.command.work import check_and_save, exit_code, optimize, options_of, outcome_of
from onnxfold.optimization import Optimization, is_page, load_with, write_report
from onnxfold.reporting.latency import Latency
from onnxfold.reporting.report import FORMAT, Status
from onnxfold.reporting.suggestions import Suggestion
from onnxfold.version import __version__
from passes.options import Options

_FROM_BEST_TO_WORST = (DONE, UNVERIFIED, UNUSABLE, DIFFERENT)
_HEAD = ("model", "nodes", "after", "bytes", "after", "arithmetic", "time", "check", "status")


@dataclass
class _Outcome:
    """What is kept of one model's run. The graph itself is freed before the next model is read."""

    name: str
    code: int = UNUSABLE
    row: Row = (*[""] * (len(_HEAD) - 2), "ERROR")
    problems: list[str] = field(default_factory=list)
    suggestions: tuple[Suggestion, ...] = ()
    sizes: list[str] = field(default_factory=list)  # of the dynamic axes, for the arithmetic and the time
    explanation: str = ""
    written: list[Path] = field(default_factory=list)
    reports: dict[bool, dict[str, Any]] = field(default_factory=dict)  # the data of the page, and of the JSON report


def work_on_folder(args: Namespace) -> int:
    """Do all that the arguments ask for, and give the worst exit code."""
    folder, output, options = args.input, args.output, options_of(args)
    if args.precompute_to:
        raise OnnxFoldError("--precompute-to names one file, so it cannot be used with a folder")
    files = files_in(folder, output)
    if not (models := list(filter(is_model, files))):
        raise OnnxFoldError(f"{folder}: is a folder without any .onnx file")
    names, weights = _survey(folder, models)
    narrowing.check_names(options, list(names.values()))
    copied = [file for file in files if not is_model(file) and (folder / file).resolve() not in weights]
    if output:
        check_output(folder, output, files, copied)
        make_folder(output)
    for path in args.report or ():
        check_target(path)
        own = (*(folder / file for file in files), *(output / file for file in files if output))
        is_old_report = path.suffix.lower() in (".html", ".htm", ".json") and _is_report(path)
        if any(same_file(path, file) for file in own) and not is_old_report:
            raise OnnxFoldError(f"the report would overwrite {path}")
    outcomes = []
    with progress_bar(not args.quiet) as progress:
        for number, file in enumerate(models, 1):
            label = printable(f"{number}/{len(models)} {file}")
            own_options = narrowing.narrowed(options, names[file]) if file in names else options
            outcomes.append(_handle(args, file, own_options, progress and _labelled(progress, label)))
            gc.collect()
    written = {path for outcome in outcomes for path in outcome.written}
    for file in copied if output else ():
        if output / file not in written:
            copy_file(folder / file, output / file)
    for path in args.report or ():
        _save_report(path, folder, options, outcomes)
    _tell(args, outcomes, len(copied))
    return max((outcome.code for outcome in outcomes), key=_FROM_BEST_TO_WORST.index)


def _survey(folder: Path, models: list[Path]) -> tuple[dict[Path, narrowing.Names], set[Path]]:
    """Give the names in each model that can be read, and the files that hold their weights."""
    names, weights = {}, set[Path]()
    for file in models:
        with suppress(OnnxFoldError), closing(read_model(folder / file)) as model:
            names[file] = narrowing.names_in(model.proto)
            weights.update(path.resolve() for path in model.data_files)
    return names, weights


def _is_report(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        head = file.read(512)
        return b"<title>onnxfold report" in head or head.startswith(b'{\n "format": ')
    return False


def _labelled(progress: Progress, label: str) -> Progress:
    return lambda doing, done, total: progress(f"{label}: {doing}", done, total)


def _handle(common: Namespace, file: Path, options: Options, progress: Progress | None) -> _Outcome:
    args = Namespace(**vars(common) | {"input": common.input / file, "output": common.output and common.output / file})
    outcome = _Outcome(printable(file.as_posix()))
    try:
        model = load_with(args.input, keywords_of(args, ["input_value"]))
        if args.check_inputs and not _fits(args.check_inputs, model):
            args.check_inputs, args.check = None, True
        if args.output:
            make_folder(args.output.parent)
        optimization = optimize(
            args, model, options, progress, bool(args.output) and may_hold_originals(common.input, common.output)
        )
        if args.explain is not None:
            with suppress(OnnxFoldError):  # another model has that node
                outcome.explanation = optimization.explain(args.explain, with_suggestions=args.quiet)
        check_and_save(args, optimization, progress)
        _note(outcome, optimization, args)
    except Exception as error:
        outcome.problems = list(message_of(error))
    return outcome


def _fits(inputs: Path, model: StoredModel) -> bool:
    """Tell whether the file has an array for each input of a model. A file that cannot be read is an error."""
    from onnxfold.checking.inputs import read_arrays

    keys = {part for key in read_arrays(inputs) for part in (key, key.partition("/")[2])}
    return all(info.name in keys for info in fed_inputs(model.proto.graph))


def _note(outcome: _Outcome, optimization: Optimization, args: Namespace) -> None:
    verdict, latency, work, module = (
        optimization.verdict,
        optimization.latency,
        optimization.arithmetic,
        optimization.run.module,
    )
    outcome.code, outcome.written, outcome.sizes = exit_code(verdict), optimization.written, optimization.assumed_sizes
    nodes = (f"{sum(counts.values()):,}" for counts in (module.node_counts, count_nodes(module)))
    sizes = map(format_size, (optimization.model.size, optimization.size))
    arithmetic = (percent_change(work.before, work.after) or "same") if work.is_known else "unknown"
    time = f"{latency.ratio:.2f} +/- {latency.noise:.2f}" if isinstance(latency, Latency) else ""
    check = (
        "not run"
        if verdict is None
        else {DONE: "passed", DIFFERENT: "FAILED", UNVERIFIED: "NOT VERIFIED"}[outcome.code]
    )
    outcome.row = (
        *nodes,
        *sizes,
        arithmetic,
        time,
        check,
        "FAILED" if outcome.code == DIFFERENT else optimization.status,
    )
    outcome.problems = [*optimization.warnings, *optimization.overflows]
    outcome.problems += [f"the time was not measured: {latency}"] if isinstance(latency, str) else []
    if verdict is not None and not verdict.ok:
        outcome.problems += [f"check {verdict.summary}", outcome_of(optimization, args.output)]
    outcome.suggestions = () if outcome.code == DIFFERENT else optimization.suggestions
    for page in set(map(is_page, args.report or ())):
        outcome.reports[page] = optimization.page(outcome.name) if page else optimization.report().to_dict()


def _save_report(path: Path, folder: Path, options: Options, outcomes: list[_Outcome]) -> None:
    models = [
        {
            "name": each.name,
            "error": None if each.reports else "\n".join(each.problems),
            **each.reports.get(is_page(path), {}),
        }
        for each in outcomes
    ]
    status = Status.SUCCESS if any(model.get("status") == Status.SUCCESS for model in models) else Status.NOT_CHANGED
    head = {"format": FORMAT, "version": __version__, "options": options.given(), "status": status}
    write_report(path, head | {"name": folder.resolve().name, "models": models})


def _tell(args: Namespace, outcomes: list[_Outcome], copies: int) -> None:
    with standard_output():
        if not args.quiet:
            rows = [_HEAD, *((outcome.name, *outcome.row) for outcome in outcomes)]
            columns = [column for column in zip(*rows) if any(column[1:])]
            print_table(list(zip(*columns)), _notes(args.output, outcomes, copies))
        for outcome in outcomes:
            if outcome.explanation:
                print(f"\n{outcome.name}:\n{outcome.explanation}")
    for outcome in outcomes:
        for problem in outcome.problems:
            say(f"{outcome.name}: {problem}")
    if args.explain and not any(outcome.explanation for outcome in outcomes):
        raise OnnxFoldError(f'no model in the folder has a node or value "{args.explain}"')


def _notes(output: Path | None, outcomes: list[_Outcome], copies: int) -> Iterator[Note]:
    count = sum(bool(outcome.written) for outcome in outcomes)
    files = f"{count} of {len(outcomes)} models and {copies} other file{'' if copies == 1 else 's'}"
    if sizes := dict.fromkeys(size for outcome in outcomes for size in outcome.sizes):
        yield "sizes", [f"the figures are for {listing(sizes, 6)} (--check-dim sets other sizes)"]
    yield "wrote", [f"{output}: {files}" if output else "nothing"]
    best: dict[str, list[str]] = {}
    pairs = [(each, outcome.name) for outcome in outcomes for each in outcome.suggestions]
    for suggestion, name in sorted(pairs, key=lambda pair: -pair[0].share):
        best.setdefault(suggestion.option, []).append(f"  on {name}, it {suggestion.detail}")
    lines = []
    for option, (first, *others) in list(best.items())[:3]:
        lines += [option, first]
        if others:
            lines.append(f"  it also helps {len(others)} other model{'s' if others[1:] else ''}")
    yield "try next", lines or [NO_SUGGESTION]
