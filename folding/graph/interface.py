"""The options that change a model's inputs and outputs. They edit the protos before these are indexed."""

from collections.abc import Callable, Collection, Mapping, MutableSequence, Sequence
from typing import TypeVar

from onnx import GraphProto, ModelProto, TensorShapeProto, TypeProto, ValueInfoProto

from folding.dtypes import NAMES
from folding.errors import OnnxFoldError, listing, nearest
from folding.graph.annotations import axis_name, declared_dims, fixed_size, set_sizes
from folding.storage.model import subgraphs_in

Item = TypeVar("Item")


def freeze_initializers(model: ModelProto) -> None:
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [info for info in model.graph.input if info.name not in stored]
    if model.ir_version >= 4:
        del model.graph.input[:]
        model.graph.input.extend(inputs)


def fix_axes(
    graph: GraphProto, shapes: Mapping[str, Sequence[int | str | None]], sizes: Mapping[str, int], distinct: bool
) -> None:
    """Give input axes a size, by input or by name. The size of a named axis holds wherever that name is used."""
    names = dict.fromkeys(name for info in graph.input for dim in declared_dims(info) or () if (name := axis_name(dim)))
    for name in sizes:
        if name not in names:
            hint = nearest(name, names)
            raise OnnxFoldError(f'no input has an axis named "{name}"{hint}; the named axes are: {listing(names)}')
    sizes = dict(sizes)
    for name, shape in shapes.items():
        info = input_named(graph, name)
        for axis, (dim, size) in enumerate(zip(_dims_of_rank(info, len(shape)), shape)):
            if isinstance(size, str) and fixed_size(dim) is None and not axis_name(dim):
                dim.dim_param = size
            if not isinstance(size, int):
                continue
            label = "" if distinct else axis_name(dim)
            before = sizes.setdefault(label, size) if label else fixed_size(dim)
            if before not in (None, size):
                cause = f'is named "{label}", which is also given the size' if label else "has the fixed size"
                hint = "" if label else "; --overwrite-input-shape changes a fixed axis"
                raise OnnxFoldError(f"axis {axis} of {describe(info)} {cause} {before}, so it cannot be {size}{hint}")
            dim.dim_value = size
    inner = subgraphs_in(graph) if sizes else []
    for each in (graph, *inner):
        for info in (*each.input, *each.output, *each.value_info):
            set_sizes(info, sizes, names)


def input_named(graph: GraphProto, name: str) -> ValueInfoProto:
    """Find an input by its name, or raise an error that lists the inputs. A blank name stands for the only input."""
    inputs = {info.name: info for info in graph.input}
    stored = {tensor.name for tensor in graph.initializer}
    fed = [info for info in inputs.values() if info.name not in stored]
    if name in inputs or (not name and len(fed) == 1):
        return inputs[name] if name in inputs else fed[0]
    cause = f'the model has no input "{name}"{nearest(name, inputs)}' if name else "a shape needs the name of its input"
    raise OnnxFoldError(f"{cause}; the inputs are: {listing(map(describe, fed))}")


def _dims_of_rank(info: ValueInfoProto, rank: int) -> list[TensorShapeProto.Dimension]:
    if not info.type.HasField("tensor_type"):
        raise OnnxFoldError(f'the input "{info.name}" is not a tensor, so it has no shape')
    dims = declared_dims(info)
    if dims is None:
        info.type.tensor_type.shape.SetInParent()
        return [info.type.tensor_type.shape.dim.add() for _ in range(rank)]
    if len(dims) != rank:
        raise OnnxFoldError(f"the input {describe(info)} has rank {len(dims)}, but the shape given has rank {rank}")
    return dims


def describe(info: ValueInfoProto) -> str:
    dims = declared_dims(info)
    sizes = (str(dim.dim_param or "?") if fixed_size(dim) is None else str(dim.dim_value) for dim in dims or ())
    return info.name if dims is None else f"{info.name}[{','.join(sizes)}]"


def type_name(kind: TypeProto) -> str:
    """Spell a type without its shape, or give an empty string if it is not declared."""
    which = kind.WhichOneof("value")
    if which in ("sequence_type", "optional_type"):
        inner = type_name(getattr(kind, which).elem_type)
        return inner and f"{which.removesuffix('_type')}({inner})"
    if which == "tensor_type":
        return NAMES.get(kind.tensor_type.elem_type, "") if kind.tensor_type.elem_type else ""
    return (which or "").removesuffix("_type")


def value_names(graph: GraphProto) -> set[str]:
    given = {item.name for items in (graph.input, graph.output, graph.initializer) for item in items}
    return given.union(*(node.output for node in graph.node))


def select_outputs(graph: GraphProto, names: Sequence[str]) -> None:
    """Make these values of the main graph its outputs. Their types are filled in once the sweep has inferred them."""
    declared = {info.name: info for info in (*graph.input, *graph.output)}
    noted = {info.name: info.type for info in graph.value_info}
    known, outputs = value_names(graph), []
    for name in dict.fromkeys(names):
        if not name or name not in known:
            own = listing(info.name for info in graph.output)
            raise OnnxFoldError(f'the model has no value "{name}"{nearest(name, known)}; its outputs are: {own}')
        outputs.append(declared.get(name) or ValueInfoProto(name=name))
        if name not in declared and name in noted and noted[name].WhichOneof("value"):
            outputs[-1].type.CopyFrom(noted[name])
            for dim in declared_dims(outputs[-1]) or ():  # an annotation's sizes are often stale
                dim.Clear()
    del graph.output[:]
    graph.output.extend(outputs)


def retain(field: MutableSequence[Item], wanted: Callable[[Item], bool]) -> None:
    kept = list(filter(wanted, field))
    if len(kept) < len(field):
        del field[:]
        field.extend(kept)


def remove_inputs(graph: GraphProto, names: Collection[str]) -> None:
    """Remove these inputs, and the initializers that have their names."""
    retain(graph.input, lambda info: info.name not in names)
    retain(graph.initializer, lambda tensor: tensor.name not in names)
    retain(graph.sparse_initializer, lambda tensor: tensor.values.name not in names)


def names_in(graph: GraphProto) -> set[str]:
    """Collect the names of the values in all scopes of a graph."""
    names = set[str]()
    for each in (graph, *subgraphs_in(graph)):
        names.update((item.name for item in each.input), (tensor.name for tensor in each.initializer))
        names.update(name for node in each.node for name in (*node.input, *node.output))
    return names


def unused_name(stem: str, taken: set[str]) -> str:
    """Give a name made from the stem that is not in `taken`, and add it there."""
    name = stem
    while name in taken:
        name += "_"
    taken.add(name)
    return name
