"""What a caller of onnxsim or onnxslim asks for that no option says, and how it is met."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import GraphProto

from folding.errors import OnnxFoldError, listing, nearest
from folding.graph.annotations import declared_dims, fixed_size
from folding.graph.interface import input_named
from folding.storage.model import StoredModel
from onnxfold.checking.sizes import KnownSizes
from onnxfold.command.parsing import parse_shapes
from passes.options import Options, array_given

# Their optimizers and patterns, by the pass or rule that does the same here.
_COUNTERPARTS = {
    "fold": "constant_folding",
    "prune": "eliminate_deadend dead_node_elimination",
    "branches": "eliminate_if_with_const_cond",
    "share": "eliminate_duplicate_initializer weight_tying",
    "repeat": "eliminate_common_subexpression subexpression_elimination",
    "no_op": """eliminate_identity eliminate_nop_cast eliminate_nop_concat eliminate_nop_expand eliminate_nop_flatten
        eliminate_nop_pad eliminate_nop_reshape eliminate_nop_split eliminate_nop_transpose""",
    "inference_dropout": "eliminate_nop_dropout",
    "batch_norm_into_weights": "fuse_bn_into_conv FusionConvBN FusionConvTransposeBN",
    "bias_into_weights": "fuse_add_bias_into_conv FusionConvAdd FusionConvTransposeAdd FusionGemmAdd",
    "scale_into_weights": "FusionConvMul FusionConvTransposeMul FusionGemmMul",
    "matmul_add_to_gemm": "fuse_matmul_add_bias_into_gemm FusionGemm",
    "pad_into_conv": "fuse_pad_into_conv FusionPadConv",
    "transpose_into_gemm": "fuse_transpose_into_gemm",
    "transpose_chain": "fuse_consecutive_transposes EliminationTranspose",
    "transpose_of_ones": "EliminationTransposeAsReshape",
    "slice_chain": "fuse_consecutive_slices EliminationSlice",
    "concat_chain": "fuse_consecutive_concats EliminationConcat",
    "reshape_chain": "fuse_consecutive_squeezes fuse_consecutive_unsqueezes EliminationReshape EliminationUnsqueeze",
    "reshape_target": "fuse_concat_into_reshape FusionConcatReshape EliminationReshapeAs",
    "where_not": "rewrite_where",
}
ALL_REWRITES = "graph_fusion"


@dataclass
class Request:
    shapes: dict[str, Sequence[int | str | None]] = field(default_factory=dict)  # these overwrite fixed axes too
    unused_outputs: Sequence[str] = ()
    skipped: Sequence[str] = ()  # their names for optimizers; one without a counterpart needs no skipping
    onnxsim_shapes: dict[str, list[Any]] = field(default_factory=dict)  # as `shapes`, but 0 changes nothing
    test_shapes: dict[str, Sequence[int]] = field(default_factory=dict)
    test_arrays: dict[str, Any] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # that those arrays were read from
    freed: StoredModel | None = None  # if a fixed axis is overwritten: an original that takes the new size

    @property
    def folding_only(self) -> bool:
        return ALL_REWRITES in self.skipped

    def add_onnxsim_shapes(self, shapes: Mapping[Any, Iterable[Any]]) -> None:
        """Note input shapes in onnxsim's form, where 0 leaves an axis as it is and None names the only input."""
        self.onnxsim_shapes |= {name or "": list(shape) for name, shape in shapes.items()}

    def add_test_inputs(self, words: Iterable[str]) -> None:
        """Note the inputs for the check, each given as `NAME:SHAPE` or `NAME:FILE.npy`."""
        for word in words:
            name, _, text = word.rpartition(":")
            if text.lower().endswith(".npy") or Path(text).is_file():
                self.test_arrays[name] = array_given(name, Path(text))
                self.files.append(Path(text))
                continue
            for name, shape in parse_shapes([word]).items():
                self.test_shapes[name] = [size for size in shape if isinstance(size, int)]
                if len(self.test_shapes[name]) < len(shape):
                    raise OnnxFoldError(f'"{word}" is a shape for the check, so each axis needs a size')

    def prepare(self, model: StoredModel, options: Options) -> Options:
        """Make the model ready, and give the options that do the rest."""
        graph = model.proto.graph
        inner = set(options.inputs or ()) - {info.name for info in graph.input}

        def full(name: str) -> str:
            return name if name in inner else input_named(graph, name).name

        self.test_shapes = {full(name): shape for name, shape in self.test_shapes.items()}
        self.test_arrays = {full(name): array for name, array in self.test_arrays.items()}
        for name in (*(options.inputs or ()), *(options.outputs or ())):
            if name.endswith((":fp16", ":fp32", ":int32", ":bool")):
                raise OnnxFoldError(f'"{name}" gives a type, but a value keeps its own: write only the name')
        if self.unused_outputs:
            outputs = options.outputs or [info.name for info in graph.output]
            options = replace(options, outputs=_without(outputs, self.unused_outputs))
        skipped = [own for own, theirs in _COUNTERPARTS.items() if not set(theirs.split()).isdisjoint(self.skipped)]
        options = replace(options, skip_passes=[*options.skip_passes, *skipped])
        for name, sizes in self.onnxsim_shapes.items():
            dims = [] if name in inner else declared_dims(input_named(graph, name)) or []
            fixed = dict(enumerate(map(fixed_size, dims)))
            self.shapes[name] = [fixed.get(axis) if size == 0 else size for axis, size in enumerate(sizes)]
        shapes = Options(input_shape=self.shapes).input_shape
        for name, shape in shapes.items():
            if options.input_shape.get(name, shape) != shape:
                raise OnnxFoldError(f'two different shapes are given for "{name}"')
        if outer := {name: shape for name, shape in shapes.items() if name not in inner}:
            from onnxfold.peers.overwriting import free_axes

            if free_axes(model, outer, options):
                self.freed = model.copied()
                self.freed.path = None  # it is no longer what that file holds
        return replace(options, input_shape={**options.input_shape, **shapes})

    def feeds(self, graph: GraphProto) -> dict[str, Any] | None:
        """Give the check's given arrays, with made-up ones for the other inputs. Give None if no array was given."""
        from onnxfold.checking.inputs import Unfeedable, generated_inputs

        if not self.test_arrays:
            return None
        shapes = self.test_shapes | {name: array.shape for name, array in self.test_arrays.items()}
        try:
            return next(generated_inputs(graph, KnownSizes(shapes))) | self.test_arrays
        except Unfeedable:
            return self.test_arrays


def _without(outputs: Sequence[str], unused: Sequence[str]) -> list[str]:
    for name in unused:
        if name not in outputs:
            raise OnnxFoldError(f'the model has no output "{name}"{nearest(name, outputs)}; it has: {listing(outputs)}')
    return [name for name in outputs if name not in unused]
