"""Every rule against onnxruntime, on all small members of a family of graphs. `make harness` runs the whole.

A family is a generator in any module of `families/`:

    @family("slice_chain")
    def two_slices():
        for size, start, end in product(SIZES, range(-3, 4), BOUNDS):
            yield case(f"float[{size}, 2] x", f"t = Slice(x, [{start}], [{end}]); y = Slice(t, [1], [3])")

It should hold the near misses too: a member need not be rewritten, or even be valid. Each member takes about 3 ms.
"""

from harness.members import BOUNDS, MAX, MIN, SIZES, case, family, literal, shapes, typed

__all__ = ["BOUNDS", "MAX", "MIN", "SIZES", "case", "family", "literal", "shapes", "typed"]
