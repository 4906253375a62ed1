"""Every limit on what a model may ask for. `docs/reference/limits.md` states those that users meet."""

OLDEST_OPSET = 7  # that is rewritten; before it, broadcasting and several ops worked in other ways
OLDEST_TARGET = 9  # that a model can be converted to; before it, there is no Where and no integer Constant
NEWEST_OPSET = 29  # the newest standard opset whose schemas the kernels and rules were written against
GRAPH_DEPTH = 30  # nested subgraphs; protobuf itself parses little more
CALL_DEPTH = 16  # nested calls of local functions that are looked into
RANK = 32  # of a tensor that is evaluated or whose shape is tracked

RESULT_BYTES = 64 << 20  # of one result, unless its inputs or the allowance for growth are larger
HELD_RESULTS = 6  # all results that cannot be computed again, in multiples of the limit for one
CHAIN_STEPS = 12  # kernels behind a result that is computed again, rather than held

WORK = 6 * 10**9  # elementary operations of a whole run, each about a nanosecond
WORK_PER_BYTE = 64  # more for each byte of the model, so that work in proportion to the weights is always done
VISIT_WORK = 20_000  # what it counts to visit a node once more, in a constant loop or a call

ROUNDS = 32  # of all passes; each but the last makes the graph simpler, and real models need under six
PROVED_SIZES = 1024  # facts about the sizes of inputs, after which no further equality is proved
GUARD_ATTEMPTS = 256  # runs made to find the edits that ONNX's inference rejects
GUARD_VISITS = 200_000  # nodes in all those runs together
LOOP_STEPS = 1024  # iterations of one Loop or Scan that is run on constants, or unrolled
UNROLLED_STEPS = 32  # of a loop that is unrolled without being asked to
UNROLLED_NODES = 100_000  # that one loop may be unrolled into

SHAPE_VALUE_ELEMENTS = 64  # of a tensor whose elements are tracked symbolically
EXPRESSION_SIZE = 24  # factors and terms of one symbolic dim; a larger one is a fresh unknown
SEQUENCE_ITEMS = 4096  # of a sequence whose items are tracked
PICKED_CHANNELS = 65536  # of a reordering that goes into weights
GRID_NODES = 64  # in a row that are followed back to find an index grid
PIECES = 4096  # that one run of writes may cut a tensor into; the next run goes on from there
PIECES_PER_NODE = 16  # of such a run, that it may join for readers of its results on the way
AXIS_SIZE = 2**31 - 1  # a dynamic axis is taken to be no longer than this

AVOIDING_BYTES = 256 << 20  # that removing avoided ops may add to the file, unless --max-growth says otherwise
UNPACKING = 16  # times the size of the model, that it may add beyond this: weights of 2 bits become floats
LOWERED_SLICES = 256  # that an avoided Gather may become
LOWERED_BYTES = 1 << 20  # of the indices of an avoided Gather or scatter, and of the table that stands for them
