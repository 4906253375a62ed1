"""The inputs whose values, and not just their shapes, decide the shape of an op's result."""

from collections.abc import Container

_POSITIONS: dict[str, Container[int]] = {
    op_type: positions
    for op_types, positions in (
        ("ConstantOfShape NonZero Unique StringSplit StringNormalizer ImageDecoder", (0,)),
        ("BlackmanWindow HammingWindow HannWindow", (0,)),
        ("Reshape Expand Tile Squeeze Unsqueeze Split Upsample TopK OneHot Compress CenterCropPad AffineGrid", (1,)),
        ("SplitToSequence SequenceAt SequenceErase", (1,)),
        ("SequenceInsert MaxUnpool", (2,)),
        ("Pad STFT", (1, 3)),
        ("Slice Resize DFT Col2Im", range(1, 5)),
        ("Range NonMaxSuppression MelWeightMatrix", range(5)),
    )
    for op_type in op_types.split()
}


def sizing_positions(kind: str) -> Container[int]:
    return (1,) if kind.startswith("Reduce") else _POSITIONS.get(kind, ())
