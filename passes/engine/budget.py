"""The bytes that a run may add to the file, and how many it has added or saved."""

from math import inf

from onnx import NodeProto, TensorProto

from folding import limits
from folding.errors import Declined, Reason
from folding.graph.editing import Editor, lengthening
from folding.graph.indexing import constant_tensor
from folding.graph.ir import Node, Value

_SLACK = 256  # bytes of the allowance that are left for length prefixes and the like


class SizeBudget:
    def __init__(self, editor: Editor, size: int, max_growth: int | None) -> None:
        self._editor = editor
        self._model = editor.module.model
        self._counted = 0
        # Some bytes are kept back for aligning external tensors, and for longer references to them.
        reserved = size // 200 + 1024 if self._model.data_files else 0
        self.allowance = max(size // 100, 4096) - reserved - _SLACK if max_growth is None else max_growth
        self._for_avoiding = limits.AVOIDING_BYTES + limits.UNPACKING * size if max_growth is None else None

    def growth(self, enough: float = -inf) -> int:
        """Count the bytes by which the edits so far have grown the model, or a little more.

        Measuring all that has gone takes time, so the count stops once it is down to `enough`.
        """
        editor = self._editor
        while editor.came:
            self._counted += self.bytes_of(editor.came.pop())
        while editor.went and self._counted + editor.name_growth > enough:
            self._counted -= self.bytes_of(editor.went.pop())
        return self._counted + editor.name_growth

    def affords(self, growth: int) -> bool:
        """Tell whether the result may be this many bytes larger than it is now. What was saved so far counts."""
        return growth <= 0 or self.has_saved(growth - self.allowance)

    def has_saved(self, count: int) -> bool:
        return self.growth(-count) <= -count

    def grant(self, growth: int) -> None:
        """Make room for removing an avoided op, or raise `Declined`.

        The user asked for the removal, so it has its own allowance and leaves the default one to other edits.
        """
        left = self.left() if self._for_avoiding is None else self._for_avoiding
        if growth > left:
            detail = f"removing it would add {growth:,} bytes, and {left:,} are left of the allowed growth"
            raise Declined(Reason.GROWTH, detail)
        if self._for_avoiding is not None and growth > 0:
            self._for_avoiding -= growth
            self.allowance += growth

    def left(self) -> int:
        return max(self.allowance - self.growth(), 0)

    def affords_name(self, name: str, value: Value) -> bool:
        """Tell whether the budget lets the readers of a value read it by this name.

        Twice the length of the old name is free, since that much goes with its producer.
        """
        growth = lengthening(value, name)
        return growth <= 2 * len(value.name) or self.affords(growth)

    def bytes_of(self, item: Node | Value) -> int:
        """Count the bytes that a node or a stored value takes in the file, without subgraphs."""
        if isinstance(item, Value):
            if item.proto is None:
                return storage_bytes(item)
            tensor = constant_tensor(item.proto.attribute[0]) if isinstance(item.proto, NodeProto) else item.proto
            return self._model.bytes_of(tensor) if isinstance(tensor, TensorProto) else 0
        if item.proto and not item.subgraphs:
            return item.proto.ByteSize() + 2
        texts = [item.kind, item.name, *(value.name for value in item.inputs + item.outputs if value)]
        parts = [*item.operation.protos, *(item.template.metadata_props if item.template else ())]
        texts += [item.template.doc_string] if item.template else []
        return 2 + sum(len(text.encode()) + 2 for text in texts if text) + sum(part.ByteSize() + 2 for part in parts)


def storage_bytes(value: Value) -> int:
    """Give an upper bound on the bytes that it takes to store a constant value."""
    tensor = value.fact.tensor
    assert tensor
    in_function = not hasattr(value.graph.root.proto, "initializer")
    return (
        tensor.nbytes
        + len(value.name.encode())
        + 4 * len(tensor.shape)
        + (48 if in_function or value.is_output else 16)
    )
