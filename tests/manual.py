"""The parts of the docs that come from the code. `python -m manual` rewrites them."""

import argparse
import contextlib
import io
import re
import shlex
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import examples
from onnx import defs

import cli
from folding.kernels.registry import all_kernels
from folding.ops import contrib
from onnxfold import Reason
from onnxfold.command.arguments import make_parser
from onnxfold.optimization import Optimization, load
from onnxfold.reporting.causes import way_out
from onnxfold.reporting.drawing import svg_of
from passes import rules as rewrites
from passes.examples import sketch
from passes.lowering.removal import LOWERINGS
from passes.options import Options
from passes.pipeline import FOLDING_PASSES, rewriting_passes

RULES = (*rewrites.RULES, *LOWERINGS)
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MEASURED = re.compile(r"(?m)^(time +| +the largest difference is | +no value differs).*")  # These lines vary.


def operators():
    versions, families = defaultdict(list), defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain and not schema.deprecated:
            versions[schema.name].append(schema.since_version)
    for op_type, kernels in sorted(all_kernels().items()):
        if own := sorted(v for v in versions[op_type] if any(v in kernel.versions for kernel in kernels)):
            family = kernels[0].function.__module__.rpartition(".")[2]
            missing = ", ".join(str(v) for v in sorted(versions[op_type]) if v not in own)
            families[family].append(f"{op_type} (not {missing})" if missing else op_type)
    yield from ("| Family | Ops |", "|---|---|")
    for family, op_types in sorted(families.items()):
        yield f"| {'*reference*' if family == 'referenced' else family} | {', '.join(op_types)} |"


def _pattern(rule):
    return rule.function.__doc__.splitlines()[0].replace("->", "→").replace("*", "\\*").replace("<", "\\<")


def rules():
    for family in sorted({rule.family for rule in rewrites.RULES}):
        yield f"- `{family}`"
        for rule in sorted(rule for rule in rewrites.RULES if rule.family == family):
            yield f"  - `{rule.name}`{'' if rule.exact else '†'}: {_pattern(rule)}"


def _lowerings(is_fused):
    yield from ("| Ops | Rule | Formula |", "|---|---|---|")
    rows = [
        ([kind.rpartition("::")[2] for kind in rule.roots if ("::" in kind) == is_fused], rule)
        for rule in LOWERINGS[1:]
    ]
    for op_types, rule in sorted((sorted(own), rule) for own, rule in rows if own):
        yield f"| {', '.join(op_types)} | `{rule.name}`{'' if rule.exact else '†'} | {_pattern(rule)} |"


def without_lowering():
    lowered = {kind for rule in LOWERINGS[1:] for kind in rule.roots} | {"Constant", "Loop", "Scan"}
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain and not schema.deprecated}
    fused = (op_type for op_type in contrib.OPS[contrib.DOMAIN] if f"{contrib.DOMAIN}::{op_type}" not in lowered)
    yield from ("| Domain | Ops |", "|---|---|", f"| Standard | {', '.join(sorted(standard - lowered))} |")
    yield f"| `{contrib.DOMAIN}` | {', '.join(sorted(fused))} |"


def conversions():
    yield from ("| To opset | Examples | Converted | Refused | Wrong |", "|---:|---:|---:|---:|---:|")
    yield from (examples.table_row(opset, examples.conversions(opset)) for opset in (13, 11, 9))


def flags():
    for group in make_parser()._action_groups:
        if actions := [action for action in group._group_actions if action.help != argparse.SUPPRESS]:
            title = {"positional arguments": "paths", "options": "help"}.get(group.title, group.title)
            yield from (f"| {title.capitalize()} | |", "|---|---|")
            for action in actions:
                names = [
                    f"`{' '.join(filter(None, (name, action.metavar)))}`" for name in action.option_strings or [""]
                ]
                yield f"| {', '.join(names)} | {action.help[0].upper()}{action.help[1:]}. |"
            yield ""


def reasons():
    """The comments and docstrings of `Reason`."""
    source = (ROOT / "folding/errors.py").read_text("utf-8").partition("class Reason")[2].partition("\nclass ")[0]
    found = re.findall(r'(?m)^    # (.*)|^    \w+ = "(\w+)"\n    """(.*)"""', source)
    for title, code, meaning in found:
        if title:
            yield from ("", f"## {title}", "", "| Code | Meaning | To fix this, use |", "|---|---|---|")
        else:
            option = way_out(Reason(code)) or _OPTIONS.get(code, "")
            yield f"| `{code}` | {meaning} | {f'`{option}`' if option.startswith('--') else option} |"


# These depend on the node, so the product's own table lacks them.
_OPTIONS = {
    "runtime_input": "--input-value NAME=VALUE",
    "dynamic_axis": "--dim NAME=SIZE",
    "unknown_shape": "--trust-shapes",
}
TABLES = {
    "operators": operators,
    "rules": rules,
    "lowerings": lambda: _lowerings(False),
    "fused": lambda: _lowerings(True),
    "without_lowering": without_lowering,
    "flags": flags,
    "reasons": reasons,
}


def picture(name):
    """The whole graph of one of the example models, before and after."""
    panels = {}
    for heading, skipped in (("Before", [*FOLDING_PASSES, *rewriting_passes()]), ("After", [])):
        graph = Optimization(load(ROOT / f"models/{name}.onnxtxt"), Options(skip_passes=skipped)).run.module.graph
        panels[heading] = sketch(list(graph), [(value.name, value) for value in graph.sink.inputs], 20, with_sizes=True)
    return svg_of(panels) + "\n"


def pictures_in(text):
    return re.findall(r"pictures/(\w+)\.svg", text)


@contextlib.contextmanager
def like_a_checkout():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "models", "models")
        Path("build").mkdir()
        yield


def transcript(block):
    """The commands of a console block, each with what it prints now."""
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        for line in re.findall(r"(?m)^\$ .*", block):
            print(line)
            cli.main(shlex.split(line)[2:])
    return printed.getvalue()


def current(text, tables=TABLES):
    def table(match):
        return (
            match[1] + "".join(f"{line}\n" for line in tables[match[2]]()) + match[3]
            if match[2] in tables
            else match[0]
        )

    text = re.sub(r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", table, text)
    with like_a_checkout():
        return re.sub(r"(?s)(```console\n)(.*?)(```)", lambda match: match[1] + transcript(match[2]) + match[3], text)


if __name__ == "__main__":
    for page in PAGES:
        text = current(old := page.read_text("utf-8"), TABLES | {"conversions": conversions})
        if MEASURED.sub("", text) != MEASURED.sub("", old):
            page.write_text(text, "utf-8")
        for name in pictures_in(text):
            (ROOT / f"docs/pictures/{name}.svg").write_text(picture(name), "utf-8")
