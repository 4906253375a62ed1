"""The command's flags, and the library's keywords that they stand for. Nothing here loads NumPy."""

import argparse
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from folding.errors import OnnxFoldError, nearest
from onnxfold.command.parsing import (
    parse_dims,
    parse_list,
    parse_shapes,
    parse_size,
    parse_steady_inputs,
    parse_values,
    parse_words,
)
from onnxfold.peers.advice import advice_on
from onnxfold.peers.flags import add_peer_flags

EXAMPLES = """\
examples:
  onnxfold model.onnx small.onnx                fold and simplify
  onnxfold model.onnx small.onnx --check        also compare the two in onnxruntime
  onnxfold model.onnx --explain                 say why nodes are kept, and write nothing
  onnxfold model.onnx b1.onnx --dim batch=1     fix a dynamic axis, so that more is folded
  onnxfold model.onnx old.onnx --opset 13       convert to another opset
  onnxfold export/ fast/ --report report.html   optimize a folder, and draw what changed

exit codes:
  0  done, whether or not the model was changed
  1  --check found a difference
  2  an option or a file cannot be used
  3  --check could not compare any values"""

_MODEL_FILE = re.compile(r"(?i).*\.(onnx\w*|textproto|prototxt|pbtxt|txtpb|pb|json|ort|bin)")

# For each option that argparse leaves as words, the function that reads them.
_PARSERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("only_ops", "skip_ops", "avoid_ops", "skip_passes"), parse_words),
    **dict.fromkeys(("inputs", "outputs"), parse_list),  # the name of a value may hold a space
    "precompute": parse_steady_inputs,
    "keep": lambda words: [*words, *parse_list(words)],  # a name may hold a comma
    "input_shape": parse_shapes,
    **dict.fromkeys(("dim", "check_dim"), parse_dims),
    "input_value": parse_values,
    "max_growth": lambda text: parse_size(text) if text else None,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OnnxFoldError(message)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="onnxfold",
        usage="onnxfold IN [OUT] [options]",
        description="Fold the constants of an ONNX model, simplify it, and say why a node was kept.",
        epilog=EXAMPLES,
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=30),
        allow_abbrev=False,
        add_help=False,
    )

    def flag(*names: str, help: str) -> None:
        group.add_argument(*names, action="store_true", help=help)

    def listed(name: str, metavar: str, help: str) -> None:
        group.add_argument(name, action="extend", nargs="+", metavar=metavar, help=help)

    parser.add_argument(
        "input",
        metavar="IN",
        nargs="?",
        type=Path,
        help="a model (.onnx, or a text form such as .onnxtxt), or a folder of models",
    )
    parser.add_argument(
        "output", metavar="OUT", nargs="?", type=Path, help="where to write the result; without it, nothing is written"
    )
    parser.add_argument("-h", "--help", action="store_true", help="show this help and exit")
    parser.add_argument("--version", action="store_true", help="show the version and exit")

    group = parser.add_argument_group("what may be changed")
    listed("--only-ops", "OP", "change only nodes of these op types")
    listed("--skip-ops", "OP", "do not change nodes of these op types")
    listed("--avoid-ops", "OP", "replace these ops, or all ops of a domain, by other ops")
    group.add_argument("--opset", type=int, metavar="N", help="convert the model to this opset, from 9 up")
    group.add_argument("--max-rank", type=int, metavar="N", help="rewrite inner values that have more than N axes")
    listed("--keep", "GLOB", "do not change nodes whose name matches this pattern")
    listed("--skip-passes", "NAME", "do not run these passes or rules")
    group.add_argument("--max-growth", metavar="SIZE", help="let the file grow by this much, such as 10MB")
    flag("--exact", help="make no change that rounds differently")
    flag("--freeze-initializers", help="treat initializers that are also inputs as constants")
    flag("--fold-quantized", help="fold QuantizeLinear and DequantizeLinear too")
    flag("--tie-weights", help="store a weight and its transpose only once")
    flag("--inline-functions", help="replace calls of local functions by their bodies")

    group = parser.add_argument_group("shapes and interface")
    listed("--input-shape", "NAME:SHAPE", "fix the shape of an input, as in x:1x3x224x224")
    listed("--dim", "NAME=SIZE", "fix every input axis of this name, as in batch=1")
    listed("--input-value", "NAME=VALUE", "make an input a constant, as in sr=16000 or x=FILE.npy")
    listed("--inputs", "NAME", "make these values the only inputs")
    listed("--outputs", "NAME", "make these values the only outputs")
    listed("--output-slice", "'NAME[...]'", "compute only this part of an output, as in 'logits[:, -1:]'")
    flag("--drop-unread-inputs", help="remove the inputs that nothing reads")
    listed("--precompute", "NAME", "move the work on these inputs into a second model, which runs once")
    group.add_argument(
        "--precompute-to",
        type=Path,
        metavar="FILE",
        help="where to write that model (default: for the result step.onnx, it is step.once.onnx)",
    )
    flag("--trust-shapes", help="rely on the shape annotations inside the model")
    flag("--trust-dim-names", help="assume that input axes with the same name are equal")
    flag("--distinct-dims", help="do not fix the axes of the same name in other inputs")
    flag("--write-shapes", help="store the inferred shapes as value_info")
    group.add_argument("--rank", type=int, metavar="R", help="compute sharded OneFlow slices for this device")

    group = parser.add_argument_group("checking")
    flag("--check", help="compare the result with the original in onnxruntime")
    flag("--time", help="time the original and the result in onnxruntime")
    group.add_argument(
        "--check-inputs",
        type=Path,
        metavar="FILE.npz",
        help="check and time on these inputs, instead of generated ones",
    )
    listed("--check-dim", "NAME=SIZE", "check, time and estimate at these sizes, without fixing the axes")
    group.add_argument("--rtol", type=float, metavar="X", help="the relative tolerance of the check")
    group.add_argument("--atol", type=float, metavar="X", help="the absolute tolerance of the check")

    group = parser.add_argument_group("saving and reporting")
    flag("--external-data", help="put the weights in OUT.data")
    group.add_argument(
        "--explain",
        nargs="?",
        const="",
        metavar="NAME",
        help="say why this node was kept; without NAME, rank all causes",
    )
    group.add_argument(
        "--report",
        action="extend",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="write a report: a web page for .html, and otherwise JSON",
    )
    flag("-q", "--quiet", help="print no summary")

    add_peer_flags(parser)
    return parser


def read_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser, words = make_parser(), sys.argv[1:] if argv is None else argv
    args, extra = parser.parse_known_intermixed_args(_spread(parser, words, _is_model_file))
    if args.input is None or not os.path.exists(args.input):  # it may be in a list, with an unusual extension
        spread = _spread(parser, words, lambda word: _is_model_file(word) or os.path.isfile(word))
        args, extra = parser.parse_known_intermixed_args(spread)
    if args.help or args.version:
        return args
    if args.output and len(extra) == 1 and extra[0].isdecimal():  # onnxsim's third argument: how often to check
        args.check |= int(extra.pop()) > 0
    if extra:
        unknown = next((word for word in extra if word.startswith("-")), extra[0])
        name = unknown.partition("=")[0]
        if not name.startswith("-"):
            raise OnnxFoldError(f'unrecognized argument "{unknown}"')
        own = [flag for flag, action in parser._option_string_actions.items() if action.help != argparse.SUPPRESS]
        raise OnnxFoldError(advice_on(name) or f'unrecognized argument "{unknown}"{nearest(name, own)}')
    if args.input is None and args.explain:  # the flag came first, and took the path for a name
        args.input, args.explain = Path(args.explain), ""
    if args.input is None:
        raise OnnxFoldError("no model is given: onnxfold IN [OUT] [options]; --help lists the options")
    seconds = [second for flag, second in zip(words, words[2:]) if flag == "--outputs" and second in args.outputs]
    args.name_or_output = seconds[0] if len(seconds) == 1 and args.output is None else None
    return args


def _spread(parser: argparse.ArgumentParser, words: Sequence[str], is_path: Callable[[str], bool]) -> list[str]:
    """`--flag a b m.onnx` as `--flag=a --flag=b m.onnx`: argparse would take the path for one more item."""
    spread, rest = [], deque(words)
    while rest and rest[0] != "--":
        word = rest.popleft()
        count = getattr(parser._option_string_actions.get(word), "nargs", None)
        items: list[str] = []
        while count in ("+", "*") and rest and not rest[0].startswith("-"):
            if (items or count == "*") and (is_path(rest[0]) or not _may_go_on(word, rest[0])):
                break
            items.append(rest.popleft())
        spread += [f"{word}={item}" for item in items] or [f"{word}=" if count == "*" else word]
    return [*spread, *rest]


def _is_model_file(word: str) -> bool:
    """Any extension will not do, since values have names like `present.0.key`."""
    return bool(_MODEL_FILE.fullmatch(word)) and ":" not in os.path.splitdrive(word)[1]


def _may_go_on(flag: str, word: str) -> bool:
    """Tell whether a word has the form of a further item for this flag. If it has not, it is IN or OUT."""
    has_colon = ":" in os.path.splitdrive(word)[1]
    if "shape" in flag:
        return has_colon or not Path(word).suffix[1:2].isalpha()
    if flag == "--output-slice":
        return "[" in word
    if flag in ("--dim", "--check-dim", "--input-value"):
        return has_colon or "=" in word
    return flag != "--report" or word.lower().endswith((".html", ".htm"))


def keywords_of(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Give the value of each of these options that the command line sets. Its flag has the option's name."""
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    return {name: _PARSERS[name](value) if name in _PARSERS else value for name, value in given.items()}
