"""The text forms of a model, which `onnx` knows by their extensions."""

import re
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from folding.errors import OnnxFoldError
from folding.storage.elements import array_of, proto_of


def text_format_of(path: Path) -> str | None:
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if form == "protobuf" else form


def parse_text(path: Path, form: str) -> ModelProto:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise OnnxFoldError(f"{path}: is not UTF-8 text, as a {path.suffix} file must be") from None
    if "\0" in text:  # the parser would stop there, and take what came before for the whole model
        raise OnnxFoldError(f"{path}: holds NUL bytes, so it is not UTF-8 text, as a {path.suffix} file must be")
    try:
        if form == "onnxtxt":  # the registry's way to this parser prints a warning
            return onnx.parser.parse_model(text)
        return onnx.serialization.registry.get(form).deserialize_proto(text, ModelProto())
    except (onnx.parser.ParseError, json_format.Error, text_format.Error, ValueError, IndexError, RuntimeError) as e:
        message = e.args[0].decode(errors="replace") if isinstance(e.args[0], bytes) else str(e)
        message = re.sub(r"[ \t]*\n\s*", " ", message).strip()
        raise OnnxFoldError(f"{path}: is not a valid {form} model: {message[:400]}") from None


def render_text(model: ModelProto, form: str) -> bytes:
    return bytes(onnx.serialization.registry.get(form).serialize_proto(model))


def check_text_holds(model: ModelProto, text: bytes, path: Path) -> None:
    """Refuse an .onnxtxt that would not give the model back. That syntax has no place for much of the format."""
    try:
        lost = _first_loss(model, onnx.parser.parse_model(text.decode()))
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError):
        lost = "names or values"
    if lost:
        raise OnnxFoldError(f"cannot write {path}: this format cannot hold the model's {lost}; use .onnx or .textproto")


def _first_loss(want: Message, got: Message) -> str | None:
    """Give the path of the first field that `got` lacks or has otherwise, such as `graph.node.metadata_props`."""
    for field, value in want.ListFields():
        name, other = field.name, getattr(got, field.name)
        if isinstance(want, TensorProto) and isinstance(got, TensorProto) and name.endswith("_data"):
            if name != "external_data" and proto_of(array_of(want)) == proto_of(array_of(got)):
                continue
        if value == other or (value != value and other != other):
            continue
        if field.message_type is None:
            if repr(value) != repr(other):  # a list with NaN is not equal to itself
                return str(name)
            continue
        wanted, given = ([value], [other]) if isinstance(value, Message) else (value, other)
        if len(wanted) != len(given):
            return str(name)
        for pair in zip(wanted, given):
            if inner := _first_loss(*pair):
                return f"{name}.{inner}"
    return None
