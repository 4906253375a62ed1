"""Remove what nothing reads: nodes, constants and functions; and store equal constants once."""

from onnx import FunctionProto

from folding.graph.functions import default_nodes
from folding.graph.ir import FunctionKey, callee_of
from folding.storage.model import nodes_of
from passes.run import Run


def prune(run: Run) -> None:
    for root in run.module.roots():
        for graph in root.graphs():
            run.editor.suspect([value for value in graph.stored if not value.uses])
            run.editor.suspect([value for node in graph for value in node.outputs if value and not value.uses])
    run.collect("unused", forced=run.options.outputs is not None)


def share_constants(run: Run) -> None:
    for root in run.module.roots():
        for value in [value for graph in root.graphs() for value in graph.stored if value.tensor]:
            run.pool.add(value)
    run.collect("unused")


def drop_unused_functions(run: Run) -> None:
    module = run.module
    if not module.functions:
        return
    training = [graph for info in module.model.proto.training_info for graph in (info.initialization, info.algorithm)]
    pending = [callee_of(node) for node in module.graph.walk()]
    pending += [(node.domain, node.op_type, node.overload) for graph in training for node in nodes_of(graph.node)]
    used: set[FunctionKey] = set()
    while pending:
        if (key := pending.pop()) in module.functions and key not in used:
            used.add(key)
            body = module.functions[key]
            assert isinstance(body.proto, FunctionProto)
            pending += map(callee_of, body.walk())
            pending += [(node.domain, node.op_type, node.overload) for node in default_nodes(body.proto)]
    for key in [key for key in module.functions if key not in used]:
        run.editor.drop_function(key)
    run.collect("unused_function")
