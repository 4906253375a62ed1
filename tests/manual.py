"""The parts of the docs that come from the code. `python -m manual` rewrites them."""

import contextlib
import io
import re
import shlex
import tempfile
from collections import defaultdict
from pathlib import Path

from onnx import defs

import cli
from folding.kernels.registry import all_kernels
from passes import rules as rewrites
from passes.lowering.removal import LOWERINGS

RULES = (*rewrites.RULES, *LOWERINGS)
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def rules():
    for family in sorted({rule.family for rule in rewrites.RULES}):
        yield f"- `{family}`"
        for rule in sorted(rule for rule in rewrites.RULES if rule.family == family):
            pattern = rule.function.__doc__.splitlines()[0].replace("->", "→").replace("*", "\\*")
            yield f"  - `{rule.name}`{'' if rule.exact else '†'}: {pattern}"


def lowerings():
    standard = {schema.name for schema in defs.get_all_schemas() if not schema.domain and not schema.deprecated}
    lowered = {kind.rpartition("::")[2] for rule in LOWERINGS for kind in rule.roots}
    inexact = {kind.rpartition("::")[2] for rule in LOWERINGS for kind in rule.roots if not rule.exact}
    lowered |= {"Constant", "Loop", "Scan"}  # by passes of their own
    yield from ("| Lowering | Ops |", "|---|---|")
    for title, op_types in (("Exact", lowered - inexact), ("Not exact", inexact), ("None", standard - lowered)):
        yield f"| {title} | {', '.join(sorted(op_types))} |"


@contextlib.contextmanager
def like_a_checkout():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("models").symlink_to(ROOT / "models")
        Path("build").mkdir()
        yield


def transcript(block):
    """The commands of a console block, each with what it prints now."""
    with like_a_checkout(), contextlib.redirect_stdout(io.StringIO()) as printed:
        for line in re.findall(r"(?m)^\$ .*", block):
            print(line)
            assert cli.main(shlex.split(line)[2:]) == 0
    return printed.getvalue()


def current(text):
    tables = {"operators": operators, "rules": rules, "lowerings": lowerings}
    text = re.sub(
        r"(?s)(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda match: match[1] + "".join(f"{line}\n" for line in tables[match[2]]()) + match[3],
        text,
    )
    return re.sub(r"(?s)(```console\n)(.*?)(```)", lambda match: match[1] + transcript(match[2]) + match[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current(page.read_text(encoding="utf-8")), encoding="utf-8")
