"""From a case to its model and its inputs."""

import re
from itertools import product
from math import prod

import numpy as np
from onnx import AttributeProto, TensorProto, ValueInfoProto, helper, numpy_helper

import oracle

_ARGUMENTS = re.compile(r"\([^()]*\)")
_TOKEN = re.compile(
    r"(?P<dtype>[a-z]\w*)(?:\[(?P<shape>[^\]]*)\])?(?:\{(?P<elements>[^}]*)\}|(?P<any>\?))"
    r"|[A-Za-z_]\w*(?:\[[^\]]*\])?"  # a name, or the type in the head of a subgraph
    r"|\[(?P<list>[^\]]*)\]|(?P<number>-?\d[\d.e+-]*)"
)
# The opset from which these lists are inputs.
_LISTS = {"Slice": (10, "starts", "ends", "axes"), "Pad": (11, "pads"), "Split": (13, "split")}
_LISTS |= dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), (13, "axes"))
_LISTS |= dict.fromkeys(("ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2"), (18, "axes"))


def model_of(case, body):
    """Its outputs have no types yet."""
    constants, rng = {}, np.random.default_rng(0)

    def named(token):
        if not token.lastgroup:
            return token[0]
        name = f"const{len(constants)}"
        constants[name] = _constant(token, rng)
        return name

    body = _ARGUMENTS.sub(lambda arguments: _TOKEN.sub(named, arguments[0]), body).replace(";", " ")
    domains = ", ".join(f'"{domain}": 1' for domain in sorted(set(re.findall(r"= ([a-z][\w.]*)\.[A-Z]", body))))
    model = oracle.parse(f"member ({case.inputs}) => () {{ {body} }}", case.opset, imports=domains)
    graph = model.graph
    for node in graph.node:
        _lists_to_attributes(node, case.opset, constants)
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    graph.output.extend(ValueInfoProto(name=name) for node in graph.node for name in node.output if name[:1] == "y")
    return model


def _numbers(text):
    return [int(word) if re.fullmatch(r"-?\d+", word) else float(word) for word in text.replace(",", " ").split()]


def _constant(token, rng):
    if token["list"] is not None:
        return np.array(_numbers(token["list"]), np.int64)
    if token["number"]:
        (number,) = _numbers(token["number"])
        return np.array(number, np.int64 if isinstance(number, int) else np.float32)
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(token["dtype"].upper()))
    shape = _numbers(token["shape"] or "")
    if token["any"]:
        steps = rng.permutation(prod(shape)).reshape(shape)
        return np.asarray(steps + 1 if dtype.kind in "iu" else 0.5 + (steps + rng.random()) / max(steps.size, 1), dtype)
    elements = np.array(_numbers(token["elements"]), dtype)
    return np.full(shape, elements[0]) if len(elements) == 1 else elements.reshape(shape)


def _lists_to_attributes(node, opset, constants):
    since, *names = _LISTS.get(node.op_type, (0,))
    lists = node.input[1:]
    if node.domain or opset >= since or not all(name in constants for name in lists):
        return
    if len(lists) > len(names) and not (node.op_type == "Slice" and (constants[lists[-1]] == 1).all()):
        return
    for attribute, name in zip(names, lists):
        node.attribute.append(helper.make_attribute(attribute, constants[name].tolist(), attr_type=AttributeProto.INTS))
    for name in lists:
        del constants[name]
    del node.input[1:]


def feeds_of(case, model):
    """For every combination of sizes and of the listed values."""
    rng, dtypes, declared = np.random.default_rng(0), {}, {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        dtypes[info.name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        declared[info.name] = [
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{info.name} {axis}"
            for axis, dim in enumerate(tensor.shape.dim)
        ]
    axes = {size: case.sizes for shape in declared.values() for size in shape if isinstance(size, str)}
    axes |= {name: [size] for name, size in case.options.get("dim", {}).items()}
    axes |= {name: [size] for name, size in case.sizes.items()} if isinstance(case.sizes, dict) else {}
    for chosen in product(*axes.values()):
        sizes = dict(zip(axes, chosen))
        shapes = {name: [sizes.get(size, size) for size in shape] for name, shape in declared.items()}
        total = sum(map(prod, shapes.values()))
        steps, turns = rng.permutation(total), []
        for name, shape in shapes.items():
            own, steps = steps[: prod(shape)], steps[prod(shape) :]
            if name in case.values:
                listed = np.array(case.values[name]).astype(dtypes[name]).ravel()
                turns.append(
                    [np.resize(np.roll(listed, -i), shape) for i in range(0, listed.size, own.size or listed.size)]
                )
            else:
                turns.append([_distinct(own, total, dtypes[name]).reshape(shape)])
        yield from (dict(zip(shapes, arrays)) for arrays in product(*turns))


def _distinct(steps, total, dtype):
    """Of both signs, never 0, and for floats not so round that arithmetic on them would be exact."""
    if dtype.kind == "b":
        return steps % 2 == 0
    if dtype.kind == "O":
        return steps.astype(str).astype(object)
    if dtype.kind in "iu":
        return np.where((steps % 3 == 1) & (dtype.kind == "i"), -steps, steps + 1).astype(dtype)
    return ((steps + 0.37) * 4 / max(total, 1) - 2).astype(dtype)
