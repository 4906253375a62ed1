"""The `onnxfold` command: its arguments and exit codes."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

DONE, DIFFERENT, UNUSABLE, INTERRUPTED = 0, 1, 2, 130

EXAMPLES = """\
examples:
  onnxfold model.onnx small.onnx                 fold and simplify
  onnxfold model.onnx small.onnx --check         and compare the two in onnxruntime
  onnxfold model.onnx --explain                  what holds nodes back? (writes nothing)
  onnxfold model.onnx b1.onnx --dim batch=1      fix an axis, so that more folds
  onnxfold model.onnx --report report.html       one page with all the details

exit codes: 0 done, changed or not; 1 --check found a difference; 2 bad usage or file"""


class UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="onnxfold",
        usage="onnxfold IN [OUT] [options]",
        description="Fold the constants of an ONNX model, and say why for each node that has to stay.",
        epilog=EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=30),
        allow_abbrev=False,
    )

    def flag(*names: str, help: str) -> None:
        group.add_argument(*names, action="store_true", help=help)

    def listed(name: str, metavar: str, help: str) -> None:
        group.add_argument(name, action="append", metavar=metavar, help=help)

    def alias(*names: str, **how: Any) -> None:
        """A flag of onnxsim or onnxslim; docs/switching.md lists them."""
        parser.add_argument(*names, help=argparse.SUPPRESS, default=argparse.SUPPRESS, **how)

    parser.add_argument(
        "input", metavar="IN", nargs="?", type=Path, help="the model: .onnx, or a text form such as .onnxtxt"
    )
    parser.add_argument("output", metavar="OUT", nargs="?", type=Path, help="the result; without it nothing is written")
    parser.add_argument("--version", action="store_true", help="show the version and exit")

    group = parser.add_argument_group("what may be touched")
    listed("--only-ops", "A,B", "only nodes of these op types")
    listed("--skip-ops", "A,B", "no nodes of these op types")
    listed("--keep", "GLOB", "no nodes whose name matches")
    listed("--skip-passes", "A,B", "leave out these passes or rules")
    group.add_argument("--max-growth", metavar="SIZE", help="let the file grow this much (10MB, 1.5GiB)")
    flag("--exact", help="no fold or rewrite that can change a bit")
    flag("--freeze-initializers", help="take initializers that are also inputs as constants")
    flag("--fold-quantized", help="fold QuantizeLinear and DequantizeLinear too")
    flag("--inline-functions", help="replace calls of local functions by their bodies")

    group = parser.add_argument_group("shapes and interface")
    group.add_argument(
        "--input-shape", action="extend", nargs="+", metavar="NAME:SHAPE", help="fix an input's axes (x:1x3x224x224)"
    )
    listed("--dim", "NAME=SIZE", "fix every input axis of this name (batch=1)")
    listed("--outputs", "A,B", "keep only these values as outputs")
    flag("--trust-shapes", help="believe the file's inner shape annotations")
    flag("--distinct-dims", help="do not take input axes of one name as equal")
    flag("--write-shapes", help="store the inferred shapes as value_info")
    group.add_argument("--rank", type=int, metavar="R", help="specialise sharded slices for this rank")

    group = parser.add_argument_group("checking")
    flag("--check", help="compare the result with the original in onnxruntime")
    group.add_argument(
        "--check-inputs", type=Path, metavar="FILE.npz", help="check on these inputs, not generated ones"
    )
    group.add_argument("--rtol", type=float, metavar="X", help="relative tolerance (default: by dtype)")
    group.add_argument("--atol", type=float, metavar="X", help="absolute tolerance (default: by dtype and scale)")

    group = parser.add_argument_group("saving and reporting")
    flag("--external-data", help="put the weights in OUT.data")
    group.add_argument(
        "--explain", nargs="?", const="", metavar="NAME", help="why a node stayed; without NAME, rank the causes"
    )
    group.add_argument(
        "--report", action="append", type=Path, metavar="FILE", help="write a report: .html, or else JSON"
    )
    flag("-q", "--quiet", help="print no summary")

    alias("--overwrite-input-shape", "--input-shapes", dest="input_shape", action="extend", nargs="+")
    alias("--no-large-tensor", dest="size_threshold", nargs="?", const="1KB")
    alias("--size-threshold", dest="size_threshold")
    alias("--unused-output", dest="unused_outputs", action="extend", nargs="+")
    alias("--save-as-external-data", dest="external_data", action="store_true")
    alias("--model-check", dest="check", action="store_true")
    alias("--model-check-inputs", dest="check_inputs", type=Path)
    alias("--skip-constant-folding", "--no-constant-folding", dest="skip_passes", action="append_const", const="fold")
    alias("--skip-fuse-bn", dest="skip_passes", action="append_const", const="batch_norm_into_weights")
    return parser


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    from folding.errors import nearest

    parser = _parser()
    args, extra = parser.parse_known_intermixed_args(argv)
    if args.output and len(extra) == 1 and extra[0].isdecimal():  # onnxsim's third argument: how often to check
        args.check |= int(extra.pop()) > 0
    if extra:
        word = extra[0].partition("=")[0]
        flags = [name for name in parser._option_string_actions if word.startswith("-")]
        raise UsageError(f'unrecognized argument "{extra[0]}"{nearest(word, flags)}')
    shapes = args.input_shape or []
    for name in ("output", "input") if args.input is None else ("output",):  # the paths may follow a list of shapes
        if (
            getattr(args, name) is None
            and len(shapes) > 1
            and Path(shapes[-1]).suffix[1:2].isalpha()
            and ":" not in shapes[-1][2:]
        ):
            setattr(args, name, Path(shapes.pop()))
    if args.input is None:
        args.input, args.output = args.output, None
    if args.input is None and args.explain:  # the flag came first, and took the path for a name
        args.input, args.explain = Path(args.explain), ""
    if args.input is None and not args.version:
        raise UsageError("no model is given: onnxfold IN [OUT] [options]; --help lists the options")
    return args


def _options(args: argparse.Namespace, outputs: Sequence[str]) -> dict[str, Any]:
    from onnxfold.command.parsing import parse_dims, parse_list, parse_shapes, parse_size
    from onnxfold.switching import outputs_without

    flags = "exact freeze_initializers fold_quantized inline_functions trust_shapes distinct_dims write_shapes rank"
    options = {name: getattr(args, name) for name in flags.split()}
    for name in ("only_ops", "skip_ops", "skip_passes", "outputs"):
        if getattr(args, name) is not None:
            options[name] = parse_list(getattr(args, name))
    options["keep"] = [*(args.keep or ()), *parse_list(args.keep or ())]
    options["input_shape"], options["dim"] = parse_shapes(args.input_shape or ()), parse_dims(args.dim or ())
    if size := args.max_growth or getattr(args, "size_threshold", None):
        options["max_growth"] = parse_size(size)
    if "unused_outputs" in args:
        options["outputs"] = outputs_without(options.get("outputs") or outputs, parse_list(args.unused_outputs))
    return options


def _work(args: argparse.Namespace) -> int:
    from folding.storage.writing import check_target
    from onnxfold.command.terminal import print_summary, progress_bar
    from onnxfold.optimization import Optimization, load, options_from

    model = load(args.input)
    options = options_from(_options(args, [info.name for info in model.proto.graph.output]))
    reports = args.report or []
    for path in filter(None, (args.output, *reports)):
        check_target(path, model)
    for path in reports:
        if path.resolve() in [file.resolve() for file in (args.input, args.output, args.check_inputs) if file]:
            raise UsageError(f"the report would overwrite {path}")

    verdict = None
    with progress_bar(not args.quiet) as progress:
        optimization = Optimization(model, options, progress=progress)
        explanation = None if args.explain is None else optimization.explain(args.explain)
        if args.check or args.check_inputs or args.rtol is not None or args.atol is not None:
            from onnxfold.checking.check import compare

            verdict = compare(args.input, optimization, args.check_inputs, args.rtol, args.atol, progress)
        different = verdict is not None and verdict.differs
        if args.output and not different:
            optimization.save(args.output, args.external_data, progress)
    for path in reports:
        optimization.save_report(path)

    if not args.quiet:
        print_summary(
            optimization,
            verdict.summary if verdict is not None else "not run (--check compares the models in onnxruntime)",
        )
        if verdict is not None and verdict.outputs:
            print(f"\n{verdict.table()}")
    if explanation:
        print(explanation if args.quiet else f"\n{explanation}")
    if optimization.layout and optimization.layout.overflowed:
        _say(f"the result is over 2 GB, so its weights are in {next(iter(optimization.layout.files))}")
    if verdict is not None and (different or (args.quiet and not verdict.ok)):
        _say(f"check {verdict.summary}")
    return DIFFERENT if different else DONE


def _say(message: str) -> None:
    from folding.errors import printable

    print(f"onnxfold: {printable(message)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    from onnxfold import OnnxFoldError, __version__

    try:
        args = _arguments(argv)
        if args.version:
            print(f"onnxfold {__version__}")
            return DONE
        return _work(args)
    except (OnnxFoldError, UsageError) as error:
        _say(str(error))
    except MemoryError:
        _say("there is not enough memory for this model")
    return UNUSABLE


def run() -> NoReturn:
    """The command as a whole process. What it sets here would be rude in a library."""
    gc.disable()  # the graph is one large cycle that lives to the end: collections would only walk it again and again
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its threads costs more than folding's products do
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that unfinished files are removed, as on Ctrl-C
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = main()
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("onnxfold: interrupted", file=sys.stderr)
        code = INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        code = DONE
    sys.stderr.flush()
    os._exit(code)  # without freeing the graph, node by node


if __name__ == "__main__":
    run()
