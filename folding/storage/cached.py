"""Large results that had to be computed whole. The latest stay in memory, and the others are computed again."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from folding.dtypes import CODES, Array
from folding.storage.files import is_mapped
from folding.storage.tensors import ComputedTensor, Tensor


class CachedTensor(ComputedTensor):
    def __init__(
        self,
        array: Array,
        compute: Callable[..., Array],
        operands: Sequence[Tensor],
        work: int,
        recent: "RecentResults",
    ) -> None:
        super().__init__(CODES[array.dtype], array.shape, operands)
        self.streams, self.is_weight = False, any(operand.is_weight for operand in operands)
        self._compute, self._recent, self._work = compute, recent, self.work + work
        self.keep(None)
        recent.add(self, array)

    def keep(self, array: Array | None) -> None:
        self._array, self.work = array, self._work if array is None else 0

    def array(self) -> Array:
        if self._array is not None:
            return self._array
        with np.errstate(all="ignore"):
            array = self._compute(*(operand.array() for operand in self.operands))
        self._recent.add(self, array)
        return array


class RecentResults:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._tensors: deque[CachedTensor] = deque()

    def add(self, tensor: CachedTensor, array: Array) -> None:
        if tensor.nbytes > self._most_bytes or is_mapped(array):
            return
        tensor.keep(array)
        self._tensors.append(tensor)
        self._bytes += tensor.nbytes
        while self._bytes > self._most_bytes:
            oldest = self._tensors.popleft()
            oldest.keep(None)
            self._bytes -= oldest.nbytes
