"""Every option that shapes the result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from folding import limits
from folding.dtypes import Array
from folding.errors import Kept, NotChanged, OnnxFoldError, Reason
from folding.graph.output_slices import Index, checked_index, parsed_slice, spelled_slice
from folding.ops import contrib
from folding.ops.schemas import newest_opset, standard_op_types


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `optimize` and `fold_constants`. Each is also the command's flag of the same name."""

    only_ops: Collection[str] | None = None
    skip_ops: Collection[str] = ()
    avoid_ops: Collection[str] = ()
    opset: int | None = None
    max_rank: int | None = None
    keep: Collection[str] = ()
    skip_passes: Collection[str] = ()
    max_growth: int | None = None
    exact: bool = False
    input_shape: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    dim: Mapping[str, int] = field(default_factory=dict)
    input_value: Mapping[str, ArrayLike | PathLike[str]] = field(default_factory=dict)
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    output_slice: str | Collection[str] | Mapping[str, Any] = ()
    drop_unread_inputs: bool = False
    freeze_initializers: bool = False
    fold_quantized: bool = False
    tie_weights: bool = False
    trust_shapes: bool = False
    trust_dim_names: bool = False
    distinct_dims: bool = False
    write_shapes: bool = False
    inline_functions: bool = False
    rank: int | None = None
    precompute: Collection[str] = ()
    precompute_to: str | PathLike[str] | None = None
    time: bool = False
    check_dim: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Check each value, and keep a copy of it that the caller cannot change."""
        clean: dict[str, Any] = {}
        for name in ("only_ops", "skip_ops", "avoid_ops", "keep", "skip_passes", "inputs", "outputs", "precompute"):
            given = getattr(self, name)
            is_unset = given is None and name in ("only_ops", "inputs", "outputs")
            clean[name] = None if is_unset else _names(name, given or ())
        for name, least in (("max_growth", 0), ("max_rank", 1), ("rank", 0)):
            clean[name] = None if getattr(self, name) is None else _count(name, getattr(self, name), least)
        clean["opset"] = None if self.opset is None else _opset(self.opset)
        clean["skip_passes"] = tuple(name.replace("-", "_") for name in clean["skip_passes"])
        for option in ("dim", "check_dim"):
            sizes = _items(option, getattr(self, option))
            clean[option] = {name: _count(f'the size of "{name}"', size) for name, size in sizes}
        clean["output_slice"] = _slices(self.output_slice or ())
        clean["input_shape"] = {name: _shape(name, shape) for name, shape in _items("input_shape", self.input_shape)}
        clean["input_value"] = {
            name: array_given(name, value) for name, value in _items("input_value", self.input_value)
        }
        if clean["outputs"] == ():
            raise OnnxFoldError("outputs is empty: a model needs at least one")
        if self.trust_dim_names and self.distinct_dims:
            raise OnnxFoldError("--trust-dim-names takes axes of one name as equal, and --distinct-dims forbids that")
        if both := [op_type for op_type in clean["avoid_ops"] if op_type in clean["skip_ops"]]:
            raise OnnxFoldError(f"{both[0]} is in --avoid-ops, which removes it, and in --skip-ops, which keeps it")
        if both := [name for name in clean["precompute"] if name in clean["input_value"]]:
            raise OnnxFoldError(f'"{both[0]}" is in --precompute, but --input-value has made it a constant')
        if self.precompute_to is not None and not clean["precompute"]:
            raise OnnxFoldError("--precompute-to needs --precompute, which names the inputs that stay the same")
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    @property
    def output_slices(self) -> Mapping[str, Index]:
        assert isinstance(self.output_slice, Mapping)
        return self.output_slice

    def given(self) -> dict[str, Any]:
        """Give the options that differ from their defaults, as JSON can hold them."""
        defaults, own = _plain(vars(Options())), _plain(vars(self))
        own["output_slice"] = [spelled_slice(*pair) for pair in self.output_slices.items()] or {}
        return {name: value for name, value in own.items() if value != defaults[name]}

    def for_result(self, op_types: Iterable[str]) -> Options:
        """Give the options for a run on a result that has these ops. What else they name may be gone."""
        known = standard_op_types().union(op_types, [contrib.DOMAIN])
        only_ops = None if self.only_ops is None else known.intersection(self.only_ops)
        skip_ops, avoid_ops = known.intersection(self.skip_ops), known.intersection(self.avoid_ops)
        left = replace(self, only_ops=only_ops, skip_ops=skip_ops, avoid_ops=avoid_ops, output_slice=(), check_dim={})
        return replace(
            left, dim={}, input_shape={}, input_value={}, inputs=None, time=False, precompute=(), precompute_to=None
        )

    def allows(self, op_type: str) -> bool:
        return op_type not in self.skip_ops and (self.only_ops is None or op_type in self.only_ops)

    def guard(self, op_type: str, name: str) -> NotChanged | None:
        """Say why a node may not be touched."""
        for pattern in self.keep:
            if name == pattern or fnmatchcase(name, pattern):
                return Kept(Reason.EXCLUDED, f'its name matches --keep "{pattern}"')
        if self.allows(op_type):
            return None
        flag = "is in --skip-ops" if op_type in self.skip_ops else "is not in --only-ops"
        return NotChanged(Reason.EXCLUDED, f"{op_type} {flag}")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        is_short = (
            value.size <= 16 and value.dtype.kind in "biufU" and (value.dtype.kind != "f" or np.isfinite(value).all())
        )
        return value.tolist() if is_short else f"{value.dtype}{list(value.shape)}"
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else str(value) if isinstance(value, PathLike) else value


def _names(option: str, given: object) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(name, str) for name in names):
        raise OnnxFoldError(f"{option} takes names, not {given!r}")
    return tuple(map(str, sorted(names) if isinstance(given, set | frozenset) else names))


def _count(what: str, given: object, least: int = 0) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or not least <= int(given) < 2**63:
        raise OnnxFoldError(f"{what} must be a whole number from {least} up, not {given!r}")
    return int(given)


def _slices(given: object) -> dict[str, Index]:
    pairs = (
        _items("output_slice", given)
        if isinstance(given, Mapping)
        else map(parsed_slice, _names("output_slice", given))
    )
    slices: dict[str, Index] = {}
    for name, index in pairs:
        if slices.setdefault(name, checked_index(name, index)) != checked_index(name, index):
            raise OnnxFoldError(f'two different slices are given for "{name}"')
    return slices


def _opset(given: object) -> int:
    oldest, newest = limits.OLDEST_TARGET, newest_opset()
    if not isinstance(given, Integral) or not oldest <= int(given) <= newest:
        raise OnnxFoldError(f"the opset must be a whole number from {oldest} to {newest}, not {given!r}")
    return int(given)


def _items(option: str, given: object) -> Iterable[tuple[str, object]]:
    if given is not None and not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        raise OnnxFoldError(f"{option} takes a mapping by name, not {given!r}")
    return given.items() if given else ()


def _shape(name: str, given: object) -> tuple[int | str | None, ...]:
    """Check a shape. None, -1 or a name leaves an axis dynamic."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise OnnxFoldError(f'the shape of "{name}" must be a list of sizes, not {given!r}')
    sizes = (None if size == -1 else size for size in given)
    return tuple(s if s is None or isinstance(s, str) else _count(f'a size of "{name}"', s) for s in sizes)


def array_given(name: str, given: object) -> Array:
    if isinstance(given, PathLike):
        try:
            with open(given, "rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, MemoryError) as error:
            raise OnnxFoldError(f"{given}: {getattr(error, 'strerror', None) or 'is not an .npy file'}") from None
    try:
        return np.array(given)
    except ValueError:
        raise OnnxFoldError(f'the value of "{name}" is no array: its rows differ in length') from None
