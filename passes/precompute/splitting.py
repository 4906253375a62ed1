"""Split the optimized model for `--precompute`. If `states` stays the same while `tokens` changes:

                                          once:  k = MatMul(states, w)
    k = MatMul(states, w)         ->
    y = MatMul(tokens, k)                 each run, with k as an input:  y = MatMul(tokens, k)

`cut.py` chooses the values that pass, `declaring.py` names them, and `folding/graph/pairs.py` edits the protos.
Neither half is optimized again: alone, the first would not see the ops of the second that are sensitive to rounding.
"""

from collections.abc import Collection
from shlex import quote
from typing import NamedTuple

from onnx import ValueInfoProto

from folding.analysis.dependence import CHANCE, input_bits, other_axes, sources_of_nodes, steady_nodes
from folding.errors import OnnxFoldError, listing
from folding.graph import pairs
from folding.graph.ir import Node, Value, label_of
from folding.storage.model import StoredModel
from passes.cleanup.pruning import drop_unused_functions
from passes.next_tools.default_session import weight_that_needs_whole_model
from passes.precompute.cut import choose_cut, why_it_cannot_pass
from passes.precompute.declaring import declarations, readable_names
from passes.run import Run


class Split(NamedTuple):
    once: StoredModel  # the first model
    passed: list[ValueInfoProto]
    first: list[Node]  # the nodes of the first model
    moved: list[Node]  # those of them that the second model does without


def split(run: Run) -> Split:
    """Move the steady work out of the run's model, which has been written back, into a new one."""
    module, model = run.module, run.module.model
    graph, proto = module.graph, model.proto.graph
    if model.proto.training_info:
        raise OnnxFoldError("--precompute cannot split a model that holds a training algorithm")
    if weight := weight_that_needs_whole_model(module):
        raise OnnxFoldError(
            f'nothing can be precomputed: in a split model, onnxruntime might round what "{weight.name}" multiplies '
            "to 8 bits; --fold-quantized stores that weight as floats"
        )
    declared = {info.name for info in proto.input}  # an option may have dropped some
    graph.inputs = [value for value in graph.inputs if value.name in declared]
    inputs = {value: bit for value, bit in input_bits(module).items() if value.name in run.options.precompute}
    sources = sources_of_nodes(module, doubting=True)
    steady = steady_nodes(sources, sum(inputs.values()))
    passed, moved = choose_cut(graph, inputs, steady)
    if not moved:
        raise OnnxFoldError(_why_nothing(run, sources, run.options.precompute))
    for value, bit in inputs.items():
        if not any(sources[node] & bit for node in moved):
            run.interface.warnings.append(_why_nothing(run, sources, [value.name]))

    names = readable_names(module, proto, passed)
    pairs.rename_values(proto, names)
    for value in passed:
        value.name = names.get(value.name, value.name)
    infos, once = declarations(module, proto, passed), model.copied()
    pairs.first_half(once.proto, run.options.precompute, infos)
    results = {name for node in once.proto.graph.node for name in node.output}
    first = [node for node in steady if any(value and value.name in results for value in node.outputs)]
    pairs.second_half(model.proto, run.options.precompute, infos, _remove(run, inputs, passed, moved, results))
    return Split(once, infos, first, moved)


def _remove(run: Run, inputs: Collection[Value], passed: list[Value], moved: list[Node], first: set[str]) -> set[str]:
    """Make the index that of the second model, which the report describes. Give the names that it no longer computes.

    Nodes on constants go too, if only the `first` model reads their results.
    """
    graph, leaving = run.module.graph, dict.fromkeys(moved)
    gone = set[str]()
    for node in reversed(list(graph)):
        values = [value for value in node.outputs if value]
        is_unread = not any(value.uses for value in values) and any(value.name in first for value in values)
        if node in leaving or is_unread:
            gone.update(value.name for value in values)
            run.editor.remove(node)
            run.log.credits[node] = "precompute"
    graph.inputs = [value for value in graph.inputs if value not in inputs]
    for value in passed:
        run.editor.make_input(value)
    drop_unused_functions(run)
    run.collect("precompute")
    return gone


def _why_nothing(run: Run, sources: dict[Node, int], names: Collection[str]) -> str:
    """Say why no work on these inputs moves, by the first node that depends on them and on something else."""
    module, bits = run.module, input_bits(run.module)
    own, chosen = (sum(bit for v, bit in bits.items() if v.name in some) for some in (names, run.options.precompute))
    start = "nothing can be precomputed from " + listing(f'"{name}"' for name in names)
    results = (v for node, found in sources.items() if found & own and not found & ~chosen for v in node.outputs if v)
    for value in results:
        if why := why_it_cannot_pass(value, needs_rank=True):
            return f'{start}: "{value.name}" {why}'
    node = next((node for node, found in sources.items() if found & own and found & ~chosen), None)
    if node is None:
        return f"{start}: the model does too little work on it"
    where = f'{node.operation.op_type} "{label_of(node)}"'
    if sources[node] & ~chosen == CHANCE:
        return f"{start}: {where} is random or unknown to onnxfold, or reads the result of such an op"
    other = next(value for value, bit in bits.items() if bit & sources[node] & ~chosen)
    loose = steady_nodes(sources_of_nodes(module, doubting=True, by_shapes=False), chosen)
    flags = " ".join(
        f"--dim {quote(f'{axis.name}=N')}" for axis in other_axes(loose, run.options.precompute) if axis.name
    )
    advice = f"; it needs only a size of that input, so try {flags}" if flags and node in loose else ""
    advice = "; --freeze-initializers takes such defaults as constants" if other in module.graph.stored else advice
    return f'{start}: {where} also depends on the input "{other.name}"{advice}'
