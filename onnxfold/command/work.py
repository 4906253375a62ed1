"""What the command does with a model: optimize, check, save, and tell."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import GraphProto

from folding.errors import OnnxFoldError
from folding.graph.interface import value_names
from folding.graph.pairs import as_one
from folding.storage.drafts import check_target
from folding.storage.files import same_file
from onnxfold.command.arguments import keywords_of
from onnxfold.command.globbing import refuse_second_input
from onnxfold.command.parsing import parse_list, parse_shapes
from onnxfold.command.streams import say, standard_output
from onnxfold.command.terminal import print_summary, progress_bar
from onnxfold.keywords import Keywords
from onnxfold.optimization import Optimization, load_with, options_from, targets
from onnxfold.peers.request import ALL_REWRITES, Request

if TYPE_CHECKING:
    from onnxfold.checking.verdict import Verdict


def work(args: Namespace) -> "Verdict | None":
    """Do all that the arguments ask for, and give the verdict of the check if there was one."""
    model = load_with(args.input, keywords_of(args, ["input_value"]))
    _settle_output(args, model.proto.graph)
    request = _peer_request(args)
    model.option_files |= {*request.files, *([args.check_inputs] if args.check_inputs else [])}
    options = request.prepare(model, options_from(keywords_of(args, Keywords.__annotations__)))
    reports = args.report or []
    outputs = targets(args.output, model, options) if args.output else []
    if args.precompute_to and not outputs:
        raise OnnxFoldError("--precompute-to needs OUT too: the two models are of use only together")
    for path in reports:
        check_target(path, model)
        if any(same_file(path, file) for file in (args.input, *outputs)):
            raise OnnxFoldError(f"the report would overwrite {path}")

    verdict: Verdict | None = None
    with progress_bar(not args.quiet) as progress:
        optimization = Optimization(model, options, request.folding_only, progress)
        if args.output:
            refuse_second_input(args.input, args.output, optimization)
        explanation = None if args.explain is None else optimization.explain(args.explain)
        fed = as_one(optimization.models, model.proto.graph).graph
        if options.time:
            optimization.time(args.check_inputs or request.feeds(fed), request.test_shapes)

        def agrees(saved: Sequence[Path] = ()) -> bool:
            nonlocal verdict
            if args.check or args.check_inputs or args.rtol is not None or args.atol is not None:
                from onnxfold.checking.check import compare

                original, inputs = request.freed or args.input, args.check_inputs or request.feeds(fed)
                tolerances = args.rtol, args.atol
                verdict = compare(original, optimization, inputs, *tolerances, progress, request.test_shapes, saved)
            return verdict is None or not verdict.differs

        if args.output:
            optimization.save(args.output, args.external_data, progress, accept=agrees)
        else:
            agrees()
    optimization.verdict = verdict
    for path in reports:
        optimization.save_report(path)
    outcome = _outcome(optimization, verdict, args.output)
    with standard_output():
        if not args.quiet:
            print_summary(optimization, verdict, outcome)
        if explanation:
            print(explanation if args.quiet else f"\n{explanation}")
    for warning in optimization.warnings if args.quiet else optimization.run.interface.warnings:
        say(warning)
    if args.quiet and isinstance(optimization.latency, str):
        say(f"the time was not measured: {optimization.latency}")
    for overflow in optimization.overflows:
        say(overflow)
    if verdict is not None and not verdict.ok:
        say(f"check {verdict.summary}")
        say(outcome)
    return verdict


def _outcome(optimization: Optimization, verdict: "Verdict | None", output: Path | None) -> str:
    """Say in one line what became of the model."""
    if verdict is None or verdict.ok:
        return optimization.status
    if not verdict.differs:
        return f"{optimization.status}, but NOT VERIFIED" + (f": {output} is written" if optimization.plans else "")
    run = optimization.run
    may_be_rounding = (
        verdict.first_divergence and not run.options.exact and (run.sweep.approximations or not run.log.is_exact)
    )
    advice = "; --exact keeps every bit, and may pass" if may_be_rounding else ""
    return f"FAILED the check: {f'{output} was not' if output else 'nothing was'} written{advice}"


def _settle_output(args: Namespace, graph: GraphProto) -> None:
    """Decide whether the B of `IN --outputs A B` is a second name or the result's path. Only the model can tell."""
    if (word := args.name_or_output) and not set(parse_list([word])) & value_names(graph):
        args.outputs.remove(word)
        args.output = Path(word)


def _peer_request(args: Namespace) -> Request:
    skipped = [name for word in args.skipped_optimizers for name in parse_list([word]) or [ALL_REWRITES]]
    request = Request(dict(parse_shapes(args.onnxslim_shapes)), parse_list(args.unused_outputs), skipped)
    request.add_onnxsim_shapes(parse_shapes(args.onnxsim_shapes))
    request.add_test_inputs(args.test_inputs)
    for word in args.model_check_inputs:
        args.check = True
        if word.lower().endswith(".npz"):
            args.check_inputs = Path(word)
        else:
            request.add_test_inputs([word])
    return request
