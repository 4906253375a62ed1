"""Declared types and shapes: reading them as facts, and keeping them true to the result."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from folding.shapes.dims import Algebra, Dim, Expr
from folding.shapes.facts import Fact

# What exporters write for "any size". It says nothing of two axes being equal.
_PLACEHOLDER = re.compile(r"(?i)[\W_]*(-?\d+|none|null|nan|unk|unknown|dyn|dynamic|any|var|variable)?[\W_]*")
_WORD = re.compile(r"\b[^\W\d]\w*\b(?!\()")  # in a formula, but not a function such as floor

NamedSizes = dict[str, Dim | None]  # None for a name of several axes that are not known to be equal


class InputAxis(NamedTuple):
    input: str
    axis: int
    name: str  # blank if the axis has none of its own


SameAxes = Mapping[InputAxis, InputAxis]  # for some input axes, another that is known to be as long


def axis_name(dim: TensorShapeProto.Dimension) -> str:
    name = dim.dim_param
    return name if isinstance(name, str) and not _PLACEHOLDER.fullmatch(name) else ""


def fixed_size(dim: TensorShapeProto.Dimension) -> int | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None


def declared_dims(info: ValueInfoProto) -> list[TensorShapeProto.Dimension] | None:
    tensor = info.type.tensor_type
    return list(tensor.shape.dim) if tensor.HasField("shape") else None


def tensor_type_of(kind: TypeProto) -> TypeProto.Tensor:
    """Give the type of a tensor, or of those in a sequence or an optional."""
    while (wrapper := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, wrapper).elem_type
    return kind.tensor_type


def input_fact(info: ValueInfoProto, algebra: Algebra, trust_names: bool, same: SameAxes) -> Fact:
    """Give the fact of an input. Each dynamic axis is an unknown of its own, unless names are trusted."""

    def size(axis: int, dim: TensorShapeProto.Dimension) -> Dim:
        origin = InputAxis(info.name, axis, axis_name(dim))
        origin, fixed = same.get(origin, origin), fixed_size(dim)
        key = origin.name if origin.name and trust_names else origin
        return algebra.size("axis", key=key, origin=origin) if fixed is None else fixed

    dims = declared_dims(info)
    return Fact(info.type.tensor_type.elem_type, None if dims is None else tuple(map(size, range(len(dims)), dims)))


def sizes_by_name(infos: Iterable[ValueInfoProto], facts: Iterable[Fact]) -> NamedSizes:
    """Give the size that each name of these inputs' axes stands for, or None for a name that has several."""
    named: NamedSizes = {}
    for info, fact in zip(infos, facts):
        for dim, size in zip(declared_dims(info) or (), fact.shape or ()):
            if (name := axis_name(dim)) and named.setdefault(name, size) != size:
                named[name] = None
    return named


def believed(
    fact: Fact, info: ValueInfoProto, algebra: Algebra, named: NamedSizes
) -> tuple[int, tuple[Dim, ...] | None]:
    """Give the dtype and shape of a value, with an annotation filling in what inference left open."""
    dims, dtype = declared_dims(info), fact.dtype or info.type.tensor_type.elem_type
    if dims is None or (fact.shape is not None and len(fact.shape) != len(dims)):
        return dtype, fact.shape
    shape = []
    for axis, dim in enumerate(dims):
        known = algebra.size("unknown", key=(fact, axis)) if fact.shape is None else fact.shape[axis]
        is_input_axis = isinstance(known, Expr) and known.atom and known.atom.kind == "axis"
        if isinstance(known, Expr) and (fixed := fixed_size(dim)) is not None:
            known = fixed
        elif isinstance(known, Expr) and not is_input_axis and (name := axis_name(dim)):
            meant = named[name] if name in named else algebra.size("axis", key=name)
            known = known if meant is None else meant
        shape.append(known)
    return dtype, tuple(shape)


def label_of_size(size: Dim) -> str:
    """Give the name of the input axis that this size is, or of all those that it is a broadcast of."""
    atom = size.atom if isinstance(size, Expr) else None
    if atom and atom.kind == "broadcast":
        labels = set(map(label_of_size, atom.arguments))
        return labels.pop() if len(labels) == 1 else ""
    return atom.origin.name if atom and isinstance(atom.origin, InputAxis) else ""


def _name_of(dim: Dim, named: NamedSizes) -> str:
    """Give the name that is proved to stand for this size, or an empty string.

    Runtimes take all axes of one name for equal when they plan their buffers.
    """
    return next((name for name, size in named.items() if size == dim), "")


def correct(info: ValueInfoProto, fact: Fact, named: NamedSizes, complete: bool, inner: bool) -> None:
    """Mend what an annotation says against a fact. With `complete`, also add what it leaves open.

    In an `inner` annotation, a name also gives way to a known size. `claims.py` decides on what no fact confirms.
    """
    if not fact.dtype or info.type.WhichOneof("value") not in ("tensor_type", None):
        return
    tensor = info.type.tensor_type
    if inner or not tensor.elem_type:
        tensor.elem_type = fact.dtype
    if fact.shape is None or not (complete or tensor.HasField("shape")):
        return
    dims = tensor.shape.dim
    if len(dims) != len(fact.shape) or not tensor.HasField("shape"):
        tensor.shape.Clear()
        tensor.shape.SetInParent()
        dims = tensor.shape.dim
        dims.extend(TensorShapeProto.Dimension() for _ in fact.shape)
        complete = True
    for dim, size in zip(dims, fact.shape):
        fixed = fixed_size(dim)
        if isinstance(size, int):
            # Some runtimes reject a name where they find a number.
            if fixed != size and (complete or dim.HasField("dim_value") or (inner and dim.dim_param)):
                dim.dim_value = size
        if complete and not dim.WhichOneof("value") and (name := _name_of(size, named)):
            dim.dim_param = name


def set_sizes(info: ValueInfoProto, sizes: Mapping[str, int], names: Collection[str]) -> None:
    """Fix the axes that have these sizes' names, or that are named by a formula in the inputs' `names`."""
    from folding.graph.formulas import evaluated

    for dim in declared_dims(info) or ():
        name = axis_name(dim)
        words = set(_WORD.findall(name))
        if name in sizes:
            dim.dim_value = sizes[name]
        elif words & sizes.keys() and all(word in names for word in words):
            formula = _WORD.sub(lambda word: str(sizes.get(word[0], word[0])), name)
            size = evaluated(formula)
            if size is not None:
                dim.dim_value = size
            elif not words <= sizes.keys():
                dim.dim_param = formula
