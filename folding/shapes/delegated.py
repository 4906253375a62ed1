"""Rare ops, whose shapes ONNX's own inference works out for one node at a time.

Listed are those for which it only copies dims, or computes them as onnxruntime does. Symbolic dims pass through it
as names.
"""

from onnx import NodeProto, TensorProto, TypeProto, checker, defs, helper, shape_inference

from folding.errors import NotChanged, Reason, required
from folding.shapes.dims import Dim
from folding.shapes.facts import Fact
from folding.shapes.registry import ShapeOrFact, Site, shape_rule
from folding.storage.elements import proto_of

DELEGATED = """AffineGrid Attention BlackmanWindow CenterCropPad Compress DFT Det GRU GridSample HammingWindow
    HannWindow LSTM MaxRoiPool MelWeightMatrix Multinomial NonMaxSuppression OneHot RNN
    RandomNormal RandomUniform RoiAlign Unique""".split()  # noqa: SIM905


@shape_rule(*DELEGATED)
def by_onnx(site: Site, *inputs: Fact | None) -> list[ShapeOrFact]:
    operation = site.operation
    if operation.kind == "Attention" and any(len(fact.shape or ()) > 4 for fact in inputs if fact):
        raise NotChanged(Reason.RANK_MISMATCH, "its mask has more axes than its scores")
    if operation.kind == "Attention" and any(len(fact.shape or ()) > 1 for fact in inputs[6:] if fact):
        raise NotChanged(Reason.RANK_MISMATCH, "the lengths of its keys are no vector")
    names = [f"in{i}" if fact else "" for i, fact in enumerate(inputs)]
    outputs = [f"out{i}" if named else "" for i, named in enumerate(operation.outputs)]
    node = NodeProto(op_type=operation.op_type, input=names, output=outputs, attribute=operation.protos)
    symbols: dict[str, Dim] = {}
    types: dict[str, TypeProto] = {}
    values: dict[str, TensorProto] = {}
    for name, fact in zip(names, inputs):
        if fact:
            dims = [size if isinstance(size, int) else f"@{size.number}" for size in fact.shape or ()]
            symbols.update((dim, size) for dim, size in zip(dims, fact.shape or ()) if isinstance(dim, str))
            types[name] = helper.make_tensor_type_proto(
                required(fact.dtype or None), None if fact.shape is None else dims
            )
            if fact.tensor and fact.tensor.nbytes <= 256 and fact.tensor.poison is None:
                values[name] = proto_of(fact.tensor.array())
    try:
        schema = defs.get_schema(operation.op_type, operation.opset)
        imports = [helper.make_opsetid("", operation.opset)]
        inferred = shape_inference.infer_node_outputs(schema, node, types, values, opset_imports=imports)
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError, IndexError) as error:
        raise NotChanged(Reason.SHAPE_MISMATCH, str(error)) from None

    def fact_of(name: str) -> Fact:
        tensor = inferred.get(name, TypeProto()).tensor_type
        shape = tuple(
            dim.dim_value if dim.dim_value > 0 else symbols.get(dim.dim_param) or site.algebra.fresh()
            for dim in tensor.shape.dim
        )
        return Fact(tensor.elem_type, shape if tensor.HasField("shape") else None)

    return [fact_of(name) for name in outputs]
