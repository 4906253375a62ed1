"""How a kernel is registered and found.

A kernel takes the node's inputs as positional arrays (None for an omitted one, a list for a sequence) and its
attributes as keywords, with the schema's defaults filled in. It may also name the keywords `version` (of the
schema in force), `outputs` (how many the node has) and `operation`. Arity, dtypes and attribute types are checked
before it runs. It returns an array, or a tuple with one for each output, and refuses by raising `NotChanged`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from folding import limits
from folding.errors import Reason, require
from folding.ops.schemas import Signature, declare

Function = TypeVar("Function", bound=Callable[..., Any])

# Searched in this order and imported only as far as needed: most models never get past the first few.
FAMILIES = (
    "movement",
    "slicing",
    "casts",
    "arithmetic",
    "creation",
    "scatter",
    "transcendental",
    "reductions",
    "linear",
    "sequences",
    "padding",
    "activations",
    "normalization",
    "resizing",
    "convolution",
    "pooling",
    "ordering",
    "quantization",
    "strings",
    "signals",
    "attention",
    "recurrent",
    "referenced",
)
OWN_DOMAINS = ("onnxfold.ge", "onnxfold.caffe2", "onnxfold.paddle", "onnxfold.oneflow")


class Kernel(NamedTuple):
    function: Callable[..., Any]
    versions: range  # of the op's schema
    keywords: frozenset[str]
    elementwise: bool  # each output element needs only the same element of each broadcast input
    view: bool  # the outputs only pick or rearrange elements of the first input, as a rule without a copy


_kernels: dict[str, list[Kernel]] = {}


def kernel(
    op_type: str,
    *,
    domain: str = "",
    since: int = 1,
    until: int = limits.NEWEST_OPSET,
    elementwise: bool = False,
    view: bool = False,
    signature: Signature | None = None,
) -> Callable[[Function], Function]:
    """Register a kernel for the schema versions `since` to `until`. An op outside ONNX brings its signature."""

    def register(function: Function) -> Function:
        code = function.__code__
        keywords = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        entry = Kernel(function, range(since, until + 1), keywords, elementwise, view)
        _kernels.setdefault(f"{domain}::{op_type}" if domain else op_type, []).insert(0, entry)
        if signature:
            declare(domain, op_type, entry.versions, signature)
        return function

    return register


def find_kernel(kind: str, version: int) -> Kernel:
    require(has_kernel(kind), Reason.NO_KERNEL, "onnxfold cannot evaluate {}", kind)
    found = [entry for entry in _kernels[kind] if version in entry.versions]
    require(found, Reason.UNSUPPORTED_OPSET, "onnxfold cannot evaluate version {} of {}", version, kind)
    return found[0]


def has_kernel(kind: str) -> bool:
    for family in FAMILIES:
        if kind in _kernels:
            break
        import_module(f"{__package__}.{family}")
    return kind in _kernels


def load_domain(domain: str) -> None:
    """Register the ops of one of onnxfold's own domains."""
    if domain in OWN_DOMAINS:
        import_module(f"{__package__}.frameworks.{domain.removeprefix('onnxfold.')}")


def all_kernels() -> dict[str, list[Kernel]]:
    for family in FAMILIES:
        import_module(f"{__package__}.{family}")
    for domain in OWN_DOMAINS:
        load_domain(domain)
    return _kernels
