"""What the tests compare with: onnxruntime, with its optimizations off and in a default session."""

import contextlib
import logging
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import onnxfold
from onnxfold import Status

REST = "rest_of_model"
RUNTIME_ERRORS = (
    RuntimeError,
    *(
        c
        for c in vars(ort.capi.onnxruntime_pybind11_state).values()
        if isinstance(c, type) and issubclass(c, Exception)
    ),
)


def parse(graph, opset=18, ir_version=10, imports=""):
    """A model from ONNX's text syntax. `imports` adds domains, as in `"com.example": 1`."""
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports and ", " + imports}]>\n{graph}'
    )


def session(model, optimized=False, arena=True, saved=""):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(saved)
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = arena
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, feeds=None):
    return session(model).run(None, feeds or {})


def assert_same_by_default(model, after, runs, tolerance, names=None):
    """Hold a result to the original in a default session. `runs` has inputs, and the outputs with optimizations off.

    The result must run wherever the original does. It must also give those outputs wherever the original does.
    """
    try:
        original = session(model, optimized=True)
    except RUNTIME_ERRORS:
        return
    new = None
    for feeds, want in runs:
        try:
            own = original.run(names, feeds)
        except RUNTIME_ERRORS:
            continue
        try:
            new = new or (after if hasattr(after, "run") else _ByName(session(after, optimized=True)))
            got = new.run(feeds) if names is None else new.run(feeds, names)
        except RUNTIME_ERRORS as error:
            if runs_by_luck(model, feeds, error, optimized=True):
                continue
            raise AssertionError(f"the result does not run in a default session: {str(error)[-150:]}") from error
        for index, (a, b, c) in enumerate(zip(own, want, got)):
            limit = max(tolerance, 1e-2 if getattr(b, "dtype", None) == np.float16 else 1e-5)
            assert not _is_same(a, b, limit) or _is_same(c, b, 2 * limit), (
                f"output {index} differs in a default session"
            )


def runs_by_luck(model, feeds, error, optimized=False):
    """Tell whether a failure to reuse a buffer is one that the original escapes only by the order of its nodes.

    onnxruntime puts nodes of its own on some inputs, such as a Cast on float16. Their results inherit the names of the
    input's axes, and no annotation can reach them. So they clash if two axes of one name differ in size.
    """
    if "dim_param" not in str(error):
        return False
    with TemporaryDirectory() as folder:
        session(model, optimized, saved=Path(folder, "m.onnx"))
        loaded = onnx.load(Path(folder, "m.onnx"))
    edges = [{(node.op_type, name) for node in each.graph.node for name in node.input} for each in (loaded, model)]
    touched, sizes = {name for _, name in edges[0] - edges[1]}, {}
    if any(
        node.attribute and node.attribute[0].HasField("g")
        for body in (model.graph, *model.functions)
        for node in body.node
    ):
        halves = (info for info in model.graph.input if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16)
        touched |= {info.name for info in halves}  # in the original their Casts are inside the subgraph
    for info in model.graph.input:
        for dim, size in zip(info.type.tensor_type.shape.dim, np.shape(feeds.get(info.name))):
            sizes.setdefault(dim.dim_param, set()).add((size, info.name in touched))
    return any(
        name and len({size for size, _ in own}) > 1 and any(is_touched for _, is_touched in own)
        for name, own in sizes.items()
    )


class _ByName:
    """A session that is given only the inputs that it has."""

    def __init__(self, loaded):
        self.loaded = loaded
        self.names = {info.name for info in (*loaded.get_inputs(), *loaded.get_overridable_initializers())}

    def run(self, feeds, names=None):
        return self.loaded.run(names, {name: value for name, value in feeds.items() if name in self.names})


def _is_same(got, want, tolerance):
    try:
        assert_same(got, want, tolerance)
    except AssertionError:
        return False
    return True


def with_checked_sizes(model):
    """Add nodes that fail on sizes which the spec forbids and onnxruntime does not check.

    Those are the sizes of a Concat's empty inputs, and the sizes of an Attention's keys, which it then reads past.
    """
    strict = onnx.ModelProto.FromString(model.SerializeToString())
    for body in (strict.graph, *strict.functions):
        _guard_sizes(body.node)
    return strict


def _guard_sizes(nodes):
    result = []
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _guard_sizes(attribute.g.node)
        result.append(node)
        if node.op_type == "Attention" and not node.domain and "q_num_heads" not in [a.name for a in node.attribute]:
            for first, axis in ((0, 3), (1, 2)):  # the size of the queries and keys; the length of the keys and values
                stem = f"{next(filter(None, node.output))}_guard{first}"
                for i, name in enumerate(node.input[first : first + 2]):
                    result.append(helper.make_node("Shape", [name], [f"{stem}_size{i}"], start=axis, end=axis + 1))
                    result.append(helper.make_node("ConstantOfShape", [f"{stem}_size{i}"], [f"{stem}_{i}"]))
                result.append(helper.make_node("MatMul", [f"{stem}_0", f"{stem}_1"], [stem]))
        if node.op_type == "Concat":
            stem = f"{node.output[0]}_guard"
            result.append(helper.make_node("Constant", [], [stem], value=helper.make_tensor("", 7, [], [1])))
            for i, name in enumerate(node.input):
                result.append(helper.make_node("Shape", [name], [f"{stem}_shape{i}"]))
                result.append(helper.make_node("Add", [f"{stem}_shape{i}", stem], [f"{stem}_larger{i}"]))
                result.append(helper.make_node("ConstantOfShape", [f"{stem}_larger{i}"], [f"{stem}_{i}"]))
            parts = [f"{stem}_{i}" for i in range(len(node.input))]
            result.append(helper.make_node("Concat", parts, [f"{stem}_all"], axis=node.attribute[0].i))
    del nodes[:]
    nodes.extend(result)


def assert_same(got, want, tolerance=0.0):
    """Equal in dtype, shape and values. A tolerance is relative, with an absolute term on the scale of the values."""
    if isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_same(*pair, tolerance)
        return
    if isinstance(want, dict):
        assert got == want
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if "float" not in want.dtype.name:
        assert got.tolist() == want.tolist()
        return
    got, want = got.astype("f8"), want.astype("f8")
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)


def one_node(op_type, inputs, opset=18, outputs=1, domain="", **attributes):
    """A model of one node whose inputs are initializers. None is an omitted input."""
    names = ["" if array is None else f"in{i}" for i, array in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in zip(names, inputs) if name]
    node = helper.make_node(op_type, names, results, domain=domain or None)
    for name, value in attributes.items():
        node.attribute.append(
            helper.make_attribute(
                name, value, attr_type=onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
            )
        )
    graph = helper.make_graph([node], "test", [], [onnx.ValueInfoProto(name=name) for name in results], stored)
    imports = [
        helper.make_opsetid("", 18 if domain else opset),
        *([helper.make_opsetid(domain, opset)] if domain else []),
    ]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


class _Bugs(logging.Handler):
    """Collects what onnxfold logs when a kernel or a rule crashes, in whichever round."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.found = []

    def emit(self, record):
        self.found.append(self.format(record))


@contextlib.contextmanager
def without_bugs():
    logger, bugs = logging.getLogger("onnxfold"), _Bugs()
    logger.addHandler(bugs)
    try:
        yield bugs.found
    finally:
        logger.removeHandler(bugs)
    assert not bugs.found, bugs.found[0]


def optimized(model, **options):
    """`onnxfold.optimize`, where a bug that users would at most see as a remark fails the test."""
    with without_bugs():
        return onnxfold.optimize(model, **options)


def in_large_model(model):
    """Give a copy with one more node, which stands for the rest of a real model.

    Some rewrites may cost a small share of the whole model's time, so they never fire in a tiny graph. This node is
    estimated to take long, but it runs in no time: its input has an empty default.
    """
    if model.ir_version < 4 or _opset_of(model) < 9:
        return model
    large, shape = onnx.ModelProto.FromString(model.SerializeToString()), ["rest", 2**26]
    large.graph.input.append(helper.make_tensor_value_info(REST, onnx.TensorProto.FLOAT, shape))
    large.graph.initializer.append(numpy_helper.from_array(np.zeros((0, shape[1]), "f"), REST))
    large.graph.node.append(helper.make_node("Asinh", [REST], [f"{REST}_result"], name=REST))
    large.graph.output.append(helper.make_tensor_value_info(f"{REST}_result", onnx.TensorProto.FLOAT, shape))
    return large


def _opset_of(model):
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def folded(model, **options):
    """The outputs of a model without inputs as onnxfold stores them, or the reason that a node stayed."""
    result = optimized(model, **{"max_growth": 1 << 26, **options})
    graph = result.model.graph
    if graph.node:
        return next(remark.reason for remark in result.report.remarks if remark.status == Status.NOT_CHANGED)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return [stored[output.name] for output in graph.output]


def assert_folds_like_runtime(model, tolerance=0.0):
    answer = folded(model)
    assert isinstance(answer, list), f"refused: {answer}"
    assert_same(answer, run(model), tolerance)


def random_feeds(model, sizes, seed=0):
    """Inputs for a model. `sizes` maps the names of dynamic axes to sizes, or is one size for all of them."""
    rng, feeds = np.random.default_rng(seed), {}
    stored = {tensor.name for tensor in model.graph.initializer}
    for info in model.graph.input:
        if info.name not in stored:
            tensor = info.type.tensor_type
            shape = [
                d.dim_value if d.HasField("dim_value") else sizes[d.dim_param] if isinstance(sizes, dict) else sizes
                for d in tensor.shape.dim
            ]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = (
                rng.standard_normal(shape)
                if dtype.kind == "f"
                else rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
            )
            feeds[info.name] = np.asarray(values).astype(dtype)
    return feeds


def op_types(model):
    """Of all nodes but Constant, in order, those in subgraphs and functions too."""

    def walk(nodes):
        for node in nodes:
            yield from [node.op_type] if node.name != REST else []
            for attribute in node.attribute:
                yield from walk(attribute.g.node)

    return [op for body in (model.graph, *model.functions) for op in walk(body.node) if op != "Constant"]


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def keeps_promises(model, feeds=None, sizes=(2, 3, 1, 0), tolerance=1e-5, **options):
    """Optimize a model and hold the result to the whole promise. Feeds that the original rejects are passed over."""
    before = model.SerializeToString()
    result = optimized(model, **options)
    after = result.model
    assert model.SerializeToString() == before
    if is_valid(model):
        onnx.checker.check_model(after, full_check=True)
    if not {"input_shape", "dim", "freeze_initializers"} & options.keys() and model.ir_version >= 4:
        assert after.graph.input == model.graph.input
    assert [output.name for output in after.graph.output] == [output.name for output in model.graph.output]
    assert after.opset_import == model.opset_import or "avoid_ops" in options
    if not {"max_growth", "fold_quantized", "write_shapes"} & options.keys():
        assert after.ByteSize() <= len(before) + max(len(before) // 100, 4096)
    assert optimized(model, **options).model == after
    again = optimized(after, **{name: value for name, value in options.items() if name != "dim"})
    is_spent = any("left of the allowed growth" in remark.detail for remark in result.report.remarks)
    if not (is_spent or _constant_rows(after) > _constant_rows(model)):  # the two exceptions that the promise names
        assert (again.status, again.model) == (Status.NOT_CHANGED, after)

    original, new, runs = session(model), session(after), []
    for each in feeds or [random_feeds(after, size) for size in sizes]:
        try:
            want = original.run(None, each)
        except RUNTIME_ERRORS:
            continue
        assert_same(new.run(None, each), want, 0.0 if options.get("exact") else tolerance)
        runs.append((each, want))
    assert runs, "the original accepts none of the feeds"
    if result.status == Status.SUCCESS:
        assert_same_by_default(model, after, runs, tolerance)
    return result


def _constant_rows(model):
    """Count the scan outputs of the main graph's Loops that their bodies store."""
    bodies = [node.attribute[0].g for node in model.graph.node if node.op_type == "Loop"]
    rows = [(info.name, body) for body in bodies for info in body.output[len(body.input) - 1 :]]
    return sum(name in [tensor.name for tensor in body.initializer] for name, body in rows)


def sketch(inputs, constants, body, opset=18):
    """A model from parts in the text syntax, with one node after each `;`.

    A constant's values may be `?` for random positive ones. The values whose names start with `y` are the outputs.
    """
    rng = np.random.default_rng(0)

    def filled(match):
        count = np.prod([int(size) for size in match[2].split(",")])
        return f"{match[1]} = {{{', '.join(str(n / 64) for n in rng.integers(32, 128, count))}}}"

    constants = re.sub(r"(\[([\d, ]+)\] \w+) = \?", filled, constants)
    model = parse(f"sketch ({inputs}) => () {constants and f'<{constants}>'} {{ {body.replace(';', ' ')} }}", opset)
    model.graph.output.extend(
        onnx.ValueInfoProto(name=n) for node in model.graph.node for n in node.output if n[:1] == "y"
    )
    for size in (2, 4, 1):
        with contextlib.suppress(*RUNTIME_ERRORS):
            for info, array in zip(model.graph.output, run(model, random_feeds(model, size))):
                info.type.CopyFrom(
                    helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
                )
            break
    return model


def reasons(result):
    """For each op type that was refused, why."""
    return {remark.op_type: remark.reason for remark in result.report.remarks if remark.reason and remark.node != REST}


def may_magnify(result):
    """Tell whether the summary warns that an op which had to be replaced now rounds otherwise before a sensitive one."""
    return any("could magnify" in warning for warning in result.report.warnings)
