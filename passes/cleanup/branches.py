"""If(known condition) -> the nodes of the branch that runs."""

from folding.errors import NotChanged, Reason
from folding.graph.claims import repeats_axis_name
from passes.run import Run

_KEEPS_SIZES_APART = NotChanged(
    Reason.RUNTIMES_DISAGREE,
    "without it, onnxruntime could mix up two input axes of one name; --inline-functions lets it be removed",
)


def inline_branches(run: Run) -> None:
    taken, module = run.sweep.taken, run.module
    if not taken:
        return
    # onnxruntime shares no buffer across an If. In a function, no annotation could then keep two sizes apart.
    spares_functions = not run.options.trust_dim_names and repeats_axis_name(module)
    # Outer ones first: those in a branch that is dropped may have been decided for just one step of a loop.
    for node in [node for node in module.nodes() if node in taken]:
        if spares_functions and node.graph.root is not module.graph:
            node.remark = _KEEPS_SIZES_APART
        elif node.alive:
            results = {old: new for old, new in zip(node.outputs, taken[node].sink.inputs) if old}
            run.log.examples.offer("branch", [node], list(taken[node]), results)
            run.log.credits[node] = "branch"
            run.editor.inline(node, taken[node], run.budget.affords_name)
    run.collect("branch")
