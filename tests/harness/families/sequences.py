"""Sequences of a known length."""

from itertools import product

from harness import case, family


@family("sequence_to_concat")
def chains_of_inserts():
    edits = [f"SequenceInsert(s2, c{position})" for position in ("", ", 0", ", 1", ", 2", ", -1", ", -2", ", i")]
    edits += [f"SequenceErase(s2{position})" for position in ("", ", 0", ", -2", ", i")]
    for edit, axis, new, also, opset in product(edits, (0, -1), (0, 1), ("", "; y2 = Identity(s3)"), (11, 18)):
        body = f"s0 = SequenceEmpty(); s1 = SequenceInsert(s0, a); s2 = SequenceInsert(s1, b); s3 = {edit}"
        body += f"; y = ConcatFromSequence<axis = {axis}, new_axis = {new}>(s3){also}"
        yield case("float[n, 2] a, float[n, 2] b, float[n, 2] c, int64 i", body, opset=opset, values={"i": [0, 1]})


@family("split_of_known_count")
def dynamic_parts():
    sizes = (
        "p = Concat<axis = 0>(n, m)",
        "q = Concat<axis = 0>(m, [0], n); p = Cast<to = 6>(q)",
        "p = Squeeze(n, [0])",
        "p = Identity(given)",
        "p = Identity([2, 2])",
    )
    reads = (
        "y1 = SequenceAt(s, 0); y2 = SequenceAt(s, -1)",
        "y = SequenceLength(s)",
        "t = SequenceErase(s, 0); y = ConcatFromSequence<axis = 0>(t)",
        "y = SequenceAt(s, i)",
    )
    for other, size, read, opset in product("nm", sizes, reads, (11, 13, 18)):
        body = f"n = Shape(a); m = Shape(b); x = Concat<axis = 0>(a, b); {size}; s = SplitToSequence(x, p); {read}"
        inputs = f"float[n] a, float[{other}] b, int64[2] given, int64 i"
        yield case(inputs, body, opset=opset, values={"given": [1, 2], "i": [0]})


@family("split_of_known_count")
def parts_that_are_joined_again():
    for split, keepdims, axis, new in product(("", ", 2", ", [1, 2]"), (0, 1), (0, -1), (0, 1)):
        body = f"s = SplitToSequence<axis = {axis}, keepdims = {keepdims}>(x{split}); t = SequenceErase(s, 0)"
        yield case("float[3, 3] x", f"{body}; y = ConcatFromSequence<axis = 0, new_axis = {new}>(t)")


@family("sequence_to_gather")
def rows_picked_at_run_time():
    reads = ("y = SequenceAt(s, i)", "y = SequenceLength(s)", "j = Cast<to = 6>(i); y = SequenceAt(s, j)")
    for size, split, keepdims, axis, read in product((2, "n"), ("", ", 1"), (0, 1), (0, -1), reads):
        body = f"s = SplitToSequence<axis = {axis}, keepdims = {keepdims}>(x{split}); {read}"
        yield case(f"float[{size}, 3] x, int64 i", body, values={"i": [0, 1, -1, -2]})
