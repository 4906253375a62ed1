"""Keep onnxruntime from taking two sizes for equal only because their input axes have one name.

It carries the inputs' names through the graph by inference, and reuses the buffer of one value for another of the same
names. If the sizes differ, the run fails. A simpler graph lets the names travel further, so folding would bring that
about. But an annotation wins over inference. So the size that most values have keeps the name, and each other gets
one of its own, in the form `unk__N` that ONNX gives to unknown sizes and that tract passes over.
"""

from collections import Counter
from collections.abc import Callable
from itertools import count

from onnx import ValueInfoProto

from folding.graph.annotations import correct, declared_dims, fixed_size, label_of_size
from folding.graph.ir import Module, Value
from folding.shapes.dims import Dim, Expr, is_static

_CARELESS_SLICE = 10  # the opset in which ONNX infers that a dynamic axis keeps its name when it is cut


def separate_names(module: Module, affords: Callable[[int], bool]) -> None:
    """Annotate the values at which such sizes enter the graph, as far as bytes allow, and mend older annotations."""
    doubtful = {name for name, size in module.named_sizes.items() if size is None}
    if not doubtful and not (module.graph.opset == _CARELESS_SLICE and _has_dynamic_axes(module)):
        return
    values = [v for node in module.graph.walk() for v in node.outputs if v and v.fact.dtype and not v.is_output]
    names, spent = _names(module, values, doubtful), 0
    for value in values:
        shape = value.fact.shape or ()
        entering = [size for size in shape if size in names and _enters_at(value, size, names[size] in doubtful)]
        entering += _sliced_sizes(value)
        if not entering and not (value.info and any(size in names for size in shape)):
            continue
        info = ValueInfoProto(name=value.name)
        if value.info:
            info.CopyFrom(value.info)
        correct(info, value.fact, {}, complete=bool(entering), inner=True)
        for dim, size in zip(declared_dims(info) or (), shape):
            if size in names and (size in entering or dim.dim_param in doubtful):
                dim.dim_param = names[size]
        growth = info.ByteSize() - (value.info.ByteSize() if value.info else -3)
        if affords(spent + growth):
            value.info, spent = info, spent + growth


def _has_dynamic_axes(module: Module) -> bool:
    """Tell whether inference meets a dynamic axis, even one whose size the graph has proved to be fixed."""
    declared = (dim for info in module.model.proto.graph.input for dim in declared_dims(info) or ())
    values = (value for node in module.graph.walk() for value in node.outputs if value)
    return None in map(fixed_size, declared) or not all(is_static(value.fact.shape) for value in values)


def _names(module: Module, values: list[Value], doubtful: set[str]) -> dict[Dim, str]:
    """Choose a name for each size that inference would give a doubtful one."""
    counts = Counter(size for value in values for size in value.fact.shape or () if isinstance(size, Expr))
    graphs = [graph.proto for graph in module.graph.graphs()]
    infos = [info for graph in graphs for field in (graph.input, graph.output, graph.value_info) for info in field]
    taken = {dim.dim_param for info in infos if isinstance(info, ValueInfoProto) for dim in declared_dims(info) or ()}
    unused = (name for number in count() if (name := f"unk__{number}") not in taken)
    names: dict[Dim, str] = {}
    for size, _ in counts.most_common():
        if (label := label_of_size(size)) in doubtful:
            names[size] = next(unused) if label in names.values() else label
    for cut in (size for value in values for size in _sliced_sizes(value)):
        if isinstance(cut, Expr) and cut not in names:
            names[cut] = next(unused)
    return names


def _sliced_sizes(value: Value) -> list[Dim]:
    """List the sizes that a Slice has cut, if inference may give them the names of the whole axes."""
    node = value.producer
    data = node.inputs[0] if node and node.kind == "Slice" and node.operation.version == _CARELESS_SLICE else None
    pairs = zip(data.fact.shape or (), value.fact.shape or ()) if data else ()
    return [after for before, after in pairs if after != before]


def _enters_at(value: Value, size: Dim, keeps_name: bool) -> bool:
    """Tell whether inference could not give the value the right name from the inputs of its node."""
    assert value.producer
    sources = [given for given in value.producer.inputs if given and size in (given.fact.shape or ())]
    if keeps_name:  # a broadcast of two names has none
        return not sources
    return not sources or any(given.producer is None or given.is_output for given in sources)
