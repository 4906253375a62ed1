"""An op with its attributes, checked once against its schema and shared by all nodes that apply it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from onnx import AttributeProto, helper

from folding.errors import NotChanged, Reason, refusal_from, remembered, require
from folding.ops import contrib
from folding.ops.schemas import Signature, signature_of


class Operation:
    """Equal operations of one `Operations` table are one object.

    An operation is *known* if it fits a schema, and *pure* if it is known and not random. Whether it can be evaluated
    is a third matter, which the registry of kernels answers.
    """

    def __init__(
        self,
        domain: str,
        op_type: str,
        opset: int | None,
        protos: Sequence[AttributeProto],
        outputs: tuple[bool, ...],
        is_function: bool = False,
    ) -> None:
        self.domain = domain
        self.op_type = op_type
        self.opset = opset or 0
        self.protos = protos  # the attributes as given, without subgraphs
        self.has_subgraphs = any(proto.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for proto in protos)
        self.outputs = outputs  # which of them the node names
        self.attributes: dict[str, Any] = {}  # by name, with the schema's defaults
        self.signature: Signature | None = None
        self.fault: NotChanged | None = None
        self._types: dict[tuple[int | None, ...], list[int] | NotChanged] = {}
        try:
            require(opset is not None, Reason.UNKNOWN_OP, 'the model does not import the domain "{}"', domain)
            signature = signature_of(domain, op_type, self.opset, is_function)
            require(len(outputs) in signature.output_counts, Reason.BAD_ARITY, "cannot have {} outputs", len(outputs))
            self.attributes = signature.bind(protos)
            self.signature = signature
        except NotChanged as refusal:
            self.fault = refusal_from(refusal)
        self.version = self.signature.version if self.signature else 0
        self.known = self.signature is not None
        self.pure = self.signature is not None and not self.signature.random
        # What kernels and rules are looked up by. The mark keeps a malformed op from matching those of its name.
        name = f"{domain}::{op_type}" if domain else op_type
        self.kind = name if self.known else f"?{name}"
        formal = self.signature.attributes if self.signature else None
        # The names of the attributes that do not have their default.
        self.settings = frozenset(k for k, v in self.attributes.items() if not formal or v != formal[k].default)

    @property
    def owner(self) -> str:
        """The domain that the op counts to. onnxruntime also has subdomains, and a few ops in the standard domain."""
        is_contrib = self.domain.startswith(f"{contrib.DOMAIN}.") or contrib.definition_of(
            self.domain, self.op_type, self.opset
        )
        return contrib.DOMAIN if is_contrib else self.domain

    def given(self) -> dict[str, Any]:
        """Give the attributes that the node spells out."""
        return {proto.name: self.attributes[proto.name] for proto in self.protos}

    def output_dtypes(self, dtypes: tuple[int | None, ...]) -> list[int]:
        """Check the inputs' count and dtypes, and give the outputs' dtypes where the schema fixes them, else 0."""
        if self.fault:
            raise refusal_from(self.fault)
        return remembered(self._types, dtypes, lambda: self._checked_dtypes(dtypes))

    def _checked_dtypes(self, dtypes: tuple[int | None, ...]) -> list[int]:
        assert self.signature
        self.signature.check_inputs(dtypes)
        return self.signature.output_dtypes(dtypes, len(self.outputs))


class Operations:
    """The operations under one list of opset imports."""

    def __init__(self, opsets: Mapping[str, int], functions: Collection[tuple[str, str]] = ()) -> None:
        self._functions = functions  # of the model, by domain and name
        # onnxruntime reads its own ops without an import, and its transformer optimizer writes none.
        self.opsets = {contrib.DOMAIN: 1} | {
            ("" if domain == "ai.onnx" else domain): version for domain, version in opsets.items()
        }
        self._as_written: dict[tuple[object, ...], Operation] = {}
        self._emitted: dict[tuple[object, ...], Operation] = {}
        self._by_meaning: dict[tuple[object, ...], Operation] = {}
        self._others = {self.opsets.get("", 0): self}

    def at(self, opset: int) -> Operations:
        """Give the table for another standard opset, with the same other imports."""
        if opset not in self._others:
            other = self._others[opset] = Operations(self.opsets | {"": opset}, self._functions)
            other._others = self._others
        return self._others[opset]

    def get(self, domain: str, op_type: str, protos: Sequence[AttributeProto], outputs: tuple[bool, ...]) -> Operation:
        key = (domain, op_type, outputs, *[proto.SerializeToString() for proto in protos])
        operation = self._as_written.get(key)
        if operation is None:
            domain = "" if domain == "ai.onnx" else domain
            is_function = (domain, op_type) in self._functions
            operation = Operation(domain, op_type, self.opsets.get(domain), list(protos), outputs, is_function)
            if operation.known:  # a default that is spelled out, or another order, changes nothing
                meaning = (operation.kind, outputs, *sorted((k, _key(v)) for k, v in operation.attributes.items()))
                operation = self._by_meaning.setdefault(meaning, operation)
            self._as_written[key] = operation
        return operation

    def standard(self, op_type: str, attributes: Mapping[str, Any], outputs: int = 1) -> Operation:
        """Give the operation of a standard op at this opset, from its attributes' values. Lists must hold integers."""
        if not all(isinstance(value, int) for value in attributes.values()):
            return self.get("", op_type, _attribute_protos(attributes), (True,) * outputs)
        key = (op_type, outputs, *attributes.items())  # most are like this, and making their protos takes long
        if key not in self._emitted:
            self._emitted[key] = self.get("", op_type, _attribute_protos(attributes), (True,) * outputs)
        return self._emitted[key]

    def changed(self, operation: Operation, attributes: Mapping[str, Any]) -> Operation:
        """Give an operation with other values for some attributes. None leaves one out."""
        kept = [proto for proto in operation.protos if proto.name not in attributes]
        protos = _attribute_protos({name: value for name, value in attributes.items() if value is not None})
        return self.get(operation.domain, operation.op_type, kept + protos, operation.outputs)


def _attribute_protos(attributes: Mapping[str, Any]) -> list[AttributeProto]:
    return [
        helper.make_attribute(name, value, attr_type=AttributeProto.INTS if isinstance(value, list | tuple) else None)
        for name, value in attributes.items()
    ]


def _key(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return value.SerializeToString() if hasattr(value, "SerializeToString") else repr(value)
