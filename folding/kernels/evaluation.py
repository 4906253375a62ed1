"""Run a kernel on constant tensors: check its signature, track undefined elements, and keep weights on disk."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any

import numpy as np

from folding import limits
from folding.dtypes import CODES, NAMES, NUMPY, STRING, Array, is_lossless
from folding.errors import NotChanged, Reason, remembered, require
from folding.kernels.checks import SETTINGS, KernelSettings, Poisoned, WorkBudget, broadcast_shape, reserve
from folding.kernels.registry import Kernel, find_kernel
from folding.kernels.rounding import is_half
from folding.ops.operations import Operation
from folding.ops.traits import SELECTING
from folding.storage.cached import CachedTensor, RecentResults
from folding.storage.tensors import WEIGHT_BYTES, ArrayTensor, Tensor

Constant = Tensor | list[Tensor]  # a list is a sequence
Call = Callable[..., list[Any]]

_LARGE = 256 << 10  # bytes; smaller results are simply kept
_PRODUCTS = ("MatMul", "Gemm", "Einsum")  # their results may be far larger than their operands


class Evaluator:
    """An evaluator that runs each operation on the same tensors once, however many sweeps ask."""

    def __init__(self, settings: KernelSettings, model_bytes: int) -> None:
        self.settings = settings
        self.budget = WorkBudget(model_bytes)
        self._model_bytes = model_bytes
        self._answers: dict[Hashable, list[Constant] | NotChanged] = {}
        self.approximate: set[Tensor] = set()  # results whose last bits a runtime may compute otherwise
        self._recent = RecentResults(settings.result_bytes)
        self._held = 0  # bytes of large results that cannot be released

    def evaluate(self, operation: Operation, inputs: Sequence[Constant | None]) -> list[Constant]:
        """Give the outputs of an operation, or raise `NotChanged`."""
        key = (operation, *[tuple(item) if isinstance(item, list) else item for item in inputs])
        before = self.budget.approximations
        outputs = remembered(self._answers, key, lambda: self._outputs(operation, inputs))
        if self.budget.approximations > before or _rounds_to_half(operation, inputs, outputs[0]):
            self.approximate.update(output for output in outputs if isinstance(output, Tensor))
        return outputs

    def _outputs(self, operation: Operation, inputs: Sequence[Constant | None]) -> list[Constant]:
        tensors = [t for item in inputs if item is not None for t in (item if isinstance(item, list) else [item])]
        dtypes = operation.output_dtypes(tuple(None if i is None else getattr(i, "dtype", 0) for i in inputs))
        kernel = find_kernel(operation.kind, operation.version)
        has_sequence = any(isinstance(item, list) for item in inputs)
        require(not (kernel.elementwise and has_sequence), Reason.DTYPE_MISMATCH, "an input is a sequence")
        # Work on weights may be as large as they are, and widen them.
        weights = sum(tensor.nbytes for tensor in tensors if tensor.is_weight)
        limit = max(self.settings.result_bytes, 8 * min(weights, self._model_bytes))
        settings = KernelSettings(self.settings.exact, limit, self.settings.rank)
        call = _bound(operation, kernel, dtypes, settings._replace(budget=self.budget))
        if any(tensor.poison is not None for tensor in tensors):
            self.budget.spend(sum(tensor.work + prod(tensor.shape) for tensor in tensors))
            return _with_poison(operation, kernel, call, inputs)
        if has_sequence:
            return self._whole(call, None, inputs, tensors)
        again = _without_gaps(_bound(operation, kernel, dtypes, settings), inputs)
        if kernel.view and not operation.domain and (tensors[0].is_weight or tensors[0].steps) and tensors[0].nbytes:
            from folding.kernels.streaming import rearranged

            views = rearranged(operation, again, [item for item in inputs if not isinstance(item, list)])
            return [self._settled(view, WEIGHT_BYTES) for view in views]
        is_large = weights >= _LARGE or (operation.kind in _PRODUCTS and sum(t.nbytes for t in tensors) >= WEIGHT_BYTES)
        if is_large:
            first, later = (
                _without_gaps(_bound(operation, kernel, dtypes, settings._replace(whole=False, budget=budget)), inputs)
                for budget in (self.budget, None)
            )
            if result := self._streamed(operation, kernel, first, later, tensors, limit):
                return [result]
        return self._whole(call, again, inputs, tensors)

    def _streamed(
        self, operation: Operation, kernel: Kernel, call: Call, again: Call, tensors: Sequence[Tensor], limit: int
    ) -> Tensor | None:
        from folding.kernels.streaming import Undefined, may_refuse, streamed

        asked = self.budget.asked
        result = streamed(operation, kernel, call, again, tensors)
        if result is None:
            return None
        # The kernel has said what a corner of two positions on each axis costs.
        own = (self.budget.asked - asked) * prod(result.shape) // prod(min(size, 2) or 1 for size in result.shape)
        result.work = max(result.work, own + sum(tensor.work for tensor in tensors))
        limit = max(limit, 2 * self._model_bytes)  # a product of adapters is as large as a weight that it does not read
        detail = "the result would take {:,} bytes, over the limit of {:,}"
        require(result.nbytes <= limit, Reason.TOO_LARGE, detail, result.nbytes, limit)
        try:
            # What is far smaller than its operands is kept: they would be read again for each block that needs it.
            settled = self._settled(result, max(_LARGE, max(tensor.nbytes for tensor in tensors) // 64))
            if settled is result and may_refuse(operation, tensors[0].dtype, result.dtype):
                self.budget.spend(result.work)
                deque(result.blocks(), maxlen=0)
            elif settled is result:
                self.budget.spend(result.work - sum(tensor.work for tensor in tensors))
        except Undefined:
            return None
        # No part can tell that all of a 16-bit result has vanished, so zeros are left to the whole kernel.
        vanished = operation.kind not in ("Concat", "Gather") and is_half(NUMPY[result.dtype]) and _is_zero(settled)
        return None if vanished else settled

    def _settled(self, tensor: Tensor, lazy_from: int) -> Tensor:
        """Compute a lazy tensor now if it is small or ends a long chain. Leave any other to be computed when read."""
        if tensor.nbytes >= lazy_from and tensor.steps <= limits.CHAIN_STEPS:
            return tensor
        if not tensor.nbytes:
            return ArrayTensor(np.empty(tensor.shape, NUMPY[tensor.dtype]))
        self._hold(tensor.nbytes)
        self.budget.spend(tensor.work)
        array = tensor.array()
        return ArrayTensor(array if array.flags.owndata else array.copy())  # a view would keep its base alive

    def _whole(
        self, call: Call, again: Call | None, inputs: Sequence[Constant | None], tensors: Sequence[Tensor]
    ) -> list[Constant]:
        self.budget.spend(sum(tensor.work for tensor in tensors))
        before = self.budget.left
        outputs = call(*map(_argument, inputs))
        work, results = before - self.budget.left, list[Constant]()
        releasable = sum(tensor.steps for tensor in tensors) < limits.CHAIN_STEPS
        for position, result in enumerate(outputs):
            if isinstance(result, list):
                results.append([self._kept(item) for item in result])
            elif again and releasable and _is_large(result) and result.dtype != object:
                self.budget.spend(result.size)
                results.append(CachedTensor(result, _output(again, position), tensors, work, self._recent))
            else:
                results.append(self._kept(result))
        return results

    def _kept(self, result: Array | Poisoned) -> Tensor:
        values, poison = result if isinstance(result, Poisoned) else (result, None)
        if _is_large(values):
            self.budget.spend(values.size)
            self._hold(values.nbytes)
        return ArrayTensor(values, poison)

    def _hold(self, nbytes: int) -> None:
        if nbytes >= _LARGE:
            limit = limits.HELD_RESULTS * max(self.settings.result_bytes, nbytes)
            require(
                self._held + nbytes <= limit,
                Reason.TOO_LARGE,
                "{:,} bytes of results are in memory already",
                self._held,
            )
            self._held += nbytes


def _rounds_to_half(operation: Operation, inputs: Sequence[Constant | None], result: Constant) -> bool:
    """Tell whether a result may have been rounded to 16 bits, where a runtime goes on with 32."""
    if not (isinstance(result, Tensor) and is_half(NUMPY[result.dtype])):
        return False
    if operation.kind == "Cast":
        return isinstance(inputs[0], Tensor) and not is_lossless(inputs[0].dtype, result.dtype)
    return find_kernel(operation.kind, operation.version).elementwise and operation.kind not in SELECTING


def _is_zero(tensor: Tensor) -> bool:
    corner = tensor.part((slice(0, 1),) * len(tensor.shape))
    return not corner.any() and not any(block.any() for block in tensor.blocks())


def _is_large(result: Array | Poisoned) -> bool:
    """Tell whether a result takes much memory. A broadcast takes none."""
    if isinstance(result, Poisoned) or result.nbytes < _LARGE:
        return False
    return all(stride or size == 1 for stride, size in zip(result.strides, result.shape))


def _output(call: Call, position: int) -> Callable[..., Array]:
    return lambda *arrays: np.asarray(call(*arrays)[position])


def _without_gaps(call: Call, inputs: Sequence[Constant | None]) -> Call:
    """Turn a call into a function of only those inputs that are given."""
    gaps = [position for position, item in enumerate(inputs) if item is None]

    def filled(*given: Array) -> list[Any]:
        arrays: list[Array | None] = list(given)
        for position in gaps:
            arrays.insert(position, None)
        return call(*arrays)

    return filled


def keywords_of(operation: Operation, kernel: Kernel) -> dict[str, Any]:
    context = {"version": operation.version, "outputs": len(operation.outputs), "operation": operation}
    return {name: value for name, value in (operation.attributes | context).items() if name in kernel.keywords}


def _bound(operation: Operation, kernel: Kernel, dtypes: Sequence[int], settings: KernelSettings) -> Call:
    """Turn a kernel into a function from input arrays to a list of outputs that have the schema's dtypes."""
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


def _with_poison(operation: Operation, kernel: Kernel, call: Call, inputs: Sequence[Constant | None]) -> list[Constant]:
    """Run a kernel on inputs with undefined elements, and mark those of its results.

    They flow through elementwise ops and views, and Where may discard them. Any other op refuses.
    """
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
