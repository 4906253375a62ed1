"""What `onnx.defs` says of the standard ops: which exist, their dtypes, and the choices and shapes in their docs."""

import re
from functools import cache

import numpy as np
import onnx
from onnx import helper
from onnx.defs import OpSchema

import oracle

# These are the dtypes that onnxruntime takes from NumPy and gives back to it.
DTYPES = [np.dtype(code) for code in ("f4", "f8", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?")]
OPTIONAL, VARIADIC = OpSchema.FormalParameterOption.Optional, OpSchema.FormalParameterOption.Variadic


@cache
def opsets():
    """All opsets from 7 up to the newest that onnxruntime runs."""
    for newest in range(onnx.defs.onnx_opset_version(), 7, -1):
        try:
            oracle.session(oracle.parse("g (float[1] x) => (float[1] y) { y = Relu(x) }", newest))
        except oracle.RUNTIME_ERRORS:
            continue
        return range(7, newest + 1)
    raise RuntimeError("onnxruntime runs no opset")


@cache
def schemas_at(opset):
    """The ops of an opset that read and give tensors. Random ops are left out, and so are those with a body."""
    newest = {}
    for schema in _all_versions():
        if schema.since_version <= opset:
            newest[schema.name] = schema
    return [schema for schema in newest.values() if _can_be_drawn(schema)]


@cache
def _all_versions():
    standard = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
    return sorted(standard, key=lambda schema: (schema.name, schema.since_version))


@cache
def _can_be_drawn(schema):
    types = {name: attribute.type.name for name, attribute in schema.attributes.items()}
    if schema.deprecated or not schema.inputs or "GRAPH" in types.values() or types.get("seed") == "FLOAT":
        return False
    return bool(dtypes_of(schema.inputs[0]) and dtypes_of(schema.outputs[0]))


def dtypes_of(parameter):
    """The dtypes that a formal input or output may have."""
    return _dtypes(frozenset(parameter.types))


@cache
def _dtypes(types):
    name_of = onnx.TensorProto.DataType.Name
    return [d for d in DTYPES if f"tensor({name_of(helper.np_dtype_to_tensor_dtype(d)).lower()})" in types]


@cache
def variety(schema):
    """Count the ways in which nodes of this op differ. An op that has more of them is drawn more often."""
    words = sum(len(choices(schema, name)) for name, a in schema.attributes.items() if a.type.name == "STRING")
    return 1 + len(schema.attributes) + words + sum(parameter.option == OPTIONAL for parameter in schema.inputs)


@cache
def is_layer(schema):
    """Tell whether the op slides a window over its input or multiplies matrices."""
    return "kernel_shape" in schema.attributes or bool(re.search("(?i)matrix (product|mult)", (schema.doc or "")[:80]))


@cache
def choices(schema, name):
    """The words that the doc of a string attribute seems to list. onnxruntime weeds out the wrong ones."""
    attribute = schema.attributes[name]
    if attribute.type.name == "STRINGS":
        return sorted(set(re.findall(r"(\w+)\(x\) +-", schema.doc or "")))
    listings = (r'"(\w+)"', r"'(\w+)'", r"`(\w+)`", r"\b[A-Z_]{3,}\b", r"(?:[:,]|\bor|\band|one of) +([a-z_]+)")
    for listing in listings:
        words = set(re.findall(listing, attribute.description))
        if len(words) > 1:
            return sorted((words | {attribute.default_value.s.decode()}) - {""})
    return []


@cache
def documented_shapes(description):
    """The shapes that the doc of an input spells out, such as `[num_directions, 4*hidden_size]`, as lists of terms."""
    term = r"(?:\d\*)?\w+(?: / \d)?"
    found = re.findall(rf"(?:shape|size)[^.(\[]{{0,12}}[(\[]({term}(?:, ?{term})*)[)\]]", description)
    return [re.split(", ?", shape) for shape in found]
