"""What `--trust-dim-names` would gain, found by trying it on the result."""

from collections import Counter
from dataclasses import replace

from folding.errors import listing, printable
from folding.graph.indexing import count_nodes
from folding.storage.model import StoredModel
from passes.run import Run
from passes.stages import run_passes


def explain_names(run: Run, result: StoredModel) -> str:
    """Give a paragraph on the nodes that would go if axes of one name were equal, or nothing if none would."""
    names = [f'"{name}"' for name, size in run.module.named_sizes.items() if size is None]
    if not names or run.options.distinct_dims or run.options.trust_dim_names:
        return ""
    before = Counter(count_nodes(run.module))
    options = replace(run.options.for_result(before), trust_dim_names=True, skip_passes=sorted(run.skipped))
    after = Counter(count_nodes(run_passes(result.copied(), options)[0].module))
    if after.total() >= before.total():
        return ""
    ops, count = ", ".join(op for op, _ in (before - after).most_common(3)), before.total() - after.total()
    lines = (
        f"Several input axes are named {listing(names, 4)}, and the graph does not prove them equal.",
        f"If they are always equal, --trust-dim-names would remove {count} more nodes, such as {ops}.",
    )
    return "\n".join(map(printable, lines))
