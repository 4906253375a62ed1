"""If(known condition) -> the nodes of the branch that runs."""

from passes.run import Run


def inline_branches(run: Run) -> None:
    taken = run.sweep.taken
    # Outer ones first: those in a branch that is dropped may have been decided for just one step of a loop.
    for node in [node for node in run.module.nodes() if node in taken] if taken else ():
        if node.alive:
            results = {old: new for old, new in zip(node.outputs, taken[node].sink.inputs) if old}
            run.log.examples.offer("branch", [node], list(taken[node]), results)
            run.log.credits[node] = "branch"
            run.editor.inline(node, taken[node], run.budget.affords_name)
    run.collect("branch")
