"""What the command does with one model: optimize it, check it, save it, and print the summary."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from onnx import GraphProto

from folding.errors import OnnxFoldError
from folding.graph.interface import value_names
from folding.storage.drafts import check_target
from folding.storage.files import same_file
from folding.storage.model import StoredModel
from folding.storage.writing import Progress
from onnxfold.checking.verdict import Verdict
from onnxfold.command.arguments import keywords_of
from onnxfold.command.globbing import refuse_second_input
from onnxfold.command.parsing import parse_list, parse_shapes
from onnxfold.command.streams import DIFFERENT, DONE, UNVERIFIED, say, standard_output
from onnxfold.command.terminal import print_summary, progress_bar
from onnxfold.keywords import Keywords
from onnxfold.optimization import Optimization, load_with, options_from, targets
from onnxfold.peers.request import ALL_REWRITES, Request
from passes.options import Options


def work(args: Namespace) -> int:
    """Do all that the arguments ask for with one model, and give the exit code."""
    model = load_with(args.input, keywords_of(args, ["input_value"]))
    _settle_output(args, model.proto.graph)
    with progress_bar(not args.quiet) as progress:
        optimization = optimize(args, model, options_of(args), progress)
        explanation = None if args.explain is None else optimization.explain(args.explain, with_suggestions=args.quiet)
        check_and_save(args, optimization, progress)
    for path in args.report or ():
        optimization.save_report(path)
    outcome, verdict = outcome_of(optimization, args.output), optimization.verdict
    with standard_output():
        if not args.quiet:
            print_summary(optimization, outcome)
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
    return exit_code(verdict)


def options_of(args: Namespace) -> Options:
    if args.check_dim and args.check_inputs:
        raise OnnxFoldError("--check-dim and --check-inputs both give the sizes of the inputs: use only one of them")
    return options_from(keywords_of(args, Keywords.__annotations__))


def optimize(
    args: Namespace, model: StoredModel, options: Options, progress: Progress | None, is_suspect: bool = False
) -> Optimization:
    """Make sure that the files may be written, and then optimize the model and time it."""
    args.request = request = _peer_request(args)
    model.option_files |= {*request.files, *([args.check_inputs] if args.check_inputs else [])}
    options = request.prepare(model, options)
    outputs = targets(args.output, model, options) if args.output else []
    if args.precompute_to and not outputs:
        raise OnnxFoldError("--precompute-to needs OUT too: the two models are of use only together")
    for path in args.report or ():
        check_target(path, model)
        if any(same_file(path, file) for file in (args.input, *outputs)):
            raise OnnxFoldError(f"the report would overwrite {path}")
    optimization = Optimization(model, options, request.folding_only, progress)
    if args.output:
        refuse_second_input(args.input, args.output, optimization, is_suspect)
    optimization.set_inputs(args.check_inputs or request.feeds(optimization.interface), request.test_shapes)
    optimization.time()
    return optimization


def check_and_save(args: Namespace, optimization: Optimization, progress: Progress | None) -> None:
    """Write the result if there is an OUT, unless a check of the very files finds a difference."""

    def agrees(saved: Sequence[Path] = ()) -> bool:
        if not (args.check or args.check_inputs or args.rtol is not None or args.atol is not None):
            return True
        from onnxfold.checking.check import compare

        original = args.request.freed or args.input
        optimization.verdict = compare(
            original, optimization, optimization.inputs, args.rtol, args.atol, progress, saved
        )
        return not optimization.verdict.differs

    if args.output:
        optimization.save(args.output, args.external_data, progress, accept=agrees)
    else:
        agrees()


def exit_code(verdict: Verdict | None) -> int:
    return DONE if verdict is None or verdict.ok else DIFFERENT if verdict.differs else UNVERIFIED


def outcome_of(optimization: Optimization, output: Path | None) -> str:
    """Say in one line what became of the model."""
    verdict, run = optimization.verdict, optimization.run
    if verdict is None or verdict.ok:
        return optimization.status
    if not verdict.differs:
        return f"{optimization.status}, but NOT VERIFIED" + (f": {output} is written" if optimization.plans else "")
    advice = ""
    if verdict.first_divergence and run.log.magnified:
        advice = "; the cause may be the rounding that the warning names, so check on real inputs with a larger --rtol"
    elif verdict.first_divergence and not run.options.exact and (run.sweep.approximations or not run.log.is_exact):
        advice = "; try --exact, which keeps every bit"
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
