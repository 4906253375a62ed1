"""Run a kernel on constant tensors: check the signature, carry poison along, and keep weights on disk."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from folding import limits
from folding.dtypes import CODES, DOUBLE, FLOAT, NAMES, NUMPY, STRING, Array, is_lossless
from folding.errors import Reason, require
from folding.kernels.checks import SETTINGS, KernelSettings, Poisoned, broadcast_shape, reserve
from folding.kernels.registry import Kernel, find_kernel
from folding.ops.operations import Operation
from folding.storage.tensors import ArrayTensor, DeferredTensor, StreamedTensor, Tensor

Constant = Tensor | list[Tensor]  # a list is a sequence

_DEFERRED_FROM = 256 << 10  # bytes; smaller results of weights are simply kept
_DEFERRED_STEPS = 8  # a longer chain is kept too, or each link would compute all those before it


class Evaluator:
    def __init__(self, settings: KernelSettings) -> None:
        self.settings = settings
        self._held = 0  # bytes of large results in memory

    def evaluate(self, operation: Operation, inputs: Sequence[Constant | None]) -> list[Constant]:
        """The outputs of an operation, or `NotChanged`."""
        tensors = [t for item in inputs if item is not None for t in (item if isinstance(item, list) else [item])]
        dtypes = operation.output_dtypes(tuple(None if i is None else getattr(i, "dtype", 0) for i in inputs))
        kernel = find_kernel(operation.kind, operation.version)
        weight = sum(tensor.nbytes for tensor in tensors)
        # Work on weights may be as large as they are, and widen them; a broadcast of a constant is no weight.
        weights = sum(tensor.nbytes for tensor in tensors if _is_weight(tensor)) if weight >= _DEFERRED_FROM else 0
        settings = (
            self.settings._replace(result_bytes=max(self.settings.result_bytes, 8 * weights))
            if weights
            else self.settings
        )
        call = _bound(operation, kernel, dtypes, settings)
        if kernel.elementwise:
            require(len(tensors) == sum(i is not None for i in inputs), Reason.DTYPE_MISMATCH, "an input is a sequence")
        if any(tensor.poison is not None for tensor in tensors):
            return _with_poison(operation, kernel, call, inputs)
        deferrable = weights and sum(t.steps for t in tensors) < _DEFERRED_STEPS and len(tensors) == len(inputs)
        deferrable = deferrable and not any(isinstance(item, list) for item in inputs)
        if deferrable and kernel.elementwise and (streamed := _streamed(operation, call, tensors, settings)):
            return [streamed]
        # A view only needs the shape of a weight that has yet to be computed.
        probe = bool(deferrable and kernel.view and tensors[0].steps)
        arrays = [_blank(tensors[0]) if probe and not i else _argument(item) for i, item in enumerate(inputs)]
        results: list[Constant] = []
        for position, result in enumerate(call(*arrays)):
            if isinstance(result, list):
                results.append([self._kept(item, arrays, tensors) for item in result])
            elif probe or (deferrable and _is_large_copy(result, arrays)):
                results.append(DeferredTensor(CODES[result.dtype], result.shape, _output(call, position), tensors))
            else:
                results.append(self._kept(result, arrays, tensors))
        for tensor in tensors if weights else ():
            tensor.release()
        return results

    def _kept(self, result: Array | Poisoned, arrays: Sequence[Any], tensors: Sequence[Tensor]) -> Tensor:
        if isinstance(result, Poisoned):
            return ArrayTensor(result.values, poison=result.undefined)
        if result.nbytes >= _DEFERRED_FROM and 0 not in result.strides and not _is_view(result, arrays):
            limit = limits.HELD_RESULTS * max(self.settings.result_bytes, result.nbytes)
            require(self._held + result.nbytes <= limit, Reason.TOO_LARGE, "{:,} bytes of results are held", self._held)
            self._held += result.nbytes
        on_disk = tensors and tensors[0].sources and _is_view(result, arrays)
        return ArrayTensor(result, tensors[0].sources if on_disk else ())


def keywords_of(operation: Operation, kernel: Kernel) -> dict[str, Any]:
    context = {"version": operation.version, "outputs": len(operation.outputs), "operation": operation}
    return {name: value for name, value in (operation.attributes | context).items() if name in kernel.keywords}


def _bound(
    operation: Operation, kernel: Kernel, dtypes: Sequence[int], settings: KernelSettings
) -> Callable[..., list[Any]]:
    """The kernel as a function from input arrays to a list of outputs that have the schema's dtypes."""
    keywords = keywords_of(operation, kernel)

    def call(*arrays: Any) -> list[Any]:
        token = SETTINGS.set(settings)
        try:
            if kernel.elementwise and len(arrays) > 1:
                given = [array for array in arrays if array is not None]
                reserve(broadcast_shape(*(array.shape for array in given)), given[-1].dtype)
            answer = kernel.function(*arrays, **keywords)
        finally:
            SETTINGS.reset(token)
        results = answer if type(answer) is tuple else (answer,)
        require(len(results) >= len(dtypes), Reason.NO_KERNEL, "only {} outputs can be computed", len(results))
        return [_typed(operation, result, dtype) for result, dtype in zip(results, dtypes)]

    return call


def _typed(operation: Operation, result: Any, dtype: int) -> Any:
    if isinstance(result, list | Poisoned):
        return result
    array = np.asarray(result, object if isinstance(result, str) else None)
    if dtype or array.dtype.kind == "U":
        return array.astype(NUMPY[dtype or STRING], copy=False)
    assert operation.signature
    allowed, code = operation.signature.outputs[0].dtypes, CODES[array.dtype]
    fits = len(operation.outputs) > 1 or not allowed or code in allowed
    require(fits, Reason.DTYPE_MISMATCH, "the result cannot be {} at this opset", NAMES[code])
    return array


def _argument(item: Constant | None) -> Any:
    return None if item is None else [tensor.array() for tensor in item] if isinstance(item, list) else item.array()


def _blank(tensor: Tensor) -> Array:
    return np.broadcast_to(np.zeros((), NUMPY[tensor.dtype]), tensor.shape)


def _output(call: Callable[..., list[Any]], position: int) -> Callable[..., Array]:
    return lambda *arrays: np.asarray(call(*arrays)[position])


def _is_weight(tensor: Tensor) -> bool:
    """Whether its values come from the model's own bytes, and can be had again at no cost in memory."""
    return bool(tensor.sources) or not isinstance(tensor, ArrayTensor)


def _is_view(result: Array, arrays: Sequence[Any]) -> bool:
    return bool(arrays) and isinstance(arrays[0], np.ndarray) and np.may_share_memory(result, arrays[0])


def _is_large_copy(result: Array | Poisoned, arrays: Sequence[Any]) -> bool:
    if isinstance(result, Poisoned) or result.dtype == object:
        return False
    return result.nbytes >= _DEFERRED_FROM and not _is_view(result, arrays)


def _streamed(
    operation: Operation, call: Callable[..., list[Any]], tensors: Sequence[Tensor], settings: KernelSettings
) -> Tensor | None:
    """An elementwise result that is computed a block at a time, or None if it has to be held whole."""
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    if not all(tensor.streams for tensor in tensors) or not 0 < prod(shape) <= settings.result_bytes // 8:
        return None
    corner = call(*(tensor.part((slice(0, 1),) * len(tensor.shape)) for tensor in tensors))[0]
    if isinstance(corner, Poisoned) or corner.dtype == object:
        return None
    source, dtype = tensors[0].dtype, CODES[corner.dtype]
    if dtype not in (FLOAT, DOUBLE) or not (
        operation.kind in ("Add", "Sub", "Mul", "Div") or (operation.kind == "Cast" and is_lossless(source, dtype))
    ):
        # Whether the kernel refuses depends on the values, so they are all computed once, and dropped.
        poisoned: list[bool] = []

        def trial(*arrays: Array) -> Array:
            result = call(*arrays)[0]
            poisoned.append(isinstance(result, Poisoned))
            return np.asarray(result.values if poisoned[-1] else result)

        if any(poisoned[-1] for _ in StreamedTensor(dtype, shape, trial, tensors).blocks()):
            return None
    return StreamedTensor(dtype, shape, _output(call, 0), tensors)


def _with_poison(
    operation: Operation, kernel: Kernel, call: Callable[..., list[Any]], inputs: Sequence[Constant | None]
) -> list[Constant]:
    """Undefined elements flow through elementwise ops and views, and Where may discard them."""
    arrays = [_argument(item) for item in inputs]
    masks = [item.poison if isinstance(item, Tensor) else None for item in inputs]
    flows = kernel.elementwise or (kernel.view and masks[0] is not None and all(m is None for m in masks[1:]))
    require(flows, Reason.UNDEFINED_RESULT, "an input holds elements that the spec leaves undefined")
    # 1 is harmless to every kernel, also as a divisor.
    arrays = [a if mask is None else np.where(mask, np.ones((), a.dtype), a) for a, mask in zip(arrays, masks)]
    results = call(*arrays)
    if not kernel.elementwise:
        undefined = [np.asarray(moved, bool) for moved in call(np.asarray(masks[0], arrays[0].dtype), *arrays[1:])]
    else:
        flags = [np.False_ if mask is None else mask for mask in masks]
        if operation.kind == "Where":
            flags = [flags[0], np.where(arrays[0], flags[1], flags[2])]
        if isinstance(results[0], Poisoned):
            results[0], own = results[0]
            flags.append(own)
        undefined = [np.logical_or.reduce([np.broadcast_to(flag, results[0].shape) for flag in flags])]
    return [ArrayTensor(r, poison=np.asarray(mask) if mask.any() else None) for r, mask in zip(results, undefined)]
