"""The text forms of a model, which `onnx` knows by their extensions."""

import re
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from onnx import ModelProto

from folding.errors import OnnxFoldError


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
