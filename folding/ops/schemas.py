"""What `onnx.defs` says of an op, in the form that the checks need."""

from ast import literal_eval
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, defs, helper

from folding import limits
from folding.dtypes import NAMES
from folding.errors import NotChanged, Reason, require
from folding.ops import contrib
from folding.storage.elements import decoded

_TYPE_CODES = {f"tensor({name})": code for code, name in NAMES.items()}
_UNBOUNDED = 2**31 - 1
_NEWEST = {"": limits.NEWEST_OPSET, "ai.onnx.ml": 5}
_INSTALLED = defs.onnx_opset_version()

_RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


class Parameter(NamedTuple):
    name: str
    variable: str  # parameters with the same type variable have the same dtype; blank ties it to none
    dtypes: frozenset[int]
    optional: bool = False


class Attribute(NamedTuple):
    type: int  # of AttributeProto
    required: bool = False
    default: Any = None


class Signature(NamedTuple):
    version: int
    inputs: Sequence[Parameter]  # the last one repeats, up to the largest count
    outputs: Sequence[Parameter]
    input_counts: range
    output_counts: range
    attributes: Mapping[str, Attribute] | None  # None takes any
    random: bool = False

    def check_inputs(self, dtypes: Sequence[int | None]) -> None:
        """Check the inputs' count and dtypes. None is an omitted input, and 0 one whose dtype is unknown."""
        count, counts = len(dtypes), self.input_counts
        require(count in counts, Reason.BAD_ARITY, "has {} inputs, but takes {}", count, _spelled(counts))
        bound: dict[str, tuple[str, int]] = {}
        for position, dtype in enumerate(dtypes):
            name, variable, allowed, optional = self.inputs[min(position, len(self.inputs) - 1)]
            require(dtype is not None or optional, Reason.BAD_ARITY, "{} is missing", name)
            if dtype and allowed:
                require(dtype in allowed, Reason.DTYPE_MISMATCH, "{} cannot be {}", name, NAMES.get(dtype, dtype))
                first, expected = bound.setdefault(variable, (name, dtype)) if variable else (name, dtype)
                detail = "{} is {}, but {} is {}"
                require(dtype == expected, Reason.DTYPE_MISMATCH, detail, name, NAMES[dtype], first, NAMES[expected])

    def output_dtypes(self, dtypes: Sequence[int | None], count: int) -> list[int]:
        """List the outputs' dtypes where the constraints fix them, and 0 for the others."""
        bound = {p.variable: dtype for p, dtype in zip(self.inputs, dtypes) if dtype and p.variable}
        outputs = (self.outputs[min(position, len(self.outputs) - 1)] for position in range(count))
        return [bound.get(p.variable) or (next(iter(p.dtypes)) if len(p.dtypes) == 1 else 0) for p in outputs]

    def bind(self, attributes: Sequence[AttributeProto]) -> dict[str, Any]:
        """Check the attributes, and give the value of each that is given or has a default."""
        values = {}
        for proto in attributes:
            name = proto.name
            require(not proto.ref_attr_name, Reason.RUNTIME_INPUT, "each caller sets its attribute {}", name)
            formal = Attribute(proto.type) if self.attributes is None else self.attributes.get(name)
            require(formal, Reason.BAD_ATTRIBUTE, "has no attribute {} at this opset", name)
            require(formal and proto.type == formal.type != 0, Reason.BAD_ATTRIBUTE, "{} has the wrong type", name)
            require(name not in values, Reason.BAD_ATTRIBUTE, "{} is given twice", name)
            values[name] = attribute_value(proto)
        for name, (_, required, default) in (self.attributes or {}).items():
            require(name in values or not required, Reason.BAD_ATTRIBUTE, "{} is missing", name)
            if default is not None:
                values.setdefault(name, default)
        return values


def attribute_value(proto: AttributeProto) -> Any:
    """Give the value of an attribute, with strings as `str` and lists as tuples."""
    value = helper.get_attribute_value(proto)
    if isinstance(value, list):
        return tuple(decoded(item) if isinstance(item, bytes) else item for item in value)
    return decoded(value) if isinstance(value, bytes) else value


_declared: dict[tuple[str, str, int], Signature] = {}


def declare(domain: str, op_type: str, opsets: range, signature: Signature) -> None:
    """Make an op outside ONNX known. It may then be given a kernel, a shape rule, or both."""
    _declared.update({(domain, op_type, opset): signature for opset in opsets})


def signature_of(domain: str, op_type: str, opset: int, is_function: bool = False) -> Signature:
    """Give the schema in force, or refuse if there is none that the kernels and rules could know.

    `is_function` says that the model has a function of this name, which need not do what onnxruntime's op does.
    """
    if declared := _declared.get((domain, op_type, opset)):
        return declared
    if not is_function and (definition := contrib.definition_of(domain, op_type, opset)):
        return _contrib_signature(definition)
    name = f"{domain}::{op_type}" if domain else op_type
    detail = "{} is not a standard op (onnxfold.register_kernel can give it a kernel)"
    require(domain in _NEWEST, Reason.UNKNOWN_OP, detail, name)
    detail = "opset {} is newer than {}, the newest that onnxfold knows"
    require(opset <= _NEWEST[domain], Reason.UNSUPPORTED_OPSET, detail, opset, _NEWEST[domain])
    # Asked about an opset that it does not know, onnx answers with an older schema.
    detail = "opset {} is newer than the installed onnx, which knows up to {}: upgrade onnx"
    require(domain or opset <= _INSTALLED, Reason.UNSUPPORTED_OPSET, detail, opset, _INSTALLED)
    return _signature(domain, op_type, opset)


@cache
def _signature(domain: str, op_type: str, opset: int) -> Signature:
    try:
        schema: Any = defs.get_schema(op_type, max(opset, 0), domain)
    except (defs.SchemaError, TypeError, UnicodeDecodeError):  # the last two for a name that is not UTF-8
        raise NotChanged(Reason.UNKNOWN_OP, f"opset {opset} has no op {op_type}") from None
    is_run = op_type == "GroupNormalization"  # it was withdrawn only after runtimes and exporters had taken it up
    require(is_run or not schema.deprecated, Reason.UNSUPPORTED_OPSET, "{} is deprecated at opset {}", op_type, opset)
    attributes = {
        name: Attribute(int(a.type), a.required, attribute_value(a.default_value) if a.default_value.type else None)
        for name, a in schema.attributes.items()
    }
    constraints = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    return Signature(
        schema.since_version,
        [_parameter(formal, constraints) for formal in schema.inputs],
        [_parameter(formal, constraints) for formal in schema.outputs],
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        attributes,
        op_type in _RANDOM,
    )


def _parameter(formal: defs.OpSchema.FormalParameter, constraints: Mapping[str, Sequence[str]]) -> Parameter:
    names = constraints.get(formal.type_str, [formal.type_str])  # `formal.types` fails in onnx 1.20
    dtypes = frozenset(_TYPE_CODES[name] for name in names if name in _TYPE_CODES)
    optional = formal.option == defs.OpSchema.FormalParameterOption.Optional
    return Parameter(formal.name, formal.type_str if formal.is_homogeneous else "", dtypes, optional)


@cache
def _contrib_signature(definition: str) -> Signature:
    parameters, _, names = definition.partition("|")
    inputs, outputs = (side.split() for side in parameters.split("->"))
    attributes = {}
    for name, _, default in (word.partition("=") for word in names.split()):
        kind = contrib.ATTRIBUTE_TYPES.get(name, AttributeProto.INT)
        attributes[name] = Attribute(kind, default=literal_eval(default) if default else None)

    def parameter(position: int, word: str) -> Parameter:
        name = word.rstrip("?*")
        dtype = _TYPE_CODES.get(f"tensor({name})")
        return Parameter(f"input {position}", name, frozenset([dtype] if dtype else ()), word.endswith("?"))

    def counts(words: list[str]) -> range:
        needed = max((i + 1 for i, word in enumerate(words) if not word.endswith("?")), default=0)
        return range(needed, (_UNBOUNDED if words[-1].endswith("*") else len(words)) + 1)

    takes, gives = ([parameter(i, word) for i, word in enumerate(side)] for side in (inputs, outputs))
    return Signature(1, takes, gives, counts(inputs), counts(outputs), attributes)


def _spelled(counts: range) -> str:
    if counts.stop > _UNBOUNDED:
        return f"at least {counts.start}"
    return " or ".join(map(str, counts)) if len(counts) <= 2 else f"{counts.start} to {counts[-1]}"


@cache
def standard_op_types() -> set[str]:
    return {schema.name for schema in defs.get_all_schemas()}


def versions_of(op_type: str) -> list[int]:
    """List the opsets in which a standard op was added or changed."""
    return _history().get(op_type, [])


@cache
def _history() -> dict[str, list[int]]:
    versions: dict[str, list[int]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain:
            versions.setdefault(schema.name, []).append(schema.since_version)
    return versions


@cache
def has_op(op_type: str, opset: int) -> bool:
    """Tell whether a valid model of this opset may have this standard op."""
    return min(versions_of(op_type), default=opset + 1) <= opset and not defs.get_schema(op_type, opset).deprecated


def newest_opset() -> int:
    """Give the newest opset that both onnxfold and the installed onnx know."""
    return min(limits.NEWEST_OPSET, _INSTALLED)
