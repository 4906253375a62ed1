"""Kernels for users' own ops."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto

from folding.dtypes import CODES, Array
from folding.errors import NotChanged, OnnxFoldError, Reason
from folding.kernels.registry import OWN_DOMAINS, kernel
from folding.ops.operations import Operation
from folding.ops.schemas import Parameter, Signature

Function = TypeVar("Function", bound=Callable[..., Any])

_ANY = [Parameter("input", "", frozenset(), optional=True)]


def register_kernel(domain: str, op_type: str, *, version: int = 1) -> Callable[[Function], Function]:
    """Let every later run fold an op of your own, in models that import its domain at this version.

    The function gets the node's inputs as read-only arrays (None for an omitted one) and its attributes as keywords.
    It returns an array, or a tuple of them, or raises `NotChanged`. It must be pure: repeats of the op are merged.
    """
    from folding.kernels.creation import attribute_array

    if domain in ("", "ai.onnx", "ai.onnx.ml", *OWN_DOMAINS):
        raise OnnxFoldError(f'the ops of the domain "{domain}" are defined already: use a domain of your own')

    def register(function: Function) -> Function:
        def call(*inputs: Any, operation: Operation) -> tuple[Any, ...]:
            attributes = {
                k: attribute_array(v) if isinstance(v, TensorProto) else v for k, v in operation.attributes.items()
            }
            answer = function(*map(_read_only, inputs), **attributes)
            if isinstance(answer, NotChanged):
                raise answer
            arrays = tuple(np.array(array) for array in (answer if isinstance(answer, tuple) else (answer,)))
            if not all(map(_is_tensor, arrays)):
                raise NotChanged(Reason.DTYPE_MISMATCH, "its kernel gave a dtype that ONNX does not have")
            return arrays

        signature = Signature(version, _ANY, _ANY, range(2**31), range(1, 2**31), attributes=None)
        kernel(op_type, domain=domain, since=version, until=version, signature=signature)(call)
        return function

    return register


def _is_tensor(array: Array) -> bool:
    return all(isinstance(text, str) for text in array.flat) if array.dtype.kind in "OU" else array.dtype in CODES


def _read_only(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        argument = argument.view()
        argument.flags.writeable = False
    return argument
