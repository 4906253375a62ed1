"""Tensors in `int32_data`, `int64_data` and `uint64_data`, whose numbers each take as many bytes as they need."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from math import prod

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto

from folding.dtypes import NUMPY, PACKED_BITS, Array
from folding.errors import OnnxFoldError
from folding.storage.elements import array_of
from folding.storage.tensors import Index, RawTensor, Tensor, window_of
from folding.storage.wire import header

_PAGE_BYTES = 64 << 10  # decoded at a time
_LONGEST = 10  # bytes of one number


class VarintTensor(Tensor):
    """A tensor of varints. They are counted once, a page at a time, and decoded only where they are read."""

    at_hand = False

    def __init__(self, dtype: int, shape: tuple[int, ...], field: int, data: RawTensor, name: str) -> None:
        super().__init__(dtype, shape)
        self._field, self._data, self._name = field, data, name
        self.sources = data.sources
        self.streams = dtype not in PACKED_BITS
        self.work = 8 * prod(shape)
        self._offsets, counts = [0], []
        encoded = data.array()
        while (start := self._offsets[-1]) < len(encoded):
            ends = encoded[start : start + _PAGE_BYTES] < 0x80
            if not ends[-_LONGEST:].any():
                raise self._corrupt()
            counts.append(int(np.count_nonzero(ends)))
            self._offsets.append(start + len(ends) - int(ends[::-1][:_LONGEST].argmax()))
            if not len(counts) % 128:
                self.release()
        self.release()
        self._firsts = list(accumulate(counts, initial=0))  # for each page, how many numbers come before it
        self.count = self._firsts[-1]

    def array(self) -> Array:
        if self.streams:
            return self._flat(0, self.count).reshape(self.shape)
        return self._decoded(self._data.tobytes(), self.shape)

    def part(self, index: Index) -> Array:
        if not self.streams or not self.shape:
            return super().part(index)
        window = window_of(index, self.shape)
        out = np.empty(list(map(len, window)), NUMPY[self.dtype])
        # The leading axes of which one position is read fix a stretch. The next axis cuts that into rows.
        axis = next((axis for axis, positions in enumerate(window) if len(positions) != 1), len(window) - 1)
        row = prod(self.shape[axis + 1 :])
        start = sum(positions[0] * prod(self.shape[i + 1 :]) for i, positions in enumerate(window[:axis]))
        step = max(16 * _PAGE_BYTES // (row * window[axis].step), 1)
        for at in range(0, len(window[axis]), step):
            rows = window[axis][at : at + step]
            values = self._flat(start + rows[0] * row, start + (rows[-1] + 1) * row)
            values = values.reshape(-1, *self.shape[axis + 1 :])[(slice(None, None, rows.step), *index[axis + 1 :])]
            out[(0,) * axis][at : at + step] = values
        return out

    def _flat(self, start: int, stop: int) -> Array:
        first, last = bisect_right(self._firsts, start) - 1, bisect_left(self._firsts, stop)
        base, encoded = self._firsts[first], self._data.array()
        out = np.empty(self._firsts[last] - base, NUMPY[self.dtype])
        for page in range(first, last):
            low, high = self._firsts[page : page + 2]
            data = encoded[self._offsets[page] : self._offsets[page + 1]].tobytes()
            out[low - base : high - base] = self._decoded(data, (high - low,))
        return out[start - base : stop - base]

    def _decoded(self, data: bytes, shape: tuple[int, ...]) -> Array:
        proto = TensorProto(data_type=self.dtype, dims=shape)
        try:
            proto.MergeFromString(header(self._field, len(data)) + data)
        except DecodeError:
            raise self._corrupt() from None
        return array_of(proto)

    def _corrupt(self) -> OnnxFoldError:
        return OnnxFoldError(f'the values of tensor "{self._name}" are corrupt')
